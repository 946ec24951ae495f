//! Which checks run: `--only`, `--skip` and the smoke test.

use super::{Check, groups};
use crate::problem::{Cause, Problem};
use crate::text::clipped;

/// The group that runs only when it is asked for.
const OPT_IN: &str = "smoke";

/// A check that is to be reported on.
#[derive(Clone, Copy, Debug)]
pub struct Chosen {
    /// The check.
    pub check: Check,
    /// Whether `--only` names it.
    pub named: bool,
    /// Whether `--skip` names it.
    pub left_out: bool,
}

/// The checks that the patterns choose, with their prerequisites, in the order of the report.
///
/// A pattern is a group, an id or a glob, or a list of them with commas or spaces between.
pub fn choose(only: &[String], skip: &[String], smoke: bool) -> Result<Vec<Chosen>, Problem> {
    let all = groups::all();
    let (named, left_out) = (matching(&all, "--only", only)?, matching(&all, "--skip", skip)?);
    let by_default = |check: &&Check| if check.group() == OPT_IN { smoke } else { only.is_empty() };
    let mut wanted: Vec<_> =
        all.iter().filter(by_default).map(|check| check.id).chain(named.clone()).collect();
    let mut next = 0;
    while let Some(&id) = wanted.get(next) {
        let running = all.iter().filter(|check| check.id == id && !left_out.contains(&id));
        let further: Vec<_> =
            running.flat_map(|check| check.prerequisites).filter(|id| !wanted.contains(id)).collect();
        wanted.extend(further);
        next += 1;
    }
    let chosen = |check: Check| Chosen {
        check,
        named: named.contains(&check.id),
        left_out: left_out.contains(&check.id),
    };
    Ok(all.into_iter().filter(|check| wanted.contains(&check.id)).map(chosen).collect())
}

fn matching(all: &[Check], option: &str, lists: &[String]) -> Result<Vec<&'static str>, Problem> {
    let unknown = |pattern: &str| {
        let mut groups: Vec<_> = all.iter().map(Check::group).collect();
        groups.dedup();
        Problem::new(Cause::NotFound, format!("{option} '{}' matches no check", clipped(pattern, 60)))
            .detail(format!("The groups are {}.", groups.join(", ")))
            .fix("`rocattach doctor --list-checks` shows every id.")
    };
    let mut ids = Vec::new();
    for list in lists {
        let patterns: Vec<_> = list.split([',', ' ', '\t', '\n']).filter(|word| !word.is_empty()).collect();
        if patterns.is_empty() {
            return Err(unknown(list));
        }
        for typed in patterns {
            let pattern = typed.trim_end_matches(['.', '/']).to_ascii_lowercase().replace('_', "-");
            let before = ids.len();
            let hits =
                all.iter().filter(|check| matches(&pattern, check.id) || matches(&pattern, check.group()));
            ids.extend(hits.map(|check| check.id));
            if ids.len() == before {
                return Err(unknown(typed));
            }
        }
    }
    Ok(ids)
}

/// Whether `name` matches a glob with `*`, `?` and `[…]`, in time linear in the glob.
fn matches(glob: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // The lengths of the starts of `name` that the glob matches so far.
    let mut ends = vec![0];
    let mut rest = glob.as_bytes();
    while let (Some((&first, after)), Some(&shortest)) = (rest.split_first(), ends.first()) {
        let class = after.iter().position(|b| *b == b']').filter(|_| first == b'[').map(|end| &after[..end]);
        let fits = |c: u8| class.map_or(first == b'?' || first == c, |class| in_class(class, c));
        ends = match first {
            b'*' => (shortest..=name.len()).collect(),
            _ => ends.iter().filter(|at| name.get(**at).is_some_and(|c| fits(*c))).map(|at| at + 1).collect(),
        };
        rest = &after[class.map_or(0, |class| class.len() + 1)..];
    }
    ends.last() == Some(&name.len())
}

fn in_class(class: &[u8], c: u8) -> bool {
    let members = class.strip_prefix(b"!").unwrap_or(class);
    let in_range = members.windows(3).any(|range| range[1] == b'-' && (range[0]..=range[2]).contains(&c));
    (members.contains(&c) || in_range) == (members.len() == class.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_in_a_shell() {
        for glob in ["*", "driver.*", "*.dev*", "d?iver.device", "[a-e]river*", "[!x]river*", "**e"] {
            assert!(matches(glob, "driver.device"), "{glob}");
        }
        for glob in ["", "driver", "*x*", "[!d]*", "[", "[]*", "driver.device?", "é"] {
            assert!(!matches(glob, "driver.device"), "{glob}");
        }
    }
}
