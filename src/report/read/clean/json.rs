//! Cleans the tool's JSON. A value is replaced by a shorter one and spaces, so that nothing else has to move.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use attach_lib::internal::{JsonNesting, without_arguments};
use memchr::memmem;

use super::super::environment::Environment;
use super::super::model::Fault;

/// The keys of rocprofv3's tool, and of rocprof-sys.
const KEYS: [&str; 3] = ["\"environment\"", "\"command\"", "\"command_line\""];
const BLOCK: usize = 1 << 20;
/// By how much two blocks overlap: a key, and the spaces around its colon.
const OVERLAP: usize = 256;
/// A job's environment has at most half of this.
const LONGEST_VALUE: usize = 64 << 20;

/// Whether a file that starts so is one that AMD's profilers wrote.
pub fn is_amds(head: &[u8]) -> bool {
    let first_key = head.split(|byte| *byte == b'"').nth(1).unwrap_or_default();
    head.trim_ascii_start().starts_with(b"{")
        && ["rocprof", "timemory"].iter().any(|it| first_key.starts_with(it.as_bytes()))
}

/// Cleans every environment and command line in a file.
pub fn clean(file: &File) -> Result<(), Fault> {
    let (mut block, length) = (vec![0; BLOCK + OVERLAP], file.metadata()?.len());
    let mut done = 0;
    for position in (0..length).step_by(BLOCK) {
        let block = &mut block[..(length - position).min((BLOCK + OVERLAP) as u64) as usize];
        file.read_exact_at(block, position)?;
        let found = |key| memmem::find_iter(block, key).take_while(|at| *at < BLOCK).map(move |at| (at, key));
        let mut keys: Vec<(usize, &str)> = KEYS.into_iter().flat_map(found).collect();
        keys.sort_unstable();
        for (at, key) in keys {
            let value =
                block[at + key.len()..].trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start);
            // A variable may be called `command` too, and is gone by now.
            if let Some(value @ [b'{' | b'[' | b'"', ..]) = value.filter(|_| position + at as u64 >= done) {
                done = replace(file, position + (block.len() - value.len()) as u64, key == KEYS[0])?;
            }
        }
    }
    Ok(())
}

/// Cleans the value at a place, and tells where it ends.
fn replace(file: &File, position: u64, is_environment: bool) -> Result<u64, Fault> {
    let old = value_at(file, position)?;
    let words = |text: String| Vec::from_iter(text.split(' ').map(String::from));
    let (text, empty) = match old.first() {
        Some(b'{') => (is_environment.then(|| Environment::parse(&old).kept()), "{}"),
        Some(b'[') => (
            serde_json::from_slice(&old)
                .ok()
                .map(|it: Vec<_>| serde_json::json!(without_arguments(&it)).to_string()),
            "[]",
        ),
        _ => (
            serde_json::from_slice(&old)
                .ok()
                .map(|it| serde_json::json!(without_arguments(&words(it)).join(" ")).to_string()),
            "\"\"",
        ),
    };
    let is_usable = |text: &String| text.len() <= old.len() && is_environment == (empty == "{}");
    let mut new = text.filter(is_usable).unwrap_or(empty.into()).into_bytes();
    new.resize(old.len(), b' ');
    file.write_all_at(&new, position)?;
    Ok(position + new.len() as u64)
}

/// The object, array or string that starts at a place. In a file that is cut, it is all the rest.
fn value_at(mut file: &File, position: u64) -> Result<Vec<u8>, Fault> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(position))?;
    let (mut value, mut nesting) = (Vec::new(), JsonNesting::default());
    for byte in io::BufReader::new(file).bytes() {
        let byte = byte?;
        value.push(byte);
        nesting.take(byte);
        if nesting.depth <= 0 && !nesting.in_string {
            break;
        }
        if value.len() > LONGEST_VALUE {
            return Err(Fault::unreadable("its environment or command line is longer than 64 MB"));
        }
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_variable_that_is_called_like_a_key_leaves_the_json_whole() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(br#"{"environment":{"A":"b","command":"run --key k"},"command":["a","--key"]}"#)
            .unwrap();
        super::clean(file.as_file()).unwrap();
        let cleaned: serde_json::Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
        assert_eq!(cleaned, serde_json::json!({"environment": {}, "command": ["a"]}));
    }
}
