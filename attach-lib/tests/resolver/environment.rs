//! The C library of a process, and the environment that its `getenv` reads.

use std::cell::Cell;
use std::ffi::OsString;

use crate::process::{Environment, LiveEnvironment, Memory, ProcessError};
use crate::resolve::{Libc as Runtime, Library};
use elf_fixtures::elf::{Environ, Loaded, Loader, Variant};
use elf_fixtures::{Cc, Libc, Process, scratch_dir};

use super::support::{both_maps, only, pin};

fn live(process: &Process) -> LiveEnvironment {
    let [maps, _] = both_maps(process);
    Runtime::find(&maps, None).unwrap().environment
}

fn assert_followed(process: &Environ) {
    let live = live(process);
    assert_eq!(live.address().to_string(), process.ask("address"));
    let step = |command: &str, expected: &[(&str, &str)]| {
        process.ask(command);
        assert_eq!(live.read().unwrap(), expected.iter().copied().collect(), "after {command}");
        let value = live.read().unwrap().get("MARK").map_or("unset".into(), OsString::from);
        assert_eq!(value, *process.ask("getenv MARK"), "after {command}");
    };
    step("retitle", &[("FIRST", "1"), ("SECOND", "2")]);
    assert_eq!(Environment::at_start(&pin(process)).unwrap(), Environment::default());
    step("setenv MARK a=b c", &[("FIRST", "1"), ("SECOND", "2"), ("MARK", "a=b c")]);
    step("setenv MARK ", &[("FIRST", "1"), ("SECOND", "2"), ("MARK", "")]);
    step("unsetenv FIRST", &[("SECOND", "2"), ("MARK", "")]);
    // The variable's pointer stays where it was, now beyond the end.
    step("truncate 0", &[]);
    step("setenv MARKER 1", &[("MARKER", "1")]);
    step("setenv MARK 2", &[("MARKER", "1"), ("MARK", "2")]);
    step("clearenv", &[]);
    let long = "x".repeat(20_000);
    step(&format!("setenv MARK {long}"), &[("MARK", &long)]);
}

#[test]
fn changes_are_followed_under_glibc() {
    assert_followed(&Environ::spawn(Libc::Glibc));
    assert_followed(&Environ::with_copy_relocation(Libc::Glibc));
}

#[test]
#[ignore = "needs musl-gcc"]
fn changes_are_followed_under_musl() {
    assert_followed(&Environ::spawn(Libc::Musl));
    assert_followed(&Environ::with_copy_relocation(Libc::Musl));
}

#[test]
fn a_copy_relocation_leaves_the_c_librarys_own_variable_dead() {
    let process = Environ::with_copy_relocation(Libc::Glibc);
    let [maps, _] = both_maps(&process);
    let libc = Library::of(&maps, only(&maps, "libc.so")).unwrap();
    let own = libc.image.symbol("__environ").unwrap().unwrap().address.wrapping_add_signed(libc.bias);
    assert_ne!(own, live(&process).address());
    assert_eq!(maps.process().read_word(own).unwrap(), 0);
}

#[test]
#[ignore = "needs python3"]
fn changes_are_followed_in_python() {
    let python = Environ::python();
    python.ask("setenv MARK late");
    let now = live(&python).read().unwrap();
    assert_eq!([now.get("FIRST").unwrap(), now.get("MARK").unwrap()], ["1", "late"]);
    assert_eq!(Environment::at_start(&pin(&python)).unwrap().get("MARK"), None);
}

#[test]
fn an_environment_is_read_up_to_its_limits_and_no_further() {
    let process = Environ::spawn(Libc::Glibc);
    let live = live(&process);
    for (count, length, exceeded) in [
        (1 << 18, 2, None),
        ((1 << 18) + 1, 2, Some("environment variables")),
        (32, 1 << 20, None),
        (33, 1 << 20, Some("bytes of environment")),
    ] {
        process.ask(&format!("fill {count} {length}"));
        match (live.read(), exceeded) {
            (Ok(read), None) => assert_eq!(read.get("F").unwrap().len(), length - 2),
            (Err(ProcessError::TooMany { what, .. }), Some(exceeded)) => assert_eq!(what, exceeded),
            (other, _) => panic!("{count} of {length} bytes: {:?}", other.err()),
        }
    }
}

