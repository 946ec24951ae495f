//! The maps parser against `procfs`, and the kernel's two interfaces against each other.

use std::fs;
use std::io::{BufReader, Read, repeat};
use std::path::Path;

use crate::process::{Mapping, ProcessError, parse_maps};
use crate::resolve::{Library, ResolveError};
use elf_fixtures::elf::{ATTACH, Address, Capture, Loader, Permissions, Variant};
use elf_fixtures::{Install, Libc, scratch_dir};
use procfs::FromBufRead;
use procfs::process::{MMapPath, MemoryMaps};

use super::support::{PAGE, REGISTER, both_maps, only};

fn assert_procfs_agrees(text: &[u8]) {
    let (ours, theirs) = (parse_maps(text).unwrap(), MemoryMaps::from_buf_read(text).unwrap());
    assert_eq!(ours.len(), theirs.len());
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert_eq!(((ours.start, ours.end), ours.offset), (theirs.address, theirs.offset));
        assert_eq!(ours.permissions(), theirs.perms.as_str()[..3]);
        let Some(file) = &ours.file else {
            assert_eq!(theirs.inode, 0);
            continue;
        };
        assert_eq!((file.device, file.inode), ((theirs.dev.0 as u32, theirs.dev.1 as u32), theirs.inode));
        let suffix = if file.deleted { " (deleted)" } else { "" };
        assert_eq!(MMapPath::Path(format!("{}{suffix}", file.path.display()).into()), theirs.pathname);
    }
}

/// A process with every basic variant, some of them deleted, and some stray mappings.
fn crowded(dir: &Path) -> Loader {
    let loader = Loader::spawn(Libc::Glibc);
    for variant in Variant::basic() {
        let path = variant.build_into(dir.join("with a space"));
        loader.dlopen(&path);
        loader.mmap(&path, PAGE, PAGE, Permissions::R, Address::Low);
        if variant.number % 3 == 0 {
            fs::remove_file(path).unwrap();
        }
    }
    loader
}

#[test]
fn procfs_reads_the_same() {
    Capture::all().iter().for_each(|capture| assert_procfs_agrees(&capture.maps()));
    assert_procfs_agrees(&crowded(scratch_dir().path()).maps());
}

#[test]
fn queries_and_the_text_give_one_answer() {
    let dir = scratch_dir();
    let loader = crowded(dir.path());
    let [asked, text] = both_maps(&loader);
    assert_eq!(asked.objects(), text.objects());
    for object in text.objects() {
        assert_eq!(asked.all_of(object).unwrap(), text.all_of(object).unwrap());
        assert_eq!(asked.around(object).unwrap(), text.around(object).unwrap());
    }
    // The `[vsyscall]` line, in the kernel's half, is in the text alone.
    for mapping in parse_maps(&loader.maps()[..]).unwrap().iter().filter(|mapping| mapping.start < 1 << 63) {
        assert_eq!(asked.at(mapping.start).unwrap().as_ref(), Some(mapping));
        for address in [mapping.start - 1, mapping.start, mapping.end - 1, mapping.end] {
            assert_eq!(asked.at(address).unwrap(), text.at(address).unwrap());
        }
    }
}

#[test]
fn a_process_whose_main_thread_has_exited_resolves() {
    let rocm = Install::new();
    let job = rocm.job().main_thread_exits().spawn();
    elf_fixtures::wait_until("the main thread to exit", || job.state() == Some('Z'));
    for maps in both_maps(&job) {
        assert_eq!(
            Library::of(&maps, only(&maps, REGISTER)).unwrap().function(ATTACH).unwrap(),
            job.dlsym(ATTACH)
        );
    }
}

#[test]
fn maps_go_stale_with_their_process() {
    let loader = Loader::spawn(Libc::Glibc);
    let earlier = both_maps(&loader);
    assert!(earlier.iter().all(|maps| !maps.is_stale()));
    drop(loader);
    for maps in earlier {
        assert!(maps.is_stale());
        let read = Library::of(&maps, &maps.objects()[0]);
        assert!(matches!(read, Err(ResolveError::Process(ProcessError::Gone))));
    }
}

#[test]
fn a_line_that_overlaps_earlier_ones_replaces_what_it_covers() {
    let text = b"1000-4000 r--p 0 00:00 0\n4000-5000 r--p 0 00:00 0\n3000-6000 rw-p 0 00:00 0\n";
    let parsed: Vec<_> = parse_maps(&text[..]).unwrap().iter().map(Mapping::to_string).collect();
    assert_eq!(parsed, ["0x1000-0x3000 r-- offset 0x0", "0x3000-0x6000 rw- offset 0x0"]);
}

#[test]
fn malformed_lines_are_errors() {
    for line in [
        "\n",
        "1000-2000 r--p 0 00:00 0",
        "2000-1000 r--p 0 00:00 0\n",
        "1000-10000000000000000 r--p 0 00:00 0\n",
        "+1000-2000 r--p 0 00:00 0\n",
        "1000-2000 r?-p 0 00:00 0\n",
        "1000-2000 r--p 0 00:00\n",
    ] {
        assert!(matches!(parse_maps(line.as_bytes()), Err(ProcessError::Malformed(_))), "{line:?}");
    }
    let endless = b"1000-2000 r--p 0 08:01 1 /".chain(repeat(b'a'));
    assert!(matches!(parse_maps(BufReader::new(endless)), Err(ProcessError::Malformed(_))));
}
