//! JSON or a Perfetto trace that was cleaned keeps its length, and JSON that was whole stays whole.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../../src/report/read/mod.rs"]
mod read;

use std::io::Write;

use read::clean;
use rusqlite::Connection;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut copy = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    copy.write_all(bytes).unwrap();
    if bytes.starts_with(b"SQLite format 3\0") && bytes.get(18..20) == Some(&[1, 1]) {
        // A database may shrink, so it only must not crash its cleaner.
        let _ = clean::database::clean(
            &Connection::open(copy.path()).unwrap(),
            copy.as_file(),
            bytes.len().is_multiple_of(2),
        );
        return;
    }
    let clean = if bytes.starts_with(b"{") { clean::json::clean } else { clean::perfetto::clean };
    if clean(&copy.reopen().unwrap()).is_ok() {
        let once = std::fs::read(copy.path()).unwrap();
        assert_eq!(once.len(), bytes.len());
        let is_json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
        assert!(!bytes.starts_with(b"{") || !is_json(bytes) || is_json(&once));
    }
});
