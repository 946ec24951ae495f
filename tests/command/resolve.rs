//! `rocattach resolve`, and the choice among copies of the register library.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run, capture, need_root, public_binary, rocattach};
use elf_fixtures::elf::{ATTACH, Address, DETACH, Loaded, Loader, Permissions, Variant};
use elf_fixtures::{Cc, Install, Job, Libc, Process, deny, scratch_dir};
use serde_json::json;

const NOBODY: u32 = 65534;

fn resolve(process: &Process) -> Run {
    resolve_by(Command::new(BINARY), process)
}

fn resolve_by(command: Command, process: &Process) -> Run {
    Run::of(command, format!("resolve --pid {}", process.pid()))
}

/// The lines that are expected for the two entry points.
fn lines(dlsym: impl Fn(&str) -> u64, path: impl AsRef<Path>) -> String {
    [ATTACH, DETACH].map(|name| format!("{:#x} {name} {}\n", dlsym(name), path.as_ref().display())).concat()
}

/// A process that has loaded the plainest variant from `dir`.
fn loaded(dir: impl AsRef<Path>) -> (Loader, Loaded, PathBuf) {
    let (loader, path) = (Loader::spawn(Libc::Glibc), Variant::named("normal").build_into(dir));
    let library = loader.dlopen(&path);
    (loader, library, path)
}

#[test]
fn the_entry_points_are_printed_whatever_the_kernel_denies() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    let expected = lines(|name| job.dlsym(name), rocm.register_file());
    for denied in [&[][..], &["ptrace"], &["ioctl"], &["ptrace", "ioctl", "process_vm_readv", "openat2"]] {
        let ran = resolve_by(deny(denied, BINARY), &job).exits(0);
        assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), (expected.as_str(), ""), "{denied:?}");
    }
    assert!(job.calls().is_empty());
}

#[test]
fn any_function_of_any_library_can_be_named() {
    let loader = Loader::spawn(Libc::Glibc);
    let ran = resolve(&loader).args("--library libc setenv malloc").exits(0);
    let printed: Vec<_> = ran.stdout.lines().map(|line| line.split_once(" /").unwrap().0).collect();
    let expected = |name| format!("{:#x} {name}", loader.dlsym(Loaded::DEFAULT, name).unwrap());
    assert_eq!(printed, ["setenv", "malloc"].map(expected));
}

#[test]
fn json_has_the_library_its_bias_and_the_addresses() {
    let dir = scratch_dir();
    let (loader, library, path) = loaded(&dir);
    let symbol =
        |name| json!({"name": name, "address": format!("{:#x}", loader.dlsym(library, name).unwrap())});
    let result = resolve(&loader).arg("--json").exits(0).json();
    assert_eq!((&result["command"], &result["pid"]), (&json!("resolve"), &json!(loader.pid())));
    assert_eq!((&result["library"], &result["bias"]), (&json!(path), &json!(format!("{:#x}", library.bias))));
    assert_eq!(result["symbols"], json!([symbol(ATTACH), symbol(DETACH)]));
    assert_eq!((&result["errors"], result.get("layout")), (&json!([]), None));
}

