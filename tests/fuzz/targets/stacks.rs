//! Any file and any stack give a bounded list of frames.
#![no_main]

#[allow(dead_code)]
#[path = "../../../src/stacks/image.rs"]
mod image;
#[allow(dead_code)]
#[path = "../../../src/stacks/model.rs"]
mod model;
#[path = "../../../src/stacks/unwind.rs"]
mod unwind;

use unwind::{Loaded, Stack, unwind};

const BASE: u64 = 0x7000_0000;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mappings = [(BASE..BASE + file.len() as u64, 0)];
    let files = [Loaded { name: "f", image: image::Image::parse(file), mappings: &mappings }];
    // The file's end is the stack too, with each word turned into an address of the code or of the stack.
    let words = file.rchunks_exact(2).take(256).map(|pair| u64::from(u16::from_le_bytes([pair[0], pair[1]])));
    let words: Vec<_> =
        words.map(|word| if word % 8 == 0 { word % 2048 } else { BASE + word % 0x2000 }).collect();
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let stack = |(start, rip): (u64, u64)| {
        let mut registers = [None; 17];
        (registers[6], registers[7], registers[16]) =
            (words.first().copied().filter(|_| rip % 32 == 0), Some(start), Some(rip));
        Stack { registers, start, bytes: &bytes }
    };
    let starts = (BASE + 0x1000..BASE + 0x1200)
        .step_by(16)
        .map(|rip| (if rip % 64 == 48 { u64::MAX - 64 } else { 0 }, rip));
    assert!(unwind(&files, &Vec::from_iter(starts.map(stack))).iter().all(|frames| frames.len() <= 1024));
});
