//! Format 1, which is only read: a session's state as two variables of the job's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::state::{Call, LatestCapture, State, hex, via};
use crate::call::is_in_flight;
use crate::process::Process;
use crate::rocm::RegisterStatus;

/// `1;TOKEN;VIA;DIRECTORY;STAGING`, where the last three may be empty.
pub const CAPTURE: &str = "ROCATTACH_CAPTURE";

/// Reads `CALL;running;COOKIE`, or `CALL;returned;` and the status's bytes up to the first zero.
pub fn state(process: &Process, text: &[u8]) -> Option<State> {
    let [call, phase, detail] = text.splitn(3, |b| *b == b';').collect::<Vec<_>>()[..] else { return None };
    let call = Call::ALL.into_iter().find(|known| known.name().as_bytes() == call)?;
    match phase {
        b"running" if is_in_flight(process, hex(detail)?) => Some(State::Running(call)),
        b"running" => Some(State::Crashed(call)),
        b"returned" => {
            let status = std::array::from_fn(|i| detail.get(i).copied().unwrap_or(0));
            Some(State::after(call, RegisterStatus(i32::from_le_bytes(status))))
        }
        _ => None,
    }
}

/// Reads the value of [`CAPTURE`].
pub fn mark(value: &[u8]) -> Option<LatestCapture> {
    let [b"1", token, launcher, directory, staging] = value.splitn(6, |b| *b == b';').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let paths = path(directory).map(|directory| (directory, path(staging)));
    Some(LatestCapture { token: hex(token)?, via: via(launcher), paths, since: None, window: None })
}

/// An absolute path in which `%` and `;` are written `%25` and `%3b`.
fn path(text: &[u8]) -> Option<PathBuf> {
    let mut parts = text.split(|b| *b == b'%');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        bytes.push(hex(part.get(..2)?)? as u8);
        bytes.extend(&part[2..]);
    }
    Some(PathBuf::from(OsString::from_vec(bytes))).filter(|path| path.is_absolute())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Pid;

    #[test]
    fn the_capture_mark_is_read_as_it_was_released() {
        let stored = mark(b"1;00000000000000ab;7@99;/out%3b%25/a;/tmp/rocattach-1").unwrap();
        assert_eq!((stored.token, stored.via), (0xab, Some((Pid::from_raw(7), 99))));
        assert_eq!(stored.paths, Some(("/out;%/a".into(), Some("/tmp/rocattach-1".into()))));
        assert_eq!(
            mark(b"1;1;;;"),
            Some(LatestCapture { token: 1, via: None, paths: None, since: None, window: None })
        );
        assert_eq!(mark(b"1;1;;/a%;relative").unwrap().paths, None);
    }
}
