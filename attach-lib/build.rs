//! Compiles `listen/`, the library that `rocattach run` preloads, so that the command can carry it.

use std::env::var_os;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=listen");
    let variable = |name| var_os(name).expect("Cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["listen/lib.rs", "--edition=2024", "--crate-type=cdylib", "--target"])
        .arg(variable("TARGET"));
    rustc.args([
        "-Cpanic=abort",
        "-Copt-level=s",
        "-Clto",
        "-Cstrip=symbols",
        "-Ctarget-feature=-crt-static",
    ]);
    // It names no library, and finds the C library's functions only when it first calls them.
    rustc.args(["-Crelro-level=partial", "-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-z,lazy"]);
    rustc.args(var_os("RUSTC_LINKER").map(|linker| format!("-Clinker={}", linker.display())));
    let status = rustc.arg("-o").arg(Path::new(&variable("OUT_DIR")).join("listen.so")).status();
    assert!(status.is_ok_and(|status| status.success()), "listen/ does not compile");
}
