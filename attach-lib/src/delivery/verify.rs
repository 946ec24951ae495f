//! Tells a file that was cut short from a whole one. The tool ignores most write errors.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use crate::process::Entry;

/// A larger file is read from end to end only if there is a reason to doubt it.
const ALWAYS_READ: u64 = 16 << 20;
/// A full disk cuts a file at a multiple of this.
const SECTOR: u64 = 512;

/// What is known of how a capture's files were written.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    /// The job's `ulimit -f`.
    pub file_limit: Option<u64>,
    /// Whether the disk had so little room afterwards that the tool's buffers may have filled it.
    pub was_tight: bool,
    /// Whether the job may have stopped in the middle of a write.
    pub was_interrupted: bool,
}

/// Why a file is not whole, if it is not.
pub fn flaw(entry: &Entry, circumstances: Circumstances) -> io::Result<Option<&'static str>> {
    let size = entry.stat.st_size as u64;
    if circumstances.file_limit == Some(size) {
        return Ok(Some("is as long as the job's `ulimit -f` allows"));
    }
    let ends_with_a_block = size.is_multiple_of(SECTOR);
    let is_read = size <= ALWAYS_READ || ends_with_a_block || circumstances.was_interrupted;
    let extension = entry.path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let (is_whole, flaw) = match extension {
        "csv" | "db" | "json" | "pftrace" | "proto" if size == 0 => (false, "is empty"),
        "csv" => (tail(&entry.open()?, size, 1)? == b"\n", "ends in the middle of a line"),
        "db" => (is_whole_database(&entry.open()?, size)?, "is shorter than its header says"),
        "db-journal" => (size == 0, "shows that a database was left half written"),
        "json" if is_read => (is_whole_json(BufReader::new(entry.open()?))?, "ends before its JSON does"),
        "json" => {
            let end = tail(&entry.open()?, size, 64)?;
            (matches!(end.trim_ascii_end(), [.., b'}' | b']']), "ends before its JSON does")
        }
        "pftrace" | "proto" if is_read => {
            (is_whole_trace(entry.open()?, size)?, "ends in the middle of a packet")
        }
        _ => (true, ""),
    };
    if !is_whole {
        return Ok(Some(flaw));
    }
    // A database and JSON show their end. Any other file may have been cut between two of its records.
    let may_be_cut = ends_with_a_block && circumstances.was_tight && !matches!(extension, "db" | "json");
    Ok(may_be_cut.then_some("ends where a block does, on a disk that was nearly full"))
}

fn tail(file: &File, size: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut end = vec![0; length.min(size) as usize];
    file.read_exact_at(&mut end, size.saturating_sub(length))?;
    Ok(end)
}

const SQLITE: &[u8] = b"SQLite format 3\0";

/// How long the SQLite database that starts with `head` should be, if its header says.
pub fn database_length(head: &[u8]) -> Option<u64> {
    let header: &[u8; 100] = head.first_chunk().filter(|header| header.starts_with(SQLITE))?;
    let number =
        |at: usize, length| header[at..at + length].iter().fold(0, |sum, b| sum << 8 | u64::from(*b));
    let page = if number(16, 2) == 1 { 1 << 16 } else { number(16, 2) };
    // The count of pages is valid only while the two change counters agree.
    (number(24, 4) == number(92, 4)).then(|| page * number(28, 4))
}

/// Whether a file has all the pages that SQLite's header counts. One of another kind passes.
fn is_whole_database(file: &File, size: u64) -> io::Result<bool> {
    let mut header = Vec::new();
    file.take(100).read_to_end(&mut header)?;
    if header.len() < 100 {
        return Ok(!header.starts_with(SQLITE) && !SQLITE.starts_with(&header));
    }
    Ok(database_length(&header).is_none_or(|length| size >= length))
}

/// Follows the brackets and strings of JSON, a byte at a time.
#[derive(Default)]
pub struct JsonNesting {
    /// How many brackets are open. It is negative if too many were closed.
    pub depth: i64,
    /// Whether a string is open.
    pub in_string: bool,
    is_escaped: bool,
}

impl JsonNesting {
    /// Takes the next byte.
    #[inline]
    pub fn take(&mut self, byte: u8) {
        match (self.in_string, self.is_escaped, byte) {
            (_, true, _) => self.is_escaped = false,
            (true, _, b'\\') => self.is_escaped = true,
            (_, _, b'"') => self.in_string = !self.in_string,
            (false, _, b'{' | b'[') => self.depth += 1,
            (false, _, b'}' | b']') => self.depth -= 1,
            _ => {}
        }
    }
}

