//! Makes bytes from a job or a user safe to show and to paste.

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
pub fn shown(text: impl AsRef<OsStr>) -> String {
    escape(text.as_ref().as_bytes(), is_active)
}

/// `text` for JSON: unchanged, except that bytes that are not UTF-8 become `\xNN`.
pub fn unicode(text: impl AsRef<OsStr>) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminals_get_no_control_characters() {
        let name = OsStr::from_bytes(b"a\x1b[2J\n\xff\xc2\x9b \xc3\xa9");
        assert_eq!(shown(name), r"a\x1b[2J\x0a\xff\xc2\x9b é");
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
