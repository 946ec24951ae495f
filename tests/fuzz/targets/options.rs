//! Input files, counter definitions and options' values are read or refused, and a refusal stays text.
#![no_main]

use attach_lib::fuzzing::{Catalog, Definitions, Gfx, defined_counters, parse_input};
use attach_lib::internal::rocprofv3;
use attach_lib::{Options, Problem};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, text)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(text);
    match kind {
        b'y' => input_file("a.yaml", &text),
        b'j' => input_file("a.json", &text),
        b't' => input_file("a.txt", &text),
        b'c' => definitions(&text),
        _ => {
            let all: Vec<_> = rocprofv3::definitions().collect();
            plan(vec![(all[usize::from(kind) % all.len()].1.name.into(), vec![text.as_ref().into()])]);
        }
    }
});

fn stays_text(problem: Problem) {
    assert!(!problem.to_string().contains(|c: char| c.is_control() && c != '\n'), "{problem:?}");
}

fn input_file(name: &str, text: &str) {
    parse_input(name.as_ref(), text).map_or_else(stays_text, plan);
}

fn plan(entries: Vec<(String, Vec<std::ffi::OsString>)>) {
    let mut options = Options::new().in_place().switch("att");
    for (name, values) in entries {
        // These would open whatever file the fuzzer names.
        let plain = name.trim().trim_start_matches('-').to_ascii_lowercase().replace('_', "-");
        if !["i", "input", "e", "extra-counters"].contains(&&*plain) {
            options = options.option(&name, values);
        }
    }
    options.plan().map_or_else(stays_text, drop);
}

/// A counter's needs do not depend on what was asked before.
fn definitions(text: &str) {
    let Ok(installed) = defined_counters(text) else { return };
    let definitions = Definitions { path: "a.yaml".into(), installed, extra: Vec::new() };
    let catalog = || Catalog::new(&definitions, Gfx(90402));
    let mut shared = catalog();
    for counter in definitions.installed.iter().take(32) {
        if let Ok(alone) = catalog().needs(&counter.name) {
            assert_eq!(shared.needs(&counter.name), Ok(alone));
        }
    }
}
