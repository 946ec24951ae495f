//! Whatever else of a library's file is mapped.

use std::fs;

use crate::elf::ElfError;
use crate::resolve::{Layout, Library, ResolveError, copies_of, unique};
use elf_fixtures::elf::{ATTACH, Address, Loader, Permissions, Variant};
use elf_fixtures::{Libc, scratch_dir};

use super::support::{PAGE, REGISTER, assert_resolves, both_maps, only};

fn assert_extra_mappings_do_not_mislead(variants: impl Iterator<Item = Variant>, libc: Libc) {
    for variant in variants {
        let (dir, loader) = (scratch_dir(), Loader::spawn(libc));
        let path = variant.build_into(&dir);
        let (loaded, whole) = (loader.dlopen(&path), fs::metadata(&path).unwrap().len());
        for (offset, length, permissions, at) in [
            (0, PAGE, Permissions::R, Address::Any),
            (0, PAGE, Permissions::NONE, Address::Low),
            (PAGE, PAGE, Permissions::R, Address::Low),
            (2 * PAGE, 2 * PAGE, Permissions::RX, Address::Low),
            (0, whole, Permissions::R, Address::Any),
            (0, whole, Permissions::RW, Address::Low),
            (0, whole, Permissions::RX, Address::Low),
            (0, whole, Permissions::RX, Address::Any),
        ] {
            loader.mmap(&path, offset, length, permissions, at);
            assert_resolves(&loader, loaded, &path);
        }
        for maps in both_maps(&loader) {
            let layout = Layout::whole(&maps, only(&maps, &path)).unwrap();
            assert_eq!(unique(&layout.candidates), Some(loaded.bias as i64), "{variant:?}");
        }
    }
}

#[test]
fn extra_mappings_do_not_mislead() {
    assert_extra_mappings_do_not_mislead(Variant::basic(), Libc::Glibc);
}

#[test]
#[ignore = "needs musl-gcc, gold, lld, mold and patchelf"]
fn extra_mappings_do_not_mislead_with_other_tools_or_musl() {
    let others = Variant::all().filter(|variant| variant.needs().is_some() && variant.libc() == Libc::Glibc);
    assert_extra_mappings_do_not_mislead(others, Libc::Glibc);
    assert_extra_mappings_do_not_mislead(Variant::all(), Libc::Musl);
}

#[test]
fn many_unreadable_mappings_of_the_header_do_not_hide_it() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(&dir);
    let loaded = loader.dlopen(&path);
    for _ in 0..200 {
        loader.mmap(&path, 0, PAGE, Permissions::NONE, Address::Low);
        loader.mmap(&path, 64 * PAGE, PAGE, Permissions::RX, Address::Low);
    }
    assert_resolves(&loader, loaded, REGISTER);
}

#[test]
fn a_file_that_is_loaded_twice_is_refused_with_both_biases() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(&dir);
    let mut loads = [loader.dlopen(&path), loader.dlmopen(&path)];
    loads.sort_by_key(|loaded| loaded.bias);
    for maps in both_maps(&loader) {
        let object = only(&maps, REGISTER);
        let Err(ResolveError::Bias(candidates)) = Library::of(&maps, object) else { panic!("not refused") };
        let fitting = candidates.iter().filter(|candidate| candidate.mismatch.is_none());
        assert!(fitting.map(|fit| fit.bias as u64).eq(loads.map(|loaded| loaded.bias)));

        for address in loads.map(|loaded| loader.dlsym(loaded, ATTACH).unwrap()) {
            assert_eq!(Library::holding(&maps, object, address).unwrap().function(ATTACH).unwrap(), address);
        }
    }
}

#[test]
fn a_file_that_is_mapped_and_not_loaded_is_refused() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(&dir);
    loader.mmap(&path, 0, 4 * PAGE, Permissions::R, Address::Any);
    assert!(both_maps(&loader).iter().all(|maps| copies_of(maps, REGISTER.as_ref()).is_empty()));

    loader.mmap(&path, 0, 2 * PAGE, Permissions::RX, Address::Low);
    for maps in both_maps(&loader) {
        let Err(ResolveError::Bias(candidates)) = Library::of(&maps, only(&maps, REGISTER)) else {
            panic!("not refused")
        };
        assert!(!candidates.is_empty() && candidates.iter().all(|candidate| candidate.mismatch.is_some()));
    }
}

/// This file's layout is its layout in memory, so a plain mapping of it has every segment in place.
#[test]
fn a_whole_executable_mapping_is_no_load() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("object-gnu-hash").build_into(&dir);
    loader.mmap(&path, 0, 3 * PAGE, Permissions::RX, Address::Low);
    for maps in both_maps(&loader) {
        assert!(matches!(Library::of(&maps, only(&maps, REGISTER)), Err(ResolveError::Bias(_))));
    }
}

#[test]
fn a_mapped_file_that_is_not_elf_is_refused() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = dir.path().join(REGISTER);
    fs::write(&path, "not an ELF").unwrap();
    loader.mmap(&path, 0, PAGE, Permissions::RX, Address::Any);
    for maps in both_maps(&loader) {
        assert!(matches!(
            Library::of(&maps, only(&maps, REGISTER)),
            Err(ResolveError::Elf(ElfError::NotElf))
        ));
    }
}
