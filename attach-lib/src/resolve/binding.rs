//! Whether the symbols that new libraries use are defined where the loader looks.

use std::collections::HashSet;
use std::rc::Rc;

use super::LoadError;
use super::facts::Facts;
use crate::text::{clipped, for_terminal};

/// ROCm's SDK and its dependencies take about twenty thousand.
const MOST_LOOKUPS: usize = 2_000_000;

/// The libraries in which one `dlopen` looks for symbols.
pub struct Scope<'a> {
    /// Those in which it is known to look.
    pub searched: Vec<Rc<Facts>>,
    /// Reads every loaded object, or gives nothing if one cannot be read. Some of them are global.
    pub all_loaded: &'a dyn Fn() -> Option<Vec<Facts>>,
    /// Whether the process binds every symbol at once, whatever a library allows.
    pub binds_now: bool,
}

impl Scope<'_> {
    /// Fails if one of the `new` libraries certainly would, and adds to `doubts` what cannot be told.
    pub fn check(mut self, new: &[Rc<Facts>], doubts: &mut Vec<String>) -> Result<(), LoadError> {
        let (mut bound, mut lookups, mut loaded) = (HashSet::new(), 0, None);
        for library in new {
            let path = for_terminal(&library.path);
            let imports = match library.unloaded.as_ref().map(|unloaded| &unloaded.references) {
                Some(Ok(references)) => &references.imports,
                Some(Err(error)) => {
                    doubts.push(format!("the symbols of {path} cannot be checked: {error}"));
                    continue;
                }
                None => continue,
            };
            let mut doubt = None;
            for import in imports.iter().filter(|import| !import.weak) {
                if lookups > MOST_LOOKUPS {
                    doubts.push(format!("{path} uses too many symbols to be checked"));
                    return Ok(());
                }
                // A table that cannot be read may hold anything.
                let mut defines = |facts: &Facts| {
                    lookups += 1;
                    facts.defines(&import.name) != Ok(false)
                };
                if bound.contains(&import.name) {
                    continue;
                }
                if let Some(index) = self.searched.iter().position(|facts| defines(facts)) {
                    // Most symbols come from the same few libraries.
                    self.searched[..=index].rotate_right(1);
                    bound.insert(&import.name);
                    continue;
                }
                let uses = format!("uses the symbol {}", clipped(&for_terminal(&import.name), 200));
                let why = match loaded.get_or_insert_with(self.all_loaded) {
                    None => "which none of its dependencies defines",
                    Some(loaded) => {
                        if loaded.iter().any(&mut defines) {
                            "which only a library that may not be global defines"
                        } else if import.lazy && !self.binds_now {
                            "which nothing in the job defines, so a call to it would end the job"
                        } else {
                            let why = format!("{uses}, which nothing in the job defines");
                            return Err(LoadError::Unusable { path: library.path.clone(), why });
                        }
                    }
                };
                doubt.get_or_insert(format!("{path} {uses}, {why}"));
            }
            doubts.extend(doubt);
        }
        Ok(())
    }
}
