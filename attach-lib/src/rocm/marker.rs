//! A session's state, which lives in the job as two environment variables.
//!
//! The job writes both itself, in the same chain as the call, so they are true whatever becomes of
//! the attacher. They are a stored format: `docs/reference.md` defines it, and later releases must
//! read it. The job can write anything into them, so nothing in them is trusted.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use super::{Job, RegisterStatus, Settings};
use crate::call::is_in_flight;
use crate::problem::{Cause, Problem};
use crate::process::{LiveEnvironment, Pid, Process};

/// `1;PID;IMAGE;CALL;running;COOKIE`, or `1;PID;IMAGE;CALL;returned;` and the status's raw bytes.
pub const STATE: &str = "ROCATTACH_STATE";
/// `1;TOKEN;VIA;DIRECTORY;STAGING`, where the last three may be empty.
const CAPTURE: &str = "ROCATTACH_CAPTURE";
const VERSION: &str = "1";

/// One of the two entry points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// `rocprofiler_register_attach`.
    Attach,
    /// `rocprofiler_register_detach`.
    Detach,
}

impl Call {
    /// `attach` or `detach`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attach => "attach",
            Self::Detach => "detach",
        }
    }
}

/// Where a process stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// No session is open: there has been none, or the last was closed.
    Idle,
    /// A session is open.
    Attached,
    /// A call has not returned.
    Running(Call),
    /// No session is open, because the last call returned this.
    Failed(Call, RegisterStatus),
    /// A call was cut short by a fault.
    Crashed(Call),
}

impl State {
    /// The state after `call` has returned `status`.
    pub fn after(call: Call, status: RegisterStatus) -> Self {
        if !status.is_success() {
            return Self::Failed(call, status);
        }
        match call {
            Call::Attach => Self::Attached,
            Call::Detach => Self::Idle,
        }
    }
}

/// What the latest attach left for whoever detaches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// A random number that stands for this attach.
    pub token: u64,
    /// The process through which this one was selected, and its start time.
    pub via: Option<(Pid, u64)>,
    /// The capture's directory as the attacher saw it, and the staging directory as the job sees it.
    pub paths: Option<(PathBuf, Option<PathBuf>)>,
}

impl Mark {
    /// Adds the mark to the variables of an attach.
    pub fn send(&self, settings: &mut Settings) {
        let via = self.via.map(|(pid, start)| format!("{pid}@{start}")).unwrap_or_default();
        let mut value = format!("{VERSION};{:016x};{via}", self.token).into_bytes();
        let (directory, staging) = self.paths.clone().unwrap_or_default();
        for path in [directory, staging.unwrap_or_default()] {
            value.push(b';');
            for byte in path.into_os_string().into_vec() {
                if b"%;".contains(&byte) {
                    value.extend(format!("%{byte:02x}").bytes())
                } else {
                    value.push(byte)
                }
            }
        }
        settings.set(CAPTURE, OsString::from_vec(value));
    }

    fn parse(value: &[u8]) -> Option<Self> {
        let [b"1", token, via, directory, staging] = value.splitn(6, |b| *b == b';').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let via = str::from_utf8(via)
            .ok()?
            .split_once('@')
            .and_then(|(pid, start)| Some((Pid::from_raw(pid.parse().ok()?), start.parse().ok()?)));
        let path = |text: &[u8]| {
            let mut parts = text.split(|b| *b == b'%');
            let mut bytes = parts.next()?.to_vec();
            for part in parts {
                bytes.push(hex(part.get(..2)?)? as u8);
                bytes.extend(&part[2..]);
            }
            Some(PathBuf::from(OsString::from_vec(bytes))).filter(|path| path.is_absolute())
        };
        Some(Self {
            token: hex(token)?,
            via,
            paths: path(directory).map(|directory| (directory, path(staging))),
        })
    }
}

fn hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok()
}

/// Reads one process's marks, without tracing it.
pub struct Marker {
    process: std::sync::Arc<Process>,
    /// Children inherit the variables and `exec` keeps them, so they start with the pid inside and
    /// the address of `environ`.
    prefix: String,
    environment: LiveEnvironment,
}

