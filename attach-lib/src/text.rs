//! Makes bytes from a job or a user safe to show and to paste, and puts figures into words.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

/// Whether a terminal would act on `c` instead of showing it.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], escaped: impl Fn(char) -> bool) -> String {
    fn hex(out: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(out, "\\x{byte:02x}");
        }
    }
    let mut out = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if escaped(c) {
                hex(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                out.push(c);
            }
        }
        hex(&mut out, chunk.invalid());
    }
    out
}

/// `text` for a terminal: control characters and bytes that are not UTF-8 become `\xNN`.
pub fn for_terminal(text: impl AsRef<OsStr>) -> String {
    escape(text.as_ref().as_bytes(), is_active)
}

/// `text` for JSON: unchanged, except that bytes that are not UTF-8 become `\xNN`.
pub fn for_json(text: impl AsRef<OsStr>) -> String {
    escape(text.as_ref().as_bytes(), |_| false)
}

/// `text` as one word of a shell command.
pub fn quoted(text: impl AsRef<OsStr>) -> String {
    let bytes = text.as_ref().as_bytes();
    let plain = |b: &u8| b.is_ascii_alphanumeric() || b"_-+=/.,:@%".contains(b);
    match str::from_utf8(bytes) {
        Ok(word) if !word.is_empty() && bytes.iter().all(plain) => word.to_owned(),
        Ok(word) if !word.chars().any(is_active) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape(bytes, |c| is_active(c) || c == '\'' || c == '\\')),
    }
}

/// The first `most` characters of `text`, with an ellipsis if it was longer.
pub fn clipped(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    text.chars().take(most.saturating_sub(1)).chain(['…']).collect()
}

/// A size, as in `812 B` or `1.4 MB`.
pub fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let unit = units.iter().find(|(unit, _)| bytes as f64 >= *unit);
    unit.map_or(format!("{bytes} B"), |(unit, name)| format!("{:.1} {name}", bytes as f64 / unit))
}

/// A number in groups of three digits.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A number of things, as in `1 kernel` or `1,040 kernels`.
pub fn counted(number: impl TryInto<u64>, thing: &str) -> String {
    let (number, plural) = (number.try_into().unwrap_or(0), if thing.ends_with('s') { "es" } else { "s" });
    format!("{} {thing}{}", grouped(number), if number == 1 { "" } else { plural })
}

/// The first `most` of some items, as in `a, b and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(most).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A pattern with `*`, `?` and `[…]`. Two stars in a row, which the crate takes for directories, are one.
pub fn glob(text: &str) -> Result<glob::Pattern, glob::PatternError> {
    let mut letters: Vec<_> = text.chars().collect();
    letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    glob::Pattern::new(&String::from_iter(letters))
}

/// The three of `known` that are most like `name`, in any letter case: they hold it, or `slips` allows their distance.
pub fn nearest<'a>(
    name: &str,
    known: impl Iterator<Item = &'a str>,
    slips: impl Fn(&str) -> usize,
) -> Vec<&'a str> {
    let (name, mut near) = (name.to_lowercase(), Vec::new());
    for other in known.take(4096) {
        let lower = other.to_lowercase();
        let distance = strsim::osa_distance(&name, &lower);
        if distance <= slips(other) || (name.len() > 2 && lower.contains(&name)) {
            near.push((distance, other));
        }
    }
    near.sort_unstable();
    near.into_iter().take(3).map(|(_, name)| name).collect()
}

/// A path in JSON: text, or null for an empty one.
pub mod path_as_text {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes it.
    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        Some(super::for_json(path)).filter(|text| !text.is_empty()).serialize(to)
    }

    /// Reads it.
    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<PathBuf, D::Error> {
        Ok(Option::<PathBuf>::deserialize(from)?.unwrap_or_default())
    }
}

/// A time in JSON: RFC 3339 in UTC, or null.
pub mod time_as_text {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// Writes it.
    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        let time = time.filter(|time| *time >= SystemTime::UNIX_EPOCH);
        time.map(|time| humantime::format_rfc3339_micros(time).to_string()).serialize(to)
    }

    /// Reads it. Text that is no time counts as null.
    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::<String>::deserialize(from)?.and_then(|text| humantime::parse_rfc3339_weak(&text).ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminals_get_no_control_characters() {
        let name = OsStr::from_bytes(b"a\x1b[2J\n\xff\xc2\x9b \xc3\xa9");
        assert_eq!(for_terminal(name), r"a\x1b[2J\x0a\xff\xc2\x9b é");
    }

    #[test]
    fn numbers_of_things_read_well() {
        assert_eq!(
            [counted(1, "process"), counted(1_234_567, "process")],
            ["1 process", "1,234,567 processes"]
        );
        assert_eq!([2, 3].map(|most| some_of(1..4, most)), ["1, 2 and 1 more", "1, 2, 3"]);
    }

    #[test]
    fn a_shell_reads_a_quoted_word_back() {
        for word in [&b"/opt/rocm"[..], b"", b"a b", b"it's $(x) `y`", b"\xff'\n\\x41"] {
            let script = format!("printf %s {}", quoted(OsStr::from_bytes(word)));
            let output = std::process::Command::new("bash").args(["-c", &script]).output();
            assert_eq!(output.unwrap().stdout, word);
        }
    }
}
