//! What is read from a job's record reads the same once it has been stored again.
#![no_main]

use attach_lib::fuzzing::{Block, Description, format1_mark};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let description = Description::parse(bytes);
    assert_eq!(Description::parse(&description.bytes()[8..]), description);

    if let Some(block) = Block::parse(0x1000, bytes) {
        let stored = block.bytes();
        let length = u64::from_le_bytes(*stored.first_chunk().unwrap()) as usize;
        assert_eq!(Block::parse(0x1000, &stored[8..8 + length]), Some(block));
    }

    if let Some((directory, staging)) = format1_mark(bytes).and_then(|mark| mark.paths) {
        assert!(directory.is_absolute() && staging.is_none_or(|path| path.is_absolute()));
    }
});
