//! Symbols resolve as the target's `dlsym` has them, and as the `object` crate reads them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;

use crate::elf::{Headers, Image, VersionNeed};
use crate::resolve::{Library, ResolveError};
use elf_fixtures::elf::{ATTACH, Layout, Loaded, Loader, Variant};
use elf_fixtures::{Cc, Libc, scratch_dir};
use object::read::elf::ElfFile64;
use object::{
    LittleEndian as LE, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf,
};

use super::support::{assert_resolves, both_maps, headers, only};

fn assert_all_resolve(variants: impl Iterator<Item = Variant>, libc: Libc) {
    let (dir, loader) = (scratch_dir(), Loader::spawn(libc));
    let paths: Vec<_> = variants.map(|variant| variant.build_into(&dir)).collect();
    let loaded: Vec<_> = paths.iter().map(|path| loader.dlopen(path)).collect();
    for (path, loaded) in paths.iter().zip(loaded) {
        assert_resolves(&loader, loaded, path);
        assert_object_agrees(&fs::read(path).unwrap());
    }
}

#[test]
fn what_cc_makes_resolves_under_glibc() {
    assert_all_resolve(Variant::basic(), Libc::Glibc);
}

#[test]
#[ignore = "needs gold, lld, mold and patchelf"]
fn what_other_tools_make_resolves_under_glibc() {
    let others = Variant::all().filter(|variant| variant.needs().is_some() && variant.libc() == Libc::Glibc);
    assert_all_resolve(others, Libc::Glibc);
}

#[test]
#[ignore = "needs musl-gcc, gold, lld, mold and patchelf"]
fn every_variant_resolves_under_musl() {
    assert_all_resolve(Variant::all(), Libc::Musl);
}

/// Compares the segments, and every symbol and slot that `object` finds through the section headers.
fn assert_object_agrees(bytes: &[u8]) {
    let (ours, theirs) = (Image::from_file(bytes).unwrap(), ElfFile64::<LE>::parse(bytes).unwrap());
    assert_eq!(
        *ours.headers(),
        Headers { dynamic: ours.headers().dynamic.clone(), ..headers(&Layout::of(bytes)) }
    );

    let versions = theirs.elf_section_table().versions(LE, bytes).unwrap();
    let is_default =
        |index| versions.as_ref().is_none_or(|table| !table.version_index(LE, index).is_hidden());
    let exported: Vec<_> = theirs
        .dynamic_symbols()
        .filter(|symbol| symbol.section_index().is_some() && !symbol.is_local() && symbol.address() != 0)
        .filter(|symbol| is_default(symbol.index()))
        .map(|symbol| {
            (symbol.name().unwrap(), symbol.address(), symbol.elf_symbol().st_type() == elf::STT_FUNC)
        })
        .collect();
    for name in theirs.dynamic_symbols().map(|symbol| symbol.name().unwrap()) {
        let found = ours.symbol(name).unwrap().map(|symbol| (name, symbol.address, symbol.function));
        assert_eq!(found.as_ref(), exported.iter().find(|symbol| symbol.0 == name));
    }

    for (slot, relocation) in theirs.dynamic_relocations().into_iter().flatten() {
        if let (RelocationFlags::Elf { r_type: elf::R_X86_64_GLOB_DAT }, RelocationTarget::Symbol(index)) =
            (relocation.flags(), relocation.target())
        {
            let name = theirs.dynamic_symbol_table().unwrap().symbol_by_index(index).unwrap().name().unwrap();
            assert_eq!(ours.slot(name), Ok(Some(slot)), "{name}");
        }
    }
}

#[test]
fn the_c_library_reads_as_object_and_dlsym_have_it() {
    let loader = Loader::spawn(Libc::Glibc);
    for maps in both_maps(&loader) {
        let libc = maps.object_at(loader.dlsym(Loaded::DEFAULT, "setenv").unwrap()).unwrap();
        assert_object_agrees(&fs::read(&libc.file.path).unwrap());
        let library = Library::of(&maps, libc).unwrap();
        // The last three have an older version at another address.
        for name in ["setenv", "malloc", "realpath", "pthread_cond_wait", "posix_spawn"] {
            assert_eq!(library.function(name).ok(), loader.dlsym(Loaded::DEFAULT, name), "{name}");
        }
    }
}

