//! The check of a delivered file takes any bytes, passes all JSON, and passes no start of a JSON object.
#![no_main]

use std::sync::LazyLock;

use attach_lib::fuzzing::{Circumstances, Entry, flaw};

static DIRECTORY: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir_in("/dev/shm").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["a.csv", "a.db", "a.pftrace", "a.json"] {
        is_whole(name, bytes);
    }
    if serde_json::from_slice::<serde_json::Value>(bytes).is_ok_and(|value| value.is_object()) {
        let object = bytes.trim_ascii();
        assert!(is_whole("a.json", bytes));
        assert!(!is_whole("a.json", &object[..1 + bytes.len() * 7 % (object.len() - 1)]));
    }
});

fn is_whole(name: &str, bytes: &[u8]) -> bool {
    std::fs::write(DIRECTORY.path().join(name), bytes).unwrap();
    let file = Entry::directory_at(DIRECTORY.path()).unwrap().child(name).unwrap();
    flaw(&file, Circumstances::default()).unwrap().is_none()
}
