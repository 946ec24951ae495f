//! Whether a running process, and its machine, can meet what a library demands.

use std::path::Path;

use super::LoadError;
use super::facts::{Facts, Unloaded};
use crate::process::{Environment, Maps};
use crate::text::for_terminal;

/// More than glibc sets aside for the fixed thread-local variables of all libraries that come late.
const MOST_STATIC_TLS: u64 = 4096;

/// What decides that in one process.
pub struct Host<'a> {
    pub maps: &'a Maps,
    /// Its C library, unless that is musl.
    pub glibc: Option<&'a Facts>,
    pub musl: bool,
    /// The variables that its loader read.
    pub variables: &'a Environment,
}

impl Host<'_> {
    /// Fails if the library at `path` certainly would, and adds to `doubts` what cannot be told.
    pub fn check(&self, path: &Path, library: &Unloaded, doubts: &mut Vec<String>) -> Result<(), LoadError> {
        let unusable = |why: String| Err(LoadError::Unusable { path: path.into(), why });
        let mut doubt = |why: String| doubts.push(format!("{} {why}", for_terminal(path)));
        let demands = &library.demands;
        if !library.can_be_opened {
            return unusable("is a program, or otherwise not a shared library that can be opened".into());
        }
        if library.references.as_ref().is_ok_and(|references| references.static_tls) {
            let why = format!("needs {} bytes of static thread-local storage", demands.thread_local);
            if self.musl || (demands.thread_local > MOST_STATIC_TLS && !self.is_tuned("glibc.rtld.")) {
                return unusable(format!("{why}, more than the job's loader has set aside"));
            }
            doubt(format!("{why}, and how much the job has left cannot be seen"));
        }
        if self.musl {
            return Ok(());
        }
        if let Some(flaw) = demands.flaw {
            return unusable(format!("has {flaw}"));
        }
        if demands.level > processor_level() {
            return unusable(format!("is built for x86-64-v{}, which this processor lacks", demands.level));
        }
        if demands.executable_stack && !self.has_executable_stack() {
            if self.glibc.is_some_and(|glibc| glibc.versions.contains(std::ffi::OsStr::new("GLIBC_2.41"))) {
                return unusable("asks for an executable stack, which glibc 2.41 and later refuse".into());
            }
            doubt(
                "asks for an executable stack: all the job's stacks become so, if its security policy allows"
                    .into(),
            );
        }
        if demands.linux > linux_version() {
            let [major, minor, _] = demands.linux;
            doubt(format!("is marked for Linux {major}.{minor} and later, which glibc before 2.36 enforces"));
        }
        Ok(())
    }

    fn is_tuned(&self, family: &str) -> bool {
        self.variables.get("GLIBC_TUNABLES").is_some_and(|list| list.to_string_lossy().contains(family))
    }

    fn has_executable_stack(&self) -> bool {
        let stack = self.maps.process().stat().and_then(|stat| self.maps.at(stat.startstack));
        stack.is_ok_and(|stack| stack.is_some_and(|stack| stack.executable))
    }
}

/// The highest x86-64 level that this processor may have, by one telling feature of each.
fn processor_level() -> u32 {
    let levels = [
        is_x86_feature_detected!("sse4.2"),
        is_x86_feature_detected!("avx2"),
        is_x86_feature_detected!("avx512bw"),
    ];
    1 + levels.iter().take_while(|has| **has).count() as u32
}

fn linux_version() -> [u32; 3] {
    let Ok(names) = nix::sys::utsname::uname() else { return [u32::MAX; 3] };
    let release = names.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}
