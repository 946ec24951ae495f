//! The loader cache parser against glibc's `ldconfig`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::resolve::LoaderCache;
use elf_fixtures::{Cc, scratch_dir};

/// It comes with glibc, and is not on every user's path.
fn ldconfig(command: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let output = command(Command::new("/sbin/ldconfig").env("LC_ALL", "C")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Compares every name that `ldconfig -p` prints, and gives the x86-64 paths by name.
fn assert_ldconfig_agrees(file: &Path) -> BTreeMap<String, Vec<PathBuf>> {
    let mut listed: BTreeMap<String, Vec<PathBuf>> = BTreeMap::new();
    for line in
        ldconfig(|command| command.arg("-pC").arg(file)).lines().filter_map(|line| line.strip_prefix('\t'))
    {
        let (name, rest) = line.split_once(" (").unwrap();
        let (kind, path) = rest.split_once(") => ").unwrap();
        listed.entry(name.into()).or_default().extend(kind.starts_with("libc6,x86-64").then(|| path.into()));
    }
    let bytes = fs::read(file).unwrap();
    let cache = LoaderCache::parse(&bytes).unwrap();
    for (name, paths) in &listed {
        assert_eq!(cache.paths(name.as_ref()).collect::<Vec<_>>(), *paths, "{name}");
    }
    assert!(listed.contains_key("libc.so.6"));
    assert_eq!(cache.paths("libc.so.".as_ref()).count(), 0);
    listed
}

/// Writes the cache of a root that has a C library and two copies of another library.
fn write_cache(root: &Path, format: &str) -> PathBuf {
    let library = Cc::library("libcached.so.1", "int cached;").soname("libcached.so.1");
    library.build_into(root.join("first"));
    library.build_into(root.join("second"));
    Cc::library("libc.so.6", "int other;").soname("libc.so.6").build_into(root.join("first"));
    fs::create_dir(root.join("etc")).unwrap();
    fs::write(root.join("etc/ld.so.conf"), "/first\n/second\n").unwrap();
    ldconfig(|command| command.args(["-X", "-c", format, "-r"]).arg(root));
    root.join("etc/ld.so.cache")
}

#[test]
fn the_hosts_cache_reads_as_ldconfig_prints_it() {
    assert_ldconfig_agrees("/etc/ld.so.cache".as_ref());
}

#[test]
fn both_formats_read_as_ldconfig_prints_them() {
    for format in ["new", "compat"] {
        let root = scratch_dir();
        let listed = assert_ldconfig_agrees(&write_cache(root.path(), format));
        assert_eq!(
            listed["libcached.so.1"],
            ["/first/libcached.so.1", "/second/libcached.so.1"].map(Path::new)
        );
    }
}

#[test]
fn the_format_from_before_glibc_2_2_is_no_cache() {
    assert!(LoaderCache::parse(&fs::read(write_cache(scratch_dir().path(), "old")).unwrap()).is_none());
}

#[test]
fn a_truncated_cache_gives_no_truncated_path() {
    let bytes = fs::read(write_cache(scratch_dir().path(), "compat")).unwrap();
    for cache in (0..bytes.len()).filter_map(|length| LoaderCache::parse(&bytes[..length])) {
        assert!(cache.paths("libcached.so.1".as_ref()).all(|path| path.ends_with("libcached.so.1")));
    }
}
