//! What the resolver's tests share.

use std::ffi::OsStr;
use std::sync::Arc;

use crate::elf::{Headers, Segment};
use crate::process::{Mapping, Maps, Object, Pid, Process};
use crate::resolve::{Library, copies_of};
use elf_fixtures::elf::{self as fixture, ATTACH, DETACH, Layout, Loaded, Loader};
use proptest::test_runner::{Config, RngSeed};

pub const PAGE: u64 = 0x1000;
pub const REGISTER: &str = "librocprofiler-register.so";

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

pub fn pin(process: &elf_fixtures::Process) -> Arc<Process> {
    Process::open(Pid::from_raw(process.pid())).unwrap()
}

/// The maps as this kernel gives them best, and as text.
pub fn both_maps(process: &elf_fixtures::Process) -> [Maps; 2] {
    let process = pin(process);
    [Maps::read(&process).unwrap(), Maps::read_text(&process).unwrap()]
}

/// The one object that `name` means.
#[track_caller]
pub fn only(maps: &Maps, name: impl AsRef<OsStr>) -> &Object {
    match copies_of(maps, name.as_ref())[..] {
        [object] => object,
        ref others => panic!("{:?} means {others:#?}", name.as_ref()),
    }
}

/// Panics unless `name` resolves as `dlsym` does in `loaded`, through either form of the maps.
#[track_caller]
pub fn assert_resolves(loader: &Loader, loaded: Loaded, name: impl AsRef<OsStr>) {
    let name = name.as_ref();
    for maps in both_maps(loader) {
        let library = Library::of(&maps, only(&maps, name)).unwrap_or_else(|e| panic!("{name:?}: {e:?}"));
        assert_eq!(library.bias as u64, loaded.bias, "{name:?}");
        for symbol in [ATTACH, DETACH] {
            assert_eq!(Some(library.function(symbol).unwrap()), loader.dlsym(loaded, symbol), "{name:?}");
        }
    }
}

/// The headers of a file with this layout.
pub fn headers(layout: &Layout) -> Headers {
    let segments = layout.segments.iter().filter(|segment| segment.filesz > 0).map(|segment| Segment {
        offset: segment.offset,
        address: segment.vaddr,
        size: segment.filesz,
        executable: segment.permissions.execute,
        writable: segment.permissions.write,
    });
    Headers {
        shared: true,
        segments: segments.collect(),
        dynamic: None,
        relro: layout.relro.clone().unwrap_or(0..0),
    }
}

/// Modelled mappings, as the resolver takes them.
pub fn mappings(modelled: &[fixture::Mapping]) -> Vec<Mapping> {
    let convert = |&fixture::Mapping { start, end, offset, permissions }| Mapping {
        start,
        end,
        offset,
        readable: permissions.read,
        writable: permissions.write,
        executable: permissions.execute,
        file: None,
    };
    modelled.iter().map(convert).collect()
}
