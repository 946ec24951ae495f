//! The part of format 2 that names the tool and the latest capture: its length, then `KEY=VALUE` strings.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::state::{FirstTool, LatestCapture, SdkCalls, hex, via};

/// The tool and the latest capture.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The tool, once an attach has begun.
    pub tool: Option<FirstTool>,
    /// The latest attach of a rocattach.
    pub mark: Option<LatestCapture>,
}

impl Description {
    /// The SDK's functions, if it has had a late start.
    pub fn sdk(&self) -> Option<SdkCalls> {
        self.tool.as_ref()?.sdk
    }

    /// The description as it is stored.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut add =
            |key: &str, value: &OsStr| bytes.extend([key.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
        if let Some(tool) = &self.tool {
            add("path", &tool.path);
            add("libraries", &tool.libraries);
            if let Some(sdk) = tool.sdk {
                add("sdk_attach", format!("{:x}", sdk.attach).as_ref());
                add("sdk_detach", format!("{:x}", sdk.detach).as_ref());
            }
        }
        if let Some(mark) = &self.mark {
            add("token", format!("{:016x}", mark.token).as_ref());
            if let Some((pid, start)) = mark.via {
                add("via", format!("{pid}@{start}").as_ref());
            }
            if let Some(since) =
                mark.since.and_then(|since| since.duration_since(SystemTime::UNIX_EPOCH).ok())
            {
                add("since", format!("{:x}", since.as_micros()).as_ref());
            }
            if let Some(window) = &mark.window {
                add("window", window.as_ref());
            }
            if let Some((directory, working)) = &mark.paths {
                add("directory", directory.as_ref());
                add("working", working.as_deref().unwrap_or("".as_ref()).as_ref());
            }
        }
        [&(bytes.len() as u64).to_le_bytes()[..], &bytes].concat()
    }

    /// Reads the strings of a description. Keys that it does not know are passed over.
    pub fn parse(bytes: &[u8]) -> Self {
        let get = |key: &str| {
            let mut fields = bytes.split(|b| *b == 0);
            fields.find_map(|field| field.strip_prefix(key.as_bytes())?.strip_prefix(b"="))
        };
        let text = |key| get(key).map(|value| OsString::from(OsStr::from_bytes(value)));
        let path = |key| text(key).map(PathBuf::from).filter(|path| path.is_absolute());
        let since = get("since").and_then(hex).filter(|micros| *micros < 1 << 57).map(Duration::from_micros);
        let sdk = get("sdk_attach").and_then(hex).zip(get("sdk_detach").and_then(hex));
        let sdk = sdk.map(|(attach, detach)| SdkCalls { attach, detach });
        Self {
            tool: text("path").zip(text("libraries")).map(|(path, libraries)| FirstTool {
                path,
                libraries,
                sdk,
            }),
            mark: get("token").and_then(hex).map(|token| LatestCapture {
                token,
                via: get("via").and_then(via),
                paths: path("directory").map(|directory| (directory, path("working"))),
                since: since.map(|since| SystemTime::UNIX_EPOCH + since),
                window: text("window").and_then(|id| id.into_string().ok()),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Pid;

    #[test]
    fn the_stored_form_is_fixed() {
        let description = Description {
            tool: Some(FirstTool {
                path: "/a.so".into(),
                libraries: "/b.so".into(),
                sdk: Some(SdkCalls { attach: 16, detach: 32 }),
            }),
            mark: Some(LatestCapture {
                token: 0xab,
                via: Some((Pid::from_raw(7), 99)),
                paths: Some(("/out=".into(), Some("/tmp/w".into()))),
                since: Some(SystemTime::UNIX_EPOCH + Duration::from_micros(255)),
                window: Some("c-1".into()),
            }),
        };
        let stored = b"path=/a.so\0libraries=/b.so\0sdk_attach=10\0sdk_detach=20\0\
            token=00000000000000ab\0via=7@99\0since=ff\0window=c-1\0directory=/out=\0working=/tmp/w\0";
        assert_eq!(description.bytes(), [&(stored.len() as u64).to_le_bytes()[..], stored].concat());
        assert_eq!(Description::parse(&[b"later=1\0", &stored[..]].concat()), description);
        assert_eq!(Description::parse(b"token=1\0directory=relative").mark.unwrap().paths, None);
    }
}