/// Memory in which the word at address 8 is whatever the function says at that moment. The array at
/// 16 holds `A=old`, the one at 32 holds `A=new`, and the one at 48 holds a wild pointer.
struct Moving<F>(F);

impl<F: Fn() -> u64> Memory for Moving<F> {
    fn read_some(&self, address: u64, buffer: &mut [u8]) -> Result<usize, ProcessError> {
        let array = if address == 8 { self.0() } else { 0 };
        let mut bytes = [0, array, 64, 0, 70, 0, 1 << 40, 0].map(u64::to_le_bytes).concat();
        bytes.extend(b"A=old\0A=new\0");
        Ok(std::io::Read::read(&mut bytes.get(address as usize..).unwrap_or_default(), buffer)?)
    }
}

#[test]
fn an_array_that_moves_while_it_is_read_is_read_again() {
    for first in [16, 48] {
        let array = Cell::new(first);
        let live = LiveEnvironment::new(Moving(|| array.replace(32)), 8);
        assert_eq!(live.read().unwrap().get("A"), Some("new".as_ref()));
    }
}

#[test]
fn an_array_that_never_settles_or_stays_wild_is_an_error() {
    let array = Cell::new(16);
    let restless = LiveEnvironment::new(Moving(|| array.replace(48 - array.get())), 8);
    assert!(matches!(restless.read(), Err(ProcessError::Malformed(_))));
    assert!(matches!(LiveEnvironment::new(Moving(|| 48), 8).read(), Err(ProcessError::Malformed(_))));
}

fn assert_runtime_found(libc: Libc) {
    let (dir, loader) = (scratch_dir(), Loader::spawn(libc));
    let path = Variant::named("normal").build_into(&dir);
    loader.dlopen(&path);
    for maps in both_maps(&loader) {
        for client in [None, Some(&Library::of(&maps, only(&maps, &path)).unwrap())] {
            let runtime = Runtime::find(&maps, client).unwrap();
            assert_eq!(runtime.function(&maps, "setenv").ok(), loader.dlsym(Loaded::DEFAULT, "setenv"));
            assert_eq!(
                (runtime.errno_offset, runtime.musl),
                (Some(loader.errno_offset()), libc == Libc::Musl)
            );
        }
    }
}

#[test]
fn setenv_and_errno_are_found_in_glibc() {
    assert_runtime_found(Libc::Glibc);
}

#[test]
#[ignore = "needs musl-gcc"]
fn setenv_and_errno_are_found_in_musl() {
    assert_runtime_found(Libc::Musl);
}

#[test]
fn of_two_c_libraries_a_client_gets_its_own_and_anyone_else_the_programs() {
    let loader = Loader::spawn(Libc::Glibc);
    let source = "#include <stdlib.h>\nchar *home(void) { return getenv(\"HOME\"); }";
    let apart = loader.dlmopen(Cc::library("libapart.so", source).build());
    let expected = [loader.dlsym(apart, "setenv"), loader.dlsym(Loaded::DEFAULT, "setenv")];
    assert_ne!(expected[0], expected[1]);
    for maps in both_maps(&loader) {
        let client = Library::of(&maps, only(&maps, "libapart.so")).unwrap();
        assert_eq!(
            [Some(&client), None]
                .map(|client| Runtime::find(&maps, client).unwrap().function(&maps, "setenv").ok()),
            expected
        );
    }
}

#[test]
fn a_library_that_is_only_named_like_the_c_library_is_passed_over() {
    let loader = Loader::spawn(Libc::Glibc);
    loader
        .dlopen(Cc::library("libc.musl-x86_64.so.1", "char **__environ; int setenv() { return 0; }").build());
    for maps in both_maps(&loader) {
        assert_eq!(
            Runtime::find(&maps, None).unwrap().function(&maps, "setenv").ok(),
            loader.dlsym(Loaded::DEFAULT, "setenv")
        );
    }
}
