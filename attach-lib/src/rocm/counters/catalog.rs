//! The counters of one architecture, and the hardware registers that each needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::source::Definitions;
use crate::rocm::devices::Gfx;
use crate::rocm::options::{Defined, Rule};
use crate::text::clipped;

/// AMD's expressions are nested four deep.
const DEEPEST: usize = 64;
/// More than all blocks of any GPU have together.
const MOST_REGISTERS: usize = 64;

/// One register's work in a pass. Counters that need the same one share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Register<'a> {
    /// The block that it is in.
    pub block: &'a str,
    /// The hardware counter.
    pub name: &'a str,
    /// Its event, or the resolution at which it is summed.
    variant: &'a str,
    /// Whether it sums another register's level over time.
    sums: bool,
}

type Needs<'a> = Rc<BTreeSet<Register<'a>>>;

/// The counters of one architecture.
pub struct Catalog<'a> {
    /// The architecture.
    pub gfx: Gfx,
    /// Each name with its description and its rules. The tool collects every rule that has the name.
    pub counters: BTreeMap<&'a str, (&'a str, Vec<&'a Rule>)>,
    /// What each counter needs, or nothing while that is being worked out.
    expanded: HashMap<&'a str, Option<Needs<'a>>>,
}

impl<'a> Catalog<'a> {
    /// What `definitions` hold for `gfx`.
    pub fn new(definitions: &'a Definitions, gfx: Gfx) -> Self {
        let (architecture, mut seen) = (gfx.to_string(), HashSet::new());
        let mut counters = BTreeMap::<_, (_, Vec<_>)>::new();
        for Defined { name, description, rules } in definitions.installed.iter().chain(&definitions.extra) {
            for (architectures, rule) in rules {
                if architectures.contains(&architecture) && seen.insert((name, rule)) {
                    counters.entry(name.as_str()).or_insert((description.as_str(), Vec::new())).1.push(rule);
                }
            }
        }
        Self { gfx, counters, expanded: HashMap::new() }
    }

    /// The registers that a counter needs, with every expression expanded, or why that cannot be done.
    pub fn needs(&mut self, name: &str) -> Result<Needs<'a>, String> {
        let needs = self.expand(name, 0);
        if needs.is_err() {
            self.expanded.clear();
        }
        needs
    }

    fn expand(&mut self, name: &str, depth: usize) -> Result<Needs<'a>, String> {
        match self.expanded.get(name) {
            Some(Some(needs)) => return Ok(needs.clone()),
            Some(None) => return Err(format!("{name} is defined in terms of itself")),
            None => {}
        }
        let Some((&name, (_, rules))) = self.counters.get_key_value(name) else {
            return Err(format!("it uses {}, which {} does not have", clipped(name, 60), self.gfx));
        };
        if depth == DEEPEST {
            return Err(format!("its expressions are nested more than {DEEPEST} deep"));
        }
        let (rules, mut needs) = (rules.clone(), BTreeSet::new());
        self.expanded.insert(name, None);
        for rule in rules {
            match rule {
                Rule::Hardware { block, event } => {
                    _ = needs.insert(Register { block, name, variant: event, sums: false })
                }
                Rule::Derived(expression) => self.add_operands(expression, depth, &mut needs)?,
            }
        }
        let needs = Rc::new(needs);
        self.expanded.insert(name, Some(needs.clone()));
        Ok(needs)
    }

    fn add_operands(
        &mut self,
        expression: &'a str,
        depth: usize,
        needs: &mut BTreeSet<Register<'a>>,
    ) -> Result<(), String> {
        let (mut words, mut seen) = (words(expression), HashSet::new());
        while let Some(word) = words.next() {
            if word == "accumulate" {
                // The level gets a register apart from its plain count, and the sum takes another.
                let (level, resolution) =
                    (words.next().unwrap_or_default(), words.next().unwrap_or_default());
                for Register { block, .. } in self.expand(level, depth + 1)?.iter() {
                    needs.extend([false, true].map(|sums| Register {
                        block,
                        name: level,
                        variant: resolution,
                        sums,
                    }));
                }
            } else if self.is_operand(word) && seen.insert(word) {
                needs.extend(self.expand(word, depth + 1)?.iter());
            }
            if needs.len() > MOST_REGISTERS {
                return Err(format!("it needs more than {MOST_REGISTERS} hardware counters"));
            }
        }
        Ok(())
    }

    /// Functions, their modes and the properties of a GPU, such as `simd_count`, are in lower case.
    fn is_operand(&self, word: &str) -> bool {
        self.counters.contains_key(word) || word.contains(|c: char| c.is_ascii_uppercase())
    }
}

/// The names in an expression. What is in square brackets names dimensions, and is left out.
fn words(expression: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let pieces = expression.split_inclusive(['[', ']']).filter(move |piece| {
        let is_outside = depth == 0;
        depth = if piece.ends_with('[') { depth + 1 } else { depth.saturating_sub(1) };
        is_outside
    });
    let words =
        pieces.flat_map(|piece| piece.split(|c: char| !(c.is_ascii_alphanumeric() || "_.".contains(c))));
    words.filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_dimensions_are_no_names() {
        let expression = "1.E3*reduce(select(A_1,[DIMENSION_XCC=[0],DIMENSION_SE=[1]]),sum,[DIMENSION_X])/B";
        assert_eq!(words(expression).collect::<Vec<_>>(), ["reduce", "select", "A_1", "sum", "B"]);
    }
}