/// Whether every bracket and string that a text opens is closed.
fn is_whole_json(mut text: impl BufRead) -> io::Result<bool> {
    let mut nesting = JsonNesting::default();
    loop {
        let block = text.fill_buf()?;
        if block.is_empty() {
            return Ok(nesting.depth == 0 && !nesting.in_string);
        }
        for byte in block {
            // A hole, which may be of any length.
            if *byte == 0 {
                return Ok(false);
            }
            nesting.take(*byte);
        }
        let length = block.len();
        text.consume(length);
    }
}

/// Whether a Perfetto trace ends with a packet. Each is a tag, a length and that many bytes.
fn is_whole_trace(file: File, size: u64) -> io::Result<bool> {
    const PACKET: u8 = 0x0a;
    let (mut file, mut position) = (BufReader::new(file), 0u64);
    while position < size {
        let mut bytes = file.by_ref().bytes();
        if bytes.next().transpose()? != Some(PACKET) {
            // What does not start as a trace is of another kind.
            return Ok(position == 0);
        }
        let (mut length, mut digits) = (0u64, 0);
        loop {
            let (Some(byte), ..5) = (bytes.next().transpose()?, digits) else { return Ok(false) };
            length |= u64::from(byte & 0x7f) << (7 * digits);
            digits += 1;
            if byte < 0x80 {
                break;
            }
        }
        position += 1 + digits + length;
        file.seek_relative(length as i64)?;
    }
    Ok(position == size)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw_of(name: &str, bytes: &[u8], circumstances: Circumstances) -> Option<&'static str> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join(name), bytes).unwrap();
        flaw(&Entry::directory_at(directory.path()).unwrap().child(name).unwrap(), circumstances).unwrap()
    }

    /// The lengths at which a file passes for whole.
    fn whole_at(name: &str, bytes: &[u8]) -> Vec<usize> {
        (0..=bytes.len())
            .filter(|end| flaw_of(name, &bytes[..*end], Circumstances::default()).is_none())
            .collect()
    }

    #[test]
    fn each_format_is_whole_only_where_it_can_end() {
        assert_eq!(whole_at("a.csv", b"a,b\n1,2\n"), [4, 8]);
        let json = br#"{"a":[{"b":"}\"]\\"},{}]}"#;
        assert_eq!(whole_at("a.json", json), [json.len()]);
        let trace = [&[0x0a, 2, 0x0a, 0, 0x0a, 0x80, 1][..], &[0x0a; 128]].concat();
        assert_eq!(whole_at("a.pftrace", &trace), [4, trace.len()]);

        let mut database = b"SQLite format 3\0\x02\0".to_vec();
        database.resize(1024, 0);
        database[31] = 2;
        assert_eq!(whole_at("a.db", &database), [1024]);
    }

    #[test]
    fn a_file_that_ends_with_a_line_can_still_be_cut() {
        let (rows, usual) = (b"1,2\n".repeat(1024), Circumstances::default());
        assert_eq!(flaw_of("a.csv", &rows, usual), None);
        assert!(flaw_of("a.csv", &rows, Circumstances { was_tight: true, ..usual }).is_some());
        assert!(flaw_of("a.csv", &rows, Circumstances { file_limit: Some(4096), ..usual }).is_some());
        assert_eq!(flaw_of("a.csv", &rows[4..], Circumstances { was_tight: true, ..usual }), None);
    }

    #[test]
    #[ignore = "needs ROCATTACH_TEST_DATA"]
    fn real_traces_are_whole_and_not_without_their_last_byte() {
        let data = std::env::var_os("ROCATTACH_TEST_DATA").expect("ROCATTACH_TEST_DATA is not set");
        let mut files = elf_fixtures::files_under(data);
        files.retain(|file| file.extension().is_some_and(|kind| kind == "csv" || kind == "db"));
        assert!(!files.is_empty());
        for file in files {
            let (name, bytes) = (file.file_name().unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
            assert_eq!(flaw_of(name, &bytes, Circumstances::default()), None, "{file:?}");
            assert!(flaw_of(name, &bytes[..bytes.len() - 1], Circumstances::default()).is_some(), "{file:?}");
        }
    }
}
