//! Tells the variables that an attach has left in a job from the user's own.
//!
//! The job's children inherit both kinds, and one of them may be rocattach.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::state::STATE;
use crate::process::Environment;
use crate::rocm::{is_true, names};

/// Lists a hash of each `NAME=VALUE` that an attach has set.
pub const LEFT: &str = "ROCATTACH_LEFT";

/// Which variables an attach has left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftBehind {
    /// Those with these hashes.
    Listed(BTreeSet<String>),
    /// Any of ROCm's may be: the attacher was AMD's, or a release that keeps no list.
    Unknown,
}

impl LeftBehind {
    /// What the variables of a job, or of one of its children, say.
    pub fn of(environment: &Environment) -> Self {
        match (environment.get(LEFT), environment.get(STATE)) {
            _ if is_true(environment.get(names::TOOL_ATTACHED)) => Self::Unknown,
            (None, Some(_)) => Self::Unknown,
            (list, _) => Self::parse(list.unwrap_or_default()),
        }
    }

    /// Reads the value of [`LEFT`].
    pub fn parse(list: &OsStr) -> Self {
        Self::Listed(list.to_string_lossy().split(',').map(Into::into).collect())
    }

    /// Whether a variable is one of them.
    pub fn holds(&self, name: &OsStr, value: &OsStr) -> bool {
        match self {
            Self::Listed(hashes) => hashes.contains(&hash(name, value)),
            Self::Unknown => name.as_bytes().starts_with(b"ROCP"),
        }
    }
}

/// The value of [`LEFT`] for these variables.
pub fn list<'a>(variables: impl Iterator<Item = (&'a OsStr, &'a OsStr)>) -> OsString {
    let hashes: BTreeSet<_> = variables.map(|(name, value)| hash(name, value)).collect();
    Vec::from_iter(hashes).join(",").into()
}

/// 32-bit FNV-1a.
fn hash(name: &OsStr, value: &OsStr) -> String {
    let bytes = name.as_bytes().iter().chain(b"=").chain(value.as_bytes());
    format!("{:08x}", bytes.fold(0x811c_9dc5_u32, |sum, b| (sum ^ u32::from(*b)).wrapping_mul(0x0100_0193)))
}

/// Whether this process has a variable only because an attach left it in an ancestor.
pub fn is_left_behind(name: impl AsRef<OsStr>) -> bool {
    let is_left =
        |value: OsString| LeftBehind::of(&std::env::vars_os().collect()).holds(name.as_ref(), &value);
    std::env::var_os(&name).is_some_and(is_left)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let variables =
            [("ROCPROF_STATS", "1"), ("A", "")].map(|(name, value)| (name.as_ref(), value.as_ref()));
        assert_eq!(list(variables.into_iter()), "2dee87b6,8fd5bd63");
    }
}