#[test]
fn the_program_and_its_loader_resolve_too() {
    let loader = Loader::spawn(Libc::Glibc);
    for maps in both_maps(&loader) {
        let libraries: Vec<_> =
            maps.objects().iter().map(|object| Library::of(&maps, object).unwrap()).collect();
        let found = libraries.iter().find_map(|library| library.function("__tls_get_addr").ok());
        assert_eq!(found.unwrap(), loader.dlsym(Loaded::DEFAULT, "__tls_get_addr").unwrap());
    }
}

#[test]
fn padding_moves_the_entry_point() {
    let address =
        |name| Image::from_file(Variant::named(name).bytes()).unwrap().symbol(ATTACH).unwrap().unwrap();
    assert_ne!(address("normal"), address("padded"));
}

#[test]
fn only_plain_exported_functions_are_given() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    for name in ["object-gnu-hash-versioned", "object-sysv-hash-versioned", "object-sectionless"] {
        let path = Variant::named(name).build_into(&dir);
        let loaded = loader.dlopen(&path);
        let [maps, _] = both_maps(&loader);
        let library = Library::of(&maps, only(&maps, &path)).unwrap();
        assert_eq!(library.function("fixture_weak").ok(), loader.dlsym(loaded, "fixture_weak"));
        for name in ["fixture_data", "fixture_ifunc"] {
            assert!(matches!(library.function(name), Err(ResolveError::NotAFunction(_))), "{name}");
        }
        for name in ["fixture_undefined", "fixture_retired", "fixture_absolute", "rocprofiler_register", ""] {
            assert!(matches!(library.function(name), Err(ResolveError::Undefined(_))), "{name}");
        }
    }
}

#[test]
fn visibility_and_place_count() {
    let source = r#"
        __attribute__((visibility("protected"))) int guarded(void) { return 1; }
        __attribute__((visibility("hidden"))) int hidden(void) { return 2; }
        __asm__(".pushsection .data; .globl in_data; .type in_data, @function; in_data: ret; .popsection");
    "#;
    let loader = Loader::spawn(Libc::Glibc);
    let loaded = loader.dlopen(Cc::library("libkinds.so", source).build());
    let [maps, _] = both_maps(&loader);
    let library = Library::of(&maps, only(&maps, "libkinds")).unwrap();
    assert_eq!(library.function("guarded").ok(), loader.dlsym(loaded, "guarded"));
    assert!(matches!(library.function("hidden"), Err(ResolveError::Undefined(_))));
    assert!(matches!(library.function("in_data"), Err(ResolveError::NotAFunction(_))));
}

#[test]
fn needs_and_versions_read_alike_from_the_file_and_from_memory() {
    fn assert_read(image: &Image<impl crate::elf::Source>, runpath: bool) {
        let needs = image.needs().unwrap();
        assert_eq!(image.soname().unwrap().unwrap(), "libuser.so.3");
        assert!(needs.libraries.contains(&"libdep.so.1".into()));
        let paths = [Some(OsString::from("$ORIGIN:/opt/x")), None];
        assert_eq!(if runpath { [needs.runpath, needs.rpath] } else { [needs.rpath, needs.runpath] }, paths);
        let defined = BTreeSet::from_iter(image.versions_defined().unwrap());
        assert_eq!(defined, ["libuser.so.3".into(), "USER_1".into()].into());
        let need = VersionNeed { library: "libdep.so.1".into(), version: "DEP_2".into() };
        assert!(image.versions_needed().unwrap().contains(&need));
        assert!(image.can_be_opened());
    }
    let versioned = |name, source, version: &str| {
        let library =
            Cc::library(name, source).soname(name).file("map", &format!("{version} {{ global: *; }};"));
        library.flags(["-Wl,--version-script=map"])
    };
    let dependency = versioned("libdep.so.1", "int dep(void) { return 1; }", "DEP_2").build();
    for (tags, runpath) in [("-Wl,--enable-new-dtags", true), ("-Wl,--disable-new-dtags", false)] {
        let user = versioned("libuser.so.3", "int dep(void); int user(void) { return dep(); }", "USER_1");
        let user = user.link(&dependency).flags([tags, "-Wl,-rpath,$ORIGIN:/opt/x"]).build();
        assert_read(&Image::from_file(fs::read(&user).unwrap()).unwrap(), runpath);

        let loader = Loader::spawn(Libc::Glibc);
        loader.dlopen(&dependency);
        loader.dlopen(&user);
        let [maps, _] = both_maps(&loader);
        assert_read(&Library::of(&maps, only(&maps, &user)).unwrap().image, runpath);
    }
}