#[test]
fn verbose_shows_segments_mappings_and_candidates_alike_with_and_without_queries() {
    let dir = scratch_dir();
    let (loader, library, path) = loaded(&dir);
    let low = loader.mmap(&path, 0x1000, 0x1000, Permissions::R, Address::Low);
    let text = resolve(&loader).arg("-v").exits(0).stdout;
    for part in [
        "segments:\n  0: address 0x0 r",
        &format!("mappings:\n  {low:#x}-{:#x} r-- offset 0x1000\n", low + 0x1000),
        &format!("\n  bias {:#x}: segment 0 would not be mapped\n", low - 0x1000),
        &format!("\n  bias {:#x}: fits\n", library.bias),
        &lines(|name| loader.dlsym(library, name).unwrap(), &path),
    ] {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
    assert_eq!(resolve_by(deny(&["ioctl"], BINARY), &loader).arg("-v").exits(0).stdout, text);

    let result = resolve(&loader).args("-v --json").exits(0).json();
    for part in ["segments", "mappings", "candidates"] {
        assert!(text.contains(&format!("{part}:\n  {}\n", result["layout"][part][0].as_str().unwrap())));
    }
}

#[test]
fn an_odd_path_stays_on_its_line() {
    let dir = scratch_dir();
    let (loader, _, path) = loaded(dir.path().join(OsStr::from_bytes(b"a \n\x1b\xff\\012")));
    for denied in [&[][..], &["ioctl"]] {
        let run = || resolve_by(deny(denied, BINARY), &loader).arg("--library").arg(&path);
        let text = run().exits(0).stdout;
        assert_eq!(text.lines().filter(|line| line.contains(r"/a \x0a\x1b\xff\012/")).count(), 2, "{text}");
        let result = run().arg("--json").exits(0).json();
        assert!(result["library"].as_str().unwrap().contains("/a \n\x1b\\xff\\012/"));
    }
}

#[test]
fn a_missing_symbol_is_an_error_and_the_others_are_still_printed() {
    let dir = scratch_dir();
    let (loader, library, path) = loaded(&dir);
    let run = || resolve(&loader).args(format!("absent {ATTACH} fixture_data {DETACH}"));
    let ran = run().exits(3).says(&["does not export absent", "fixture_data is not a plain function"]);
    assert_eq!(ran.stdout, lines(|name| loader.dlsym(library, name).unwrap(), path));
    let result = run().arg("--json").exits(3).json();
    assert_eq!(["symbols", "errors"].map(|list| result[list].as_array().unwrap().len()), [2, 2]);
}

#[test]
fn a_missing_library_is_refused() {
    let loader = Loader::spawn(Libc::Glibc);
    assert_eq!(resolve(&loader).exits(3).says(&["does not use ROCm"]).stdout, "");
    resolve(&loader).args("--library libabsent").exits(3).says(&["has not loaded libabsent"]);
    rocattach("resolve").exits(2).says(&["--pid"]);
}

#[test]
fn a_double_load_is_refused_with_its_candidates() {
    let dir = scratch_dir();
    let (loader, first, path) = loaded(&dir);
    let fits = [first, loader.dlmopen(path)].map(|load| format!("bias {:#x}: fits", load.bias));
    assert_eq!(resolve(&loader).exits(3).says(&["several load biases", &fits[0], &fits[1]]).stdout, "");
    let verbose = resolve(&loader).arg("-v").exits(3).stdout;
    assert!(fits.iter().all(|line| verbose.contains(line)), "{verbose}");
}

#[test]
fn a_file_that_is_not_loaded_is_refused_with_the_reasons() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    loader.mmap(Variant::named("normal").build_into(&dir), 0, 0x1000, Permissions::RX, Address::Low);
    resolve(&loader).exits(3).says(&["no load bias fits", "would not be mapped"]);
}

#[test]
fn two_copies_that_nothing_uses_are_refused_until_one_is_chosen() {
    let (dir, loader) = (scratch_dir(), Loader::spawn(Libc::Glibc));
    let paths = ["ambiguous-a", "ambiguous-b"].map(|name| Variant::named(name).build_into(&dir));
    let libraries = paths.each_ref().map(|path| loader.dlopen(path));
    let [a, b] = paths.each_ref().map(|path| path.to_str().unwrap());
    resolve(&loader).exits(3).says(&["2 copies", a, b, "--register-library"]);
    for (path, library) in paths.iter().zip(libraries) {
        let ran = resolve(&loader).arg("--register-library").arg(path).exits(0);
        assert_eq!(ran.stdout, lines(|name| loader.dlsym(library, name).unwrap(), path));
    }
}

/// A job that has also loaded, from `dir`, a register library whose attach returns 4.
fn job_with_a_second_copy(rocm: &Install, dir: &Path) -> (Job, PathBuf) {
    let (job, second) = (rocm.job().spawn(), Variant::named("ambiguous-a").build_into(dir));
    assert_eq!(job.ask(&format!("dlopen {}", second.display())), "ok");
    (job, second)
}

