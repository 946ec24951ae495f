//! Real loaders accept the ELF material, and the modelled loader agrees with them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use elf_fixtures::elf::{
    ATTACH, Address, Capture, DETACH, Holes, Loader, Mapping, Model, Permissions, Variant, Written,
    flip_build_id, mappings_of, maps_text, merge,
};
use elf_fixtures::{Libc, scratch_dir};
use object::{Object, ObjectSymbol};

fn assert_modelled(capture: &Capture) {
    let holes = match capture.loader {
        Libc::Glibc => Holes::NoAccess,
        Libc::Musl => Holes::LikeFirstSegment,
    };
    let modelled = Model { holes, ..Model::default() }.load(&capture.layout, capture.bias);
    assert!(modelled == merge(&capture.mappings), "{:?}\n{capture}\n{modelled:x?}", capture.loader);
}

fn assert_load(variants: impl Iterator<Item = Variant>, libc: Libc) {
    let (dir, loader) = (scratch_dir(), Loader::spawn(libc));
    for variant in variants {
        let library = loader.dlopen(variant.build_into(&dir));
        let call = |name| loader.call(loader.dlsym(library, name).unwrap());
        assert_eq!([call(ATTACH), call(DETACH)], [variant.number, -variant.number], "{variant:?}");
        assert!(loader.dlsym(library, "fixture_data").is_some());
        assert_eq!(loader.dlsym(library, "fixture_undefined"), None);
        assert_modelled(&Capture::take(variant, libc));
    }
}

#[test]
fn the_basic_variants_load() {
    assert_load(Variant::basic(), Libc::Glibc);
}

#[test]
#[ignore = "needs gold, lld, mold, patchelf and musl-gcc"]
fn all_variants_load() {
    assert_load(Variant::all().filter(|variant| variant.libc() == Libc::Glibc), Libc::Glibc);
    assert_load(Variant::all(), Libc::Musl);
}

#[test]
fn the_model_gives_the_kept_captures() {
    let captures = Capture::all();
    assert_eq!(captures.len(), 2 * Variant::all().count(), "run the `capture` example");
    captures.iter().for_each(assert_modelled);
}

#[test]
fn splits_and_shadows_leave_the_load_intact() {
    for Capture { layout, bias, mappings, .. } in
        Capture::all().into_iter().filter(|c| c.loader == Libc::Glibc)
    {
        let shadow =
            |start| Mapping { start, end: start + 0x1000, offset: 0x2000, permissions: Permissions::R };
        let model = Model {
            splits: (0..64).map(|page| page * 0x1000).collect(),
            shadows: vec![shadow(0x10000), shadow(mappings[0].start)],
            ..Model::default()
        };
        let modelled = model.load(&layout, bias);
        assert_eq!(modelled[0], shadow(0x10000));
        assert_eq!(merge(&modelled[1..]), merge(&mappings));
    }
}

#[test]
fn written_symbols_are_what_they_claim() {
    let variant = Variant::named("object-gnu-hash-versioned");
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let library = loader.dlopen(variant.build_into(&dir));
    assert_eq!(loader.dlsym(library, ATTACH), Some(library.bias + Written::ATTACH_ADDRESS));
    assert_eq!(loader.dlsym(library, "fixture_ifunc"), loader.dlsym(library, "fixture_weak"));
    assert_eq!(loader.dlsym(library, "fixture_retired"), None);

    let bytes = variant.bytes();
    let file = object::File::parse(&*bytes).unwrap();
    assert_eq!(file.dynamic_symbols().filter(|symbol| symbol.name() == Ok(ATTACH)).count(), 2);
}

#[test]
fn edits_change_what_they_say() {
    let id = |bytes: &[u8]| object::File::parse(bytes).unwrap().build_id().unwrap().map(<[u8]>::to_vec);
    let mut bytes = Variant::named("normal").bytes();
    let before = id(&bytes);
    flip_build_id(&mut bytes);
    assert_ne!(id(&bytes), before);
    assert_eq!(id(&Variant::named("no-build-id").bytes()), None);

    for name in ["normal-sectionless", "object-sectionless"] {
        assert_eq!(object::File::parse(&*Variant::named(name).bytes()).unwrap().sections().count(), 0);
    }
}

#[test]
fn any_path_loads_and_is_printed_as_the_kernel_does() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let path = Variant::named("normal").build_into(dir.path().join(OsStr::from_bytes(b"a \n\xff")));
    loader.dlopen(&path);
    let low = loader.mmap(&path, 0x1000, 0x1000, Permissions::RX, Address::Low);
    let mappings = mappings_of(&loader, &path);
    assert_eq!(
        mappings[0],
        Mapping { start: low, end: low + 0x1000, offset: 0x1000, permissions: Permissions::RX }
    );

    let ours = maps_text(&mappings[..1], 1, path.as_os_str().as_bytes());
    let maps = loader.maps();
    let real = maps.split_inclusive(|&byte| byte == b'\n').next().unwrap();
    let device_column = "10000000-10001000 r-xp 00001000 ".len();
    assert_eq!((&ours[..device_column], &ours[72..]), (&real[..device_column], &real[72..]));
}
