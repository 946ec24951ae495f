//! Parsed mappings ascend, each comes from a line of the text, and printing them loses nothing.
#![no_main]

use std::io::BufReader;

use attach_lib::fuzzing::{Mapping, parse_maps};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let parsed = parse_maps(text).ok();
    assert_eq!(parsed, parse_maps(BufReader::with_capacity(7, text)).ok(), "the size of reads matters");
    let Some(mappings) = parsed else { return };
    assert!(mappings.iter().all(|mapping| mapping.start < mapping.end));
    assert!(mappings.is_sorted_by(|low, high| low.end <= high.start));

    let lines: Vec<_> = text.split_inclusive(|b| *b == b'\n').map(alone).collect();
    assert_eq!(mappings.last(), lines.last());
    let mut rest = lines.iter();
    for mapping in &mappings {
        assert!(
            rest.any(
                |line| mapping.end <= line.end && *mapping == Mapping { end: mapping.end, ..line.clone() }
            )
        );
    }
    if lines.is_sorted_by(|low, high| low.end <= high.start) {
        assert_eq!(mappings, lines);
    }

    // The padding before a path is not told from white space at its start, which no real path has.
    let padded = |m: &Mapping| m.file.as_ref().is_some_and(|file| !file.path.is_absolute());
    for mapping in mappings.iter().filter(|mapping| !padded(mapping)) {
        assert_eq!(alone(&printed(mapping)), *mapping);
    }
});

/// One line by itself, with its numbers checked against the standard library's reading.
fn alone(line: &[u8]) -> Mapping {
    let [mapping] = <[Mapping; 1]>::try_from(parse_maps(line).unwrap()).unwrap();
    let text = String::from_utf8_lossy(line);
    let fields: Vec<_> = text.splitn(4, ' ').collect();
    let (start, end) = fields[0].split_once('-').unwrap();
    let numbers = [start, end, fields[2]].map(|digits| u64::from_str_radix(digits, 16).unwrap());
    assert_eq!(numbers, [mapping.start, mapping.end, mapping.offset]);
    assert_eq!(fields[1][..3], mapping.permissions());
    mapping
}

fn printed(mapping: &Mapping) -> Vec<u8> {
    let Mapping { start, end, offset, .. } = mapping;
    let mut line = format!("{start:x}-{end:x} {}p {offset:08x} ", mapping.permissions()).into_bytes();
    match &mapping.file {
        None => line.extend(b"00:00 0"),
        Some(file) => {
            line.extend(format!("{:02x}:{:02x} {}   ", file.device.0, file.device.1, file.inode).bytes());
            let pieces = file.path.as_os_str().as_encoded_bytes().split(|b| *b == b'\n');
            line.extend(pieces.collect::<Vec<_>>().join(&br"\012"[..]));
            line.extend(if file.deleted { " (deleted)" } else { "" }.bytes());
        }
    }
    line.push(b'\n');
    line
}
