//! Which checks run.

use super::check::Check;
use super::groups;

/// The group that runs only when it is asked for.
const OPT_IN: &str = "smoke";

/// The checks to report on, in the order of the report.
#[derive(Clone, Debug)]
pub struct CheckList {
    pub(super) checks: Vec<Check>,
    pub(super) named: Vec<&'static str>,
    pub(super) left_out: Vec<&'static str>,
}

/// A pattern that matches no check.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{pattern:?} matches no check")]
#[non_exhaustive]
pub struct UnknownPattern {
    /// The pattern, as it was given.
    pub pattern: String,
    /// Whether it is one of those that leave checks out.
    pub in_skip: bool,
    /// The groups that exist.
    pub groups: Vec<&'static str>,
}

impl CheckList {
    /// The checks that `only` names, or else the usual ones, with their prerequisites. `skip` wins.
    ///
    /// A pattern is a group, an id or a glob, or a list of them with commas or spaces between.
    pub fn new(only: &[String], skip: &[String], smoke: bool) -> Result<Self, UnknownPattern> {
        let mut checks = groups::all();
        let (named, left_out) = (matching(&checks, only, false)?, matching(&checks, skip, true)?);
        let by_default = |check: &&Check| if check.group() == OPT_IN { smoke } else { only.is_empty() };
        let mut pending = named.clone();
        pending.extend(checks.iter().filter(by_default).map(|check| check.id));
        let mut wanted = std::collections::HashSet::new();
        while let Some(id) = pending.pop() {
            if wanted.insert(id) && !left_out.contains(&id) {
                pending.extend(
                    checks.iter().filter(|check| check.id == id).flat_map(|check| check.prerequisites),
                );
            }
        }
        checks.retain(|check| wanted.contains(check.id));
        Ok(Self { checks, named, left_out })
    }

    /// The checks that are not left out.
    pub fn running(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| !self.left_out.contains(&check.id))
    }
}

fn matching(all: &[Check], lists: &[String], in_skip: bool) -> Result<Vec<&'static str>, UnknownPattern> {
    let unknown = |pattern: &str| {
        let mut groups: Vec<_> = all.iter().map(Check::group).collect();
        groups.dedup();
        UnknownPattern { pattern: pattern.into(), in_skip, groups }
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

/// Whether `name` matches a glob with `*`, `?` and `[…]`.
fn matches(glob: &str, name: &str) -> bool {
    crate::text::glob(glob).is_ok_and(|pattern| pattern.matches(name))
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
