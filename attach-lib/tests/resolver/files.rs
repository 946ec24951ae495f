//! Whatever has happened to a library's file, and whatever bytes its path holds.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::resolve::{Library, copies_of};
use elf_fixtures::elf::{ATTACH, Address, DETACH, Loader, Permissions, Variant, flip_build_id};
use elf_fixtures::{Cc, Install, Libc, scratch_dir};

use super::support::{PAGE, REGISTER, assert_resolves, both_maps, only};

const ODD_NAMES: [&[u8]; 10] = [
    b"two  words",
    b" leading",
    b"trailing  ",
    b"new\nline\n",
    br"not\012a newline",
    b"both\n\\012",
    b"\xff\xfe\xc3",
    b"tab\tand\\",
    b"alive (deleted)",
    b"alive (deleted) (deleted)",
];

#[test]
fn a_path_may_hold_any_bytes() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    for name in ODD_NAMES.map(OsStr::from_bytes) {
        let path = dir.path().join(name).join(name);
        fs::rename(Variant::named("normal").build_into(path.parent().unwrap()), &path).unwrap();
        let loaded = loader.dlopen(&path);
        for deleted in [false, true] {
            if deleted {
                fs::remove_file(&path).unwrap();
            }
            assert_resolves(&loader, loaded, &path);
            for maps in both_maps(&loader) {
                let file = &only(&maps, name).file;
                assert_eq!((&file.path, file.deleted), (&path, deleted));
            }
        }
    }
}

#[test]
fn a_deleted_file_is_not_taken_for_a_neighbour_that_is_named_so() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(&dir);
    let loaded = loader.dlopen(&path);
    fs::copy(&path, format!("{} (deleted)", path.display())).unwrap();
    fs::remove_file(&path).unwrap();
    assert_resolves(&loader, loaded, &path);
}

#[test]
fn a_replaced_file_resolves_as_it_was_loaded() {
    let same = Variant::named("normal").bytes();
    let mut other_id = same.clone();
    flip_build_id(&mut other_id);
    let others = ["no-build-id", "padded"].map(|name| Variant::named(name).bytes());
    for replacement in [same, other_id, b"not an ELF".into()].into_iter().chain(others) {
        let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
        let path = Variant::named("normal").build_into(&dir);
        let loaded = loader.dlopen(&path);
        fs::write(dir.path().join("new"), replacement).unwrap();
        fs::rename(dir.path().join("new"), &path).unwrap();
        assert_resolves(&loader, loaded, &path);
        assert_resolves(&loader, loaded, REGISTER);
    }
}

#[test]
fn a_forked_child_resolves_after_its_parents_library_was_replaced() {
    let rocm = Install::new();
    let job = rocm.job().forked_helper().spawn();
    fs::rename(Variant::named("padded").build_into(rocm.lib()), rocm.register_file()).unwrap();
    for maps in both_maps(&job.helpers()[0]) {
        let library = Library::of(&maps, only(&maps, REGISTER)).unwrap();
        assert_eq!(library.function(ATTACH).unwrap(), job.dlsym(ATTACH));
    }
}

#[test]
fn a_renamed_file_is_found_by_its_new_path_and_by_its_soname() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let source = format!("int {ATTACH}(void) {{ return 1; }} int {DETACH}(void) {{ return 2; }}");
    let path = Cc::library(REGISTER, &source).soname("librocprofiler-register.so.0").build_into(&dir);
    let loaded = loader.dlopen(&path);
    // What NFS does to a file that is deleted while in use.
    let renamed = dir.path().join(".nfs0000000000a1b2c3");
    fs::rename(&path, &renamed).unwrap();
    assert_resolves(&loader, loaded, &renamed);
    assert_resolves(&loader, loaded, REGISTER);

    loader.dlmopen(&renamed);
    assert!(both_maps(&loader).iter().all(|maps| copies_of(maps, REGISTER.as_ref()).len() == 1));
}

#[test]
fn a_file_may_be_renamed_or_deleted_after_the_maps_were_read() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(&dir);
    let loaded = loader.dlopen(&path);
    let earlier = both_maps(&loader);
    let assert_found = || {
        for maps in &earlier {
            let library = Library::of(maps, only(maps, &path)).unwrap();
            assert_eq!(library.function(ATTACH).ok(), loader.dlsym(loaded, ATTACH));
        }
    };
    fs::rename(&path, dir.path().join("moved")).unwrap();
    assert_found();
    fs::remove_file(dir.path().join("moved")).unwrap();
    assert_found();
}

#[test]
fn a_name_ends_at_a_dot_and_a_path_may_be_spelled_through_links() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(dir.path().join("real"));
    let loaded = loader.dlopen(&path);
    symlink("real", dir.path().join("link")).unwrap();
    assert_resolves(&loader, loaded, "librocprofiler-register");
    assert_resolves(&loader, loaded, dir.path().join("link/../link").join(path.file_name().unwrap()));
    let [maps, _] = both_maps(&loader);
    for name in [Path::new("librocprofiler"), Path::new("register.so"), &path.with_file_name(REGISTER)] {
        assert!(copies_of(&maps, name.as_os_str()).is_empty(), "{name:?}");
    }
}

#[test]
fn a_name_means_every_copy_and_a_path_one() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    for name in ["ambiguous-a", "ambiguous-b"] {
        let path = Variant::named(name).build_into(&dir);
        assert_resolves(&loader, loader.dlopen(&path), &path);
    }
    assert!(both_maps(&loader).iter().all(|maps| copies_of(maps, REGISTER.as_ref()).len() == 2));
}

/// The kernel gives such a path in the text, and refuses to when asked for the one mapping.
#[test]
fn a_neighbour_whose_path_is_longer_than_path_max_does_no_harm() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let half = PathBuf::from_iter(vec!["d".repeat(200); 12]);
    let [upper, lower] = ["upper", "lower"].map(|name| dir.path().join(name).join(&half));
    fs::create_dir_all(&upper).unwrap();
    fs::create_dir_all(&lower).unwrap();
    fs::write(lower.join("data"), [0; 16]).unwrap();
    loader.chdir(&lower);
    fs::rename(dir.path().join("lower"), upper.join("lower")).unwrap();

    let path = Variant::named("normal").build_into(&dir);
    let loaded = loader.dlopen(&path);
    let low = loader.mmap(&path, 0, PAGE, Permissions::RX, Address::Low);
    let data = loader.mmap("data", 0, PAGE, Permissions::R, Address::At(low + PAGE));
    assert_resolves(&loader, loaded, REGISTER);
    let [asked, text] = both_maps(&loader).map(|maps| maps.at(data).unwrap().unwrap());
    assert_eq!(asked, text);
    assert!(text.file.unwrap().path.as_os_str().len() > 4096);
}
