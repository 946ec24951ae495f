//! One mapping, and the parser of a maps file. Paths are bytes, so it parses bytes.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{BufRead, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ProcessError;

/// Twice what distributions that raise `vm.max_map_count` set it to.
pub(super) const MOST_MAPPINGS: u64 = 1 << 21;
/// All the different paths together.
const MOST_PATH_BYTES: u64 = 256 << 20;
/// A path of `PATH_MAX` newlines, each written as four characters, fits.
const LONGEST_LINE: u64 = 64 << 10;
/// What the kernel adds to the path of a deleted file.
const DELETED: &str = " (deleted)";

/// A mapped file. Two mappings are of one file if all of this is equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    /// The major and minor number of its device.
    pub device: (u32, u32),
    /// Its inode.
    pub inode: u64,
    /// Its path, as our root sees it.
    pub path: PathBuf,
    /// Whether that path no longer leads to it.
    pub deleted: bool,
}

impl MappedFile {
    /// A file from the name that the kernel gives it.
    pub(super) fn named(device: (u32, u32), inode: u64, name: &[u8]) -> Self {
        let path = name.strip_suffix(DELETED.as_bytes());
        Self { device, inode, path: OsStr::from_bytes(path.unwrap_or(name)).into(), deleted: path.is_some() }
    }

    /// The name that the kernel gives it.
    pub(super) fn kernel_name(&self) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(if self.deleted { DELETED } else { "" });
        name.into()
    }

    /// Whether `link` is what a link in `/proc` to this file reads.
    pub fn is_shown_as(&self, link: &Path) -> bool {
        self.kernel_name() == link
    }

    /// Whether the file's name is `name`, alone or followed by a dot and more.
    pub fn is_called(&self, name: impl AsRef<OsStr>) -> bool {
        self.path.file_name().is_some_and(|own| Self::name_matches(own, name.as_ref()))
    }

    /// Whether `full` is `name`, alone or followed by a dot and more.
    pub fn name_matches(full: &OsStr, name: &OsStr) -> bool {
        matches!(full.as_bytes().strip_prefix(name.as_bytes()), Some([] | [b'.', ..]))
    }
}

/// A range of addresses with one origin and one set of permissions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Where it starts in the file.
    pub offset: u64,
    /// Whether it can be read.
    pub readable: bool,
    /// Whether it can be written.
    pub writable: bool,
    /// Whether it can be executed.
    pub executable: bool,
    /// The file, unless it is anonymous.
    pub file: Option<Arc<MappedFile>>,
}

impl Mapping {
    /// Whether it holds `address`.
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Its permissions, as in `r-x`.
    pub fn permissions(&self) -> String {
        let letter = |on, letter| if on { letter } else { '-' };
        [letter(self.readable, 'r'), letter(self.writable, 'w'), letter(self.executable, 'x')]
            .iter()
            .collect()
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}-{:#x} {} offset {:#x}", self.start, self.end, self.permissions(), self.offset)
    }
}

/// Parses a maps file into mappings in ascending order that do not overlap.
pub fn parse_maps(mut text: impl BufRead) -> Result<Vec<Mapping>, ProcessError> {
    let mut mappings: Vec<Mapping> = Vec::new();
    let mut last: Option<(Vec<u8>, Arc<MappedFile>)> = None;
    let (mut line, mut path_bytes) = (Vec::new(), 0);
    for _ in 0..=MOST_MAPPINGS {
        line.clear();
        if text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return Ok(mappings);
        }
        let parsed = line.strip_suffix(b"\n").and_then(parse_line);
        let (mut mapping, device, inode, name) = parsed.ok_or(ProcessError::Malformed("maps file"))?;
        if inode != 0 {
            if last
                .as_ref()
                .is_none_or(|(text, file)| (file.device, file.inode, &text[..]) != (device, inode, name))
            {
                path_bytes += name.len() as u64;
                last = Some((
                    name.to_vec(),
                    Arc::new(MappedFile::named(device, inode, unescape(name).as_bytes())),
                ));
            }
            mapping.file = last.as_ref().map(|(_, file)| file.clone());
        }
        if path_bytes > MOST_PATH_BYTES {
            return Err(ProcessError::TooMany { what: "bytes of mapped paths", limit: MOST_PATH_BYTES });
        }
        // The file is written a page at a time. A mapping that changed in between shows up again,
        // and from its start on the later line is the true one.
        while mappings.last().is_some_and(|earlier| earlier.start >= mapping.start) {
            mappings.pop();
        }
        if let Some(earlier) = mappings.last_mut() {
            earlier.end = earlier.end.min(mapping.start);
        }
        mappings.push(mapping);
    }
    Err(ProcessError::TooMany { what: "mappings", limit: MOST_MAPPINGS })
}

type Line<'a> = (Mapping, (u32, u32), u64, &'a [u8]);

fn parse_line(mut rest: &[u8]) -> Option<Line<'_>> {
    let start = number::<16>(&mut rest, b'-')?;
    let end = number::<16>(&mut rest, b' ')?;
    let ([read @ (b'r' | b'-'), write @ (b'w' | b'-'), execute @ (b'x' | b'-'), b'p' | b's', b' '], tail) =
        rest.split_first_chunk()?
    else {
        return None;
    };
    rest = tail;
    let offset = number::<16>(&mut rest, b' ')?;
    let device =
        (number::<16>(&mut rest, b':')?.try_into().ok()?, number::<16>(&mut rest, b' ')?.try_into().ok()?);
    let inode = number::<10>(&mut rest, b' ')?;
    let mapping = Mapping {
        start,
        end,
        offset,
        readable: *read == b'r',
        writable: *write == b'w',
        executable: *execute == b'x',
        file: None,
    };
    (start < end).then_some((mapping, device, inode, rest.trim_ascii_start()))
}

/// Takes a number, and the separator after it unless the line ends there.
fn number<const RADIX: u64>(rest: &mut &[u8], separator: u8) -> Option<u64> {
    const DIGITS: [u8; 256] = {
        let (mut digits, mut value) = ([u8::MAX; 256], 0);
        while value < 16 {
            digits[b"0123456789abcdef"[value] as usize] = value as u8;
            value += 1;
        }
        digits
    };
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit) =
        rest.get(length).map(|b| u64::from(DIGITS[usize::from(*b)])).filter(|digit| *digit < RADIX)
    {
        value = value.checked_mul(RADIX)?.checked_add(digit)?;
        length += 1;
    }
    let ends_well = length > 0 && rest.get(length).is_none_or(|b| *b == separator);
    *rest = rest.get(length + 1..).unwrap_or_default();
    ends_well.then_some(value)
}

/// Undoes the kernel's only escape, `\012` for a newline.
fn unescape(mut name: &[u8]) -> OsString {
    let mut path = Vec::with_capacity(name.len());
    while let Some(at) = memchr::memmem::find(name, br"\012") {
        path.extend_from_slice(&name[..at]);
        path.push(b'\n');
        name = &name[at + 4..];
    }
    path.extend_from_slice(name);
    OsString::from_vec(path)
}