impl Marker {
    /// The marker of a job.
    pub fn of(job: &Job) -> Self {
        let (process, address) = (job.process(), job.libc.environment.address());
        Self {
            process: process.clone(),
            prefix: format!("{VERSION};{};{address:x};", process.status().inner_pid),
            environment: LiveEnvironment::new(process.clone(), address),
        }
    }

    /// The value of [`STATE`] while the chain with this cookie runs `call`.
    pub fn running(&self, call: Call, cookie: u64) -> String {
        format!("{}{};running;{cookie:x}", self.prefix, call.name())
    }

    /// The value of [`STATE`] after `call`, up to where the job stores the status.
    ///
    /// A chain cannot branch. But a status of 0 ends the string, and any other extends it.
    pub fn returned(&self, call: Call) -> String {
        format!("{}{};returned;", self.prefix, call.name())
    }

    fn read(&self, name: &str) -> Result<Option<OsString>, Problem> {
        self.environment.get(name).map_err(|error| self.process.explain(error))
    }

    /// Where the process stands now.
    pub fn state(&self) -> Result<State, Problem> {
        let mut value = self.read(STATE)?;
        for _ in 0..100 {
            let Some(text) = &value else { return Ok(State::Idle) };
            let state = self.parse(text).ok_or_else(|| self.unreadable())?;
            if !matches!(state, State::Crashed(_)) {
                return Ok(state);
            }
            // A chain that ended between our two reads looks like one that crashed.
            let again = self.read(STATE)?;
            if again == value && self.parse(text) == Some(state) {
                return Ok(state);
            }
            value = again;
        }
        Err(self.unreadable())
    }

    fn parse(&self, value: &OsStr) -> Option<State> {
        let Some(rest) = value.as_bytes().strip_prefix(self.prefix.as_bytes()) else {
            return (value.as_bytes().split(|b| *b == b';').next() == Some(VERSION.as_bytes()))
                .then_some(State::Idle);
        };
        let [call, phase, detail] = rest.splitn(3, |b| *b == b';').collect::<Vec<_>>()[..] else {
            return None;
        };
        let call = [Call::Attach, Call::Detach].into_iter().find(|known| known.name().as_bytes() == call)?;
        match phase {
            b"running" if is_in_flight(&self.process, hex(detail)?) => Some(State::Running(call)),
            b"running" => Some(State::Crashed(call)),
            b"returned" => Some(State::after(
                call,
                RegisterStatus(i32::from_le_bytes(std::array::from_fn(|i| {
                    detail.get(i).copied().unwrap_or(0)
                }))),
            )),
            _ => None,
        }
    }

    fn unreadable(&self) -> Problem {
        Problem::new(Cause::Unsupported, format!("the state of pid {} cannot be read", self.process.pid()))
            .detail(format!("Its {STATE} is not in a format that this release knows."))
            .fix("use the release of rocattach that attached to it last, or a later one.")
    }

    /// The mark of this process's latest attach.
    pub fn capture(&self) -> Result<Option<Mark>, Problem> {
        if !self.read(STATE)?.is_some_and(|state| state.as_bytes().starts_with(self.prefix.as_bytes())) {
            return Ok(None);
        }
        Ok(self.read(CAPTURE)?.and_then(|value| Mark::parse(value.as_bytes())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_of_the_capture_mark_is_fixed() {
        let mark = Mark {
            token: 0xab,
            via: Some((Pid::from_raw(7), 99)),
            paths: Some(("/out;%/a".into(), Some("/tmp/rocattach-1".into()))),
        };
        let stored = b"1;00000000000000ab;7@99;/out%3b%25/a;/tmp/rocattach-1";
        let mut settings = Settings::default();
        mark.send(&mut settings);
        assert_eq!(settings.get(CAPTURE).unwrap().as_bytes(), stored);
        assert_eq!(Mark::parse(stored), Some(mark));
        assert_eq!(Mark::parse(b"1;1;;;"), Some(Mark { token: 1, via: None, paths: None }));
        assert_eq!(Mark::parse(b"1;1;;/a%;relative").unwrap().paths, None);
    }
}
