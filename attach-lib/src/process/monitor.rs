//! The processes that watch over containers, and say on their command lines which.
//!
//! Anyone can read that, also where the engine is another user's and makes no cgroups.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::{Process, ProcessError};

/// A Podman or CRI-O container, as its `conmon` names it.
#[derive(Debug)]
pub struct Monitored {
    /// Its whole id.
    pub id: String,
    /// The name that it was started with.
    pub name: OsString,
}

impl Process {
    /// The container that it watches over, if it is a `conmon`.
    pub fn monitored(&self) -> Result<Option<Monitored>, ProcessError> {
        if self.status.name != "conmon" {
            return Ok(None);
        }
        let words = self.arguments()?;
        let value = |option: &[u8]| words.iter().skip_while(|word| *word != option).nth(1);
        let id = value(b"-c").filter(|id| id.len() == 64 && id.iter().all(u8::is_ascii_hexdigit));
        let name = OsString::from_vec(value(b"-n").cloned().unwrap_or_default());
        Ok(id.map(|id| Monitored { id: String::from_utf8_lossy(id).into(), name }))
    }

    /// The name of the Apptainer or Singularity instance that it watches over, if it does.
    pub fn monitored_instance(&self) -> Result<Option<String>, ProcessError> {
        // As in `Apptainer instance: alice [vllm]`.
        let command = crate::text::for_terminal(self.command()?);
        let rest = ["Apptainer", "Singularity"].iter().find_map(|maker| command.strip_prefix(maker));
        let name = || rest?.strip_prefix(" instance: ")?.trim_end().strip_suffix(']')?.split_once(" [");
        Ok(name().map(|(_, name)| name.into()))
    }
}
