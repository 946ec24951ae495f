//! The loader cache gives for a name exactly the paths that a plain reading of its table gives.
#![no_main]

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use attach_lib::fuzzing::LoaderCache;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let (cache, entries) = (LoaderCache::parse(file), entries(file));
    assert_eq!(cache.is_some(), entries.is_some());
    let (Some(cache), Some(entries)) = (cache, entries) else { return };
    for name in entries.iter().take(8).filter_map(|entry| entry.name).chain([&b"libc.so.6"[..]]) {
        let wanted = entries.iter().filter(|entry| entry.flags == 0x303 && entry.name == Some(name));
        let expected = wanted.take(16).filter_map(|entry| entry.path).filter(|path| path.len() < 4096);
        let found = cache.paths(OsStr::from_bytes(name)).map(|path| path.as_os_str().as_bytes());
        assert!(found.eq(expected));
    }
});

struct Entry<'a> {
    flags: usize,
    name: Option<&'a [u8]>,
    path: Option<&'a [u8]>,
}

fn entries(mut file: &[u8]) -> Option<Vec<Entry<'_>>> {
    let number =
        |bytes: &[u8], at| Some(u32::from_le_bytes(bytes.get(at..at + 4)?.try_into().ok()?) as usize);
    if file.starts_with(b"ld.so-1.7.0") {
        file = file.get((16 + 12 * number(file, 12)? + 7) & !7..)?;
    }
    let count = number(file.strip_prefix(b"glibc-ld.so.cache1.1")?, 0)?;
    let string = |at| Some(CStr::from_bytes_until_nul(file.get(at..)?).ok()?.to_bytes());
    let entry = |bytes| {
        Some(Entry {
            flags: number(bytes, 0)?,
            name: string(number(bytes, 4)?),
            path: string(number(bytes, 8)?),
        })
    };
    file.get(48..48 + 24 * count)?.chunks(24).map(entry).collect()
}
