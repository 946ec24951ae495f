//! The variables that an attach sets in the job.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};

use crate::problem::{Cause, Control, Problem, fix};
use crate::process::Environment;
use crate::rocm::names;
use crate::text::for_terminal;

/// Far above the quarter megabyte that AMD tests, and small beside a default stack of 8 MiB.
const MOST_BYTES: usize = 4 << 20;

/// Variables of ours that are not forwarded, each with what it would do in the job.
const DANGEROUS: [(&str, &str); 4] = [
    (names::TOOL_LIBRARIES, "It would replace the tool that was checked."),
    (names::REGISTER_SDK, "The job aborts if it cannot load that file."),
    (names::REGISTER_FORCE_LOAD, "It can keep the SDK from loading."),
    (names::REGISTER_ENABLED, "It is about a job's start-up."),
];
/// Variables that describe a process's own state, and say nothing about an attach.
const OWN_STATE: [&str; 2] = [names::OPT_IN, names::TOOL_ATTACHED];

/// Whether ROCm reads a value as true.
pub fn is_true(value: Option<&OsStr>) -> bool {
    let value = value.unwrap_or_default();
    let is_no = |word: &&str| value.eq_ignore_ascii_case(word);
    !(value.as_bytes().iter().all(|b| *b == b'0') || ["off", "false", "no", "n", "f"].iter().any(is_no))
}

/// Variables by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Pairs", from = "Pairs")]
pub struct Settings(BTreeMap<OsString, OsString>);

/// In JSON only text can be a key.
type Pairs = Vec<(OsString, OsString)>;

impl From<Pairs> for Settings {
    fn from(pairs: Pairs) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<Settings> for Pairs {
    fn from(settings: Settings) -> Self {
        settings.0.into_iter().collect()
    }
}

impl Settings {
    /// The `ROCP*` variables of an environment that are safe to forward, and a warning for each other.
    pub fn forwarded(environment: impl IntoIterator<Item = (OsString, OsString)>) -> (Self, Vec<Problem>) {
        let (mut settings, mut warnings) = (Self::default(), Vec::new());
        for (name, value) in environment.into_iter().filter(|(name, _)| name.as_bytes().starts_with(b"ROCP"))
        {
            match DANGEROUS.iter().find(|(dangerous, _)| name == *dangerous) {
                Some((name, why)) => warnings.push(
                    Problem::new(Cause::Settings, format!("{name} is not forwarded to the job")).detail(why),
                ),
                None if OWN_STATE.iter().any(|own| name == *own) => {}
                None => settings.set(name, value),
            }
        }
        (settings, warnings)
    }

    /// Sets a variable, replacing an earlier value.
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable, unless it has a value.
    pub fn set_default(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    /// Removes a variable and gives its value.
    pub fn take(&mut self, name: impl AsRef<OsStr>) -> Option<OsString> {
        self.0.remove(name.as_ref())
    }

    /// A variable's value.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// The value that a job with this environment will have for a variable: this one, or else its own.
    pub fn over<'a>(&'a self, environment: &'a Environment, name: &str) -> Option<&'a OsStr> {
        self.get(name).or(environment.get(name))
    }

    /// Every name and value, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// The variables of a job's `environment` that these leave as they are.
    pub fn untouched<'a>(
        &'a self,
        environment: &'a Environment,
    ) -> impl Iterator<Item = (&'a OsStr, &'a OsStr)> {
        environment.iter().filter(|(name, _)| self.get(name).is_none())
    }

    /// Refuses variables that cannot be sent, or that would undo what was checked.
    pub fn check(&self) -> Result<(), Problem> {
        let invalid = |message: String| Err(Problem::new(Cause::Settings, message));
        let mut bytes = 0;
        for (name, value) in self.iter() {
            bytes += name.len() + value.len() + 2;
            if name.is_empty()
                || name.as_bytes().iter().any(|b| b"=\0".contains(b))
                || value.as_bytes().contains(&0)
            {
                return invalid(format!("'{}' cannot be an environment variable", for_terminal(name)));
            }
            if name == names::TOOL_LIBRARIES {
                return invalid(format!("{} cannot be sent", names::TOOL_LIBRARIES)).map_err(|p| {
                    p.fix(fix!["name the tool with ", Control::ToolLibrary, ", so that it is checked."])
                });
            }
            if name.as_bytes().starts_with(b"ROCATTACH_") {
                return invalid(format!(
                    "{} cannot be sent: ROCATTACH_* holds rocattach's own state",
                    for_terminal(name)
                ));
            }
        }
        if bytes > MOST_BYTES {
            return invalid(format!(
                "the variables to send come to {bytes} bytes, and the limit is {MOST_BYTES}"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_rocp_variables_are_forwarded() {
        let names = [
            "PATH",
            "ROCTX_LOG_LEVEL",
            "ROCP_TOOL_LIBRARIES",
            "ROCPROFILER_REGISTER_LIBRARY",
            "ROCP_TOOL_ATTACH",
            "ROCPROF_STATS",
        ];
        let (settings, warnings) = Settings::forwarded(names.map(|name| (name.into(), "1".into())));
        assert!(settings.iter().map(|(name, _)| name).eq(["ROCPROF_STATS"]));
        assert_eq!(warnings.len(), 2);
    }

    #[test]
    fn truth_is_read_as_rocm_reads_it() {
        let read = |value: &str| is_true(Some(value.as_ref()));
        assert!(["1", "2", "ON", "true", "yes"].into_iter().all(read));
        assert!(!["", "0", "00", "Off", "FALSE", "no"].into_iter().any(read));
    }
}
