//! Damaged ELF files and maps give an error or the right answer.

use std::sync::LazyLock;

use crate::elf::{ElfError, Headers, Image};
use crate::process::parse_maps;
use crate::resolve::{candidates, unique};
use elf_fixtures::elf::{ATTACH, Capture, Variant};
use object::{Object, ObjectSection, ObjectSymbol};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::support::{headers, seeded};

static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    ["gnu-hash", "sysv-hash", "object-gnu-hash-versioned", "object-sysv-hash-versioned"]
        .map(|name| Variant::named(name).bytes())
        .into()
});

/// Asks every question, and gives the address of attach.
fn attach(file: &[u8]) -> Result<Option<u64>, ElfError> {
    let image = Image::from_file(file)?;
    let _ = (
        image.soname(),
        image.needs(),
        image.versions_defined(),
        image.versions_needed(),
        image.slot(ATTACH),
    );
    Ok(image.symbol(ATTACH)?.map(|symbol| symbol.address))
}

/// The file offsets of a section.
fn section(file: &[u8], name: &str) -> Option<std::ops::Range<usize>> {
    let (start, size) = object::File::parse(file).unwrap().section_by_name(name)?.file_range()?;
    Some(start as usize..(start + size) as usize)
}

fn changed(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

#[test]
fn other_kinds_of_file_are_named() {
    let error = |file: &[u8]| Headers::read(&file).unwrap_err();
    assert_eq!(error(b"not an ELF"), ElfError::NotElf);
    for (at, byte) in [(4, 1), (5, 2), (18, 183)] {
        assert_eq!(error(&changed(&FILES[0], at, &[byte])), ElfError::WrongMachine);
    }
    assert!(matches!(error(&changed(&FILES[0], 56, &[0xff, 0xff])), ElfError::TooMany { .. }));
    assert!(matches!(error(&changed(&FILES[0], 32, &[0xff; 8])), ElfError::Unreadable(_)));
}

#[test]
fn a_hash_table_without_buckets_holds_nothing() {
    for (file, table) in [(&FILES[0], ".gnu.hash"), (&FILES[1], ".hash")] {
        assert_eq!(attach(&changed(file, section(file, table).unwrap().start, &[0; 4])), Ok(None));
    }
}

#[test]
fn a_hash_chain_that_runs_in_a_circle_is_damage() {
    let table = section(&FILES[3], ".hash").unwrap();
    let links = 1u32.to_le_bytes().repeat(table.len() / 4 - 2);
    assert!(matches!(attach(&changed(&FILES[3], table.start + 8, &links)), Err(ElfError::Damaged(_))));
}

#[test]
fn a_truncated_file_gives_the_right_address_or_an_error() {
    for file in FILES.iter() {
        let right = attach(file).unwrap();
        for length in (0..file.len()).step_by(7) {
            assert!(attach(&file[..length]).ok().is_none_or(|found| found == right), "{length} bytes");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// Only a change to a symbol's own record, or to where the records are, can change its address.
    #[test]
    fn damage_beside_the_symbols_never_gives_a_wrong_address(
        which in 0..4usize,
        damage in vec((any::<Index>(), any::<Index>(), any::<u8>()), 1..8),
    ) {
        let mut file = FILES[which].clone();
        let names = [".hash", ".gnu.hash", ".dynstr", ".rela.dyn", ".gnu.version_d", ".gnu.version_r"];
        let parts: Vec<_> = names.iter().filter_map(|name| section(&file, name)).collect();
        for (part, at, byte) in damage {
            let part = part.get(&parts);
            file[part.start + at.index(part.len())] = byte;
        }
        if let Ok(Some(found)) = attach(&file) {
            prop_assert_eq!(Ok(Some(found)), attach(&FILES[which]));
        }
    }

    #[test]
    fn damaged_headers_give_at_most_an_address_that_the_name_has(
        which in 0..4usize,
        damage in vec((any::<bool>(), any::<Index>(), select(&[0, 1, 0x10, 0x7f, 0x80, 0xff])), 1..6),
    ) {
        let mut file = FILES[which].clone();
        let dynamic = section(&file, ".dynamic").unwrap();
        for (in_headers, at, byte) in damage {
            let part = if in_headers { 0..64 + 5 * 56 } else { dynamic.clone() };
            file[part.start + at.index(part.len())] = byte;
        }
        if let Ok(Some(found)) = attach(&file) {
            let sound = object::File::parse(&*FILES[which]).unwrap();
            prop_assert!(sound.dynamic_symbols().any(|s| s.name() == Ok(ATTACH) && s.address() == found));
        }
    }

    #[test]
    fn damaged_maps_never_give_a_wrong_bias(
        capture in select(Capture::all()),
        (at, byte) in (any::<Index>(), prop_oneof![select(&b"0123456789abcdef-rwx \n"[..]), any::<u8>()]),
        lost in proptest::option::of(any::<Index>()),
    ) {
        let text = capture.maps();
        let text = changed(&text, at.index(text.len()), &[byte]);
        let mut lines: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').collect();
        if let Some(lost) = lost {
            lines.remove(lost.index(lines.len()));
        }
        if let Ok(parsed) = parse_maps(&lines.concat()[..]) {
            prop_assert!(parsed.is_sorted_by(|low, high| low.end <= high.start));
            let found = unique(&candidates(&headers(&capture.layout), &parsed));
            prop_assert!(found.is_none_or(|bias| bias as u64 == capture.bias));
        }
    }
}