#[test]
fn the_copy_in_use_is_taken_wherever_the_other_lies() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    for place in [dir.path(), &rocm.lib()] {
        let (job, second) = job_with_a_second_copy(&rocm, place);
        assert_eq!(resolve(&job).exits(0).stdout, lines(|name| job.dlsym(name), rocm.register_file()));
        let naming = |path| capture(&job).arg("--register-library").arg(path);
        naming(second).exits(3).says(&["does not seem to use", "leave out --register-library"]);
        assert!(job.calls().is_empty());
        capture(&job).exits(0);
        naming(rocm.lib().join("librocprofiler-register.so.0")).exits(0);
        assert_eq!(job.calls(), ["attach", "detach"].repeat(2));
        job.assert_healthy();
    }
}

fn a_bundled_copy_wins(rocm: &Install) {
    let (dir, bundled) = (scratch_dir(), "librocprofiler-register.so.0");
    fs::copy(rocm.register_file(), dir.path().join(bundled)).unwrap();
    let job = rocm.job().env("LD_PRELOAD", dir.path().join(bundled)).spawn();
    assert_eq!(job.ask(&format!("dlopen {}", rocm.register_file().display())), "ok");
    assert_eq!(resolve(&job).exits(0).stdout, lines(|name| job.dlsym(name), dir.path().join(bundled)));
    assert_eq!(capture(&job).exits(0).files().len(), 1);
    job.assert_healthy();
}

#[test]
fn a_bundled_copy_in_use_wins_over_an_idle_one_beside_the_attach_library() {
    a_bundled_copy_wins(&Install::new());
}

#[test]
#[ignore = "needs AMD's register library"]
fn a_bundled_copy_of_amds_library_wins_too() {
    a_bundled_copy_wins(&Install::builder().amd_register().build());
}

/// Without root this is what every other test does.
#[test]
#[ignore = "needs root, to become another user"]
fn a_user_resolves_a_deleted_library_in_their_own_job_and_in_nobody_elses() {
    need_root();
    let as_nobody = |job: &Job| {
        let mut command = Command::new(public_binary());
        command.uid(NOBODY).gid(NOBODY);
        resolve_by(command, job)
    };
    let rocm = Install::new();
    let (own, other) = (rocm.job().uid(NOBODY).spawn(), rocm.job().spawn());
    fs::remove_file(rocm.register_file()).unwrap();
    assert_eq!(as_nobody(&own).exits(0).stdout, lines(|name| own.dlsym(name), rocm.register_file()));
    assert_eq!(as_nobody(&other).exits(3).says(&["user"]).stdout, "");
}

/// Counts the questions that a program puts to the kernel about another process.
const COUNTER: &str = r#"
    #include "common.h"
    static long calls;
    long ioctl(long a, long b, long c) { return calls++, syscall(SYS_ioctl, a, b, c); }
    ssize_t process_vm_readv(pid_t a, const struct iovec *b, unsigned long c, const struct iovec *d,
                             unsigned long e, unsigned long f) {
        return calls++, syscall(SYS_process_vm_readv, a, b, c, d, e, f);
    }
    __attribute__((destructor)) static void report(void) { dprintf(2, "%ld", calls); }
"#;

#[test]
fn work_grows_no_faster_than_the_mappings_of_the_file() {
    let dir = scratch_dir();
    let (loader, library, path) = loaded(&dir);
    let counter = Cc::library("libcounter.so", COUNTER).build();
    let expected = lines(|name| loader.dlsym(library, name).unwrap(), &path);
    let work_with_2000_more = || {
        for (n, permissions) in (0..2000).zip([Permissions::R, Permissions::RX].into_iter().cycle()) {
            loader.mmap(&path, n % 3 * 0x1000, 0x1000, permissions, Address::Low);
        }
        let ran = resolve(&loader).arg("-v").env("LD_PRELOAD", &counter).exits(0);
        assert!(ran.stdout.ends_with(&expected));
        [ran.stderr.parse::<usize>().unwrap(), ran.stdout.matches("  bias ").count()]
    };
    for (single, double) in work_with_2000_more().into_iter().zip(work_with_2000_more()) {
        assert!(0 < single && double <= single * 21 / 10, "{single} became {double}");
    }
}
