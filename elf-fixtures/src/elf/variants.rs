//! One small library, in the shapes that real tools give it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::edits::zero_section_headers;
use super::written::{HashTables, Written};
use crate::cc::{Cc, Libc, c_file};
use crate::files::{self, OrPanic};

/// A library that exports [`ATTACH`](super::ATTACH), [`DETACH`](super::DETACH) and the variable
/// `fixture_data`, and refers to `fixture_undefined`. Any number of them load side by side.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    /// Its file is `librocprofiler-register.so.NAME`.
    pub name: &'static str,
    /// What its attach returns. No two variants have the same.
    pub number: i32,
    recipe: Recipe,
}

#[derive(Clone, Copy, Debug)]
enum Recipe {
    /// `cc` with these flags.
    Linked(&'static str),
    /// The same, and then without section headers.
    Sectionless(&'static str),
    /// The named linker, with these flags.
    LinkedBy(&'static str, &'static str),
    /// `cc`, and then each of these runs of patchelf.
    Patched(&'static [[&'static str; 2]]),
    Musl,
    /// The `object` crate.
    Object {
        hash_tables: HashTables,
        versions: bool,
        section_headers: bool,
    },
}

const GNU_HASH: &str = "-Wl,--hash-style=gnu";
const SYSV_HASH: &str = "-Wl,--hash-style=sysv";
const HUGE_PAGES: &str = "-Wl,-z,max-page-size=0x200000";
const SET_RPATH: [&str; 2] = ["--set-rpath", "$ORIGIN:$ORIGIN/../lib:$ORIGIN/../../_rocm_sdk_core/lib"];
const SET_SONAME: [&str; 2] = ["--set-soname", "librocprofiler-register-0123abcd.so.0"];
const ADD_NEEDED: [&str; 2] = ["--add-needed", "libm.so.6"];

const fn object(hash_tables: HashTables, versions: bool, section_headers: bool) -> Recipe {
    Recipe::Object { hash_tables, versions, section_headers }
}

/// The first six have the numbers that they have in AMD's tests.
const RECIPES: &[(&str, Recipe)] = &[
    ("normal", Recipe::Linked("")),
    ("gnu-hash", Recipe::Linked(GNU_HASH)),
    ("sysv-hash", Recipe::Linked(SYSV_HASH)),
    ("ambiguous-a", Recipe::Linked("")),
    ("ambiguous-b", Recipe::Linked("")),
    ("padded", Recipe::Linked("-DPADDED -fno-toplevel-reorder")),
    ("no-build-id", Recipe::Linked("-Wl,--build-id=none")),
    ("both-hashes", Recipe::Linked("-Wl,--hash-style=both")),
    ("huge-pages", Recipe::Linked(HUGE_PAGES)),
    ("norelro", Recipe::Linked("-Wl,-z,norelro")),
    ("noseparate-code", Recipe::Linked("-Wl,-z,noseparate-code")),
    ("noseparate-code-huge-pages", Recipe::Linked("-Wl,-z,noseparate-code,-z,max-page-size=0x200000")),
    ("high-base", Recipe::Linked("-Wl,-Ttext-segment=0x40000000")),
    ("stripped", Recipe::Linked("-s")),
    ("normal-sectionless", Recipe::Sectionless("")),
    ("gnu-hash-sectionless", Recipe::Sectionless(GNU_HASH)),
    ("sysv-hash-sectionless", Recipe::Sectionless(SYSV_HASH)),
    ("object-gnu-hash", object(HashTables::Gnu, false, true)),
    ("object-sysv-hash", object(HashTables::Sysv, false, true)),
    ("object-gnu-hash-versioned", object(HashTables::Gnu, true, true)),
    ("object-sysv-hash-versioned", object(HashTables::Sysv, true, true)),
    ("object-sectionless", object(HashTables::Both, true, false)),
    ("gold", Recipe::LinkedBy("ld.gold", "")),
    ("gold-sysv-hash", Recipe::LinkedBy("ld.gold", SYSV_HASH)),
    ("lld", Recipe::LinkedBy("ld.lld", "")),
    ("lld-padded", Recipe::LinkedBy("ld.lld", "-DPADDED -fno-toplevel-reorder")),
    ("lld-huge-pages", Recipe::LinkedBy("ld.lld", HUGE_PAGES)),
    ("lld-read-only-dynamic", Recipe::LinkedBy("ld.lld", "-Wl,-z,rodynamic")),
    ("mold", Recipe::LinkedBy("ld.mold", "")),
    ("mold-huge-pages", Recipe::LinkedBy("ld.mold", HUGE_PAGES)),
    ("patchelf-rpath", Recipe::Patched(&[SET_RPATH])),
    ("patchelf-needed", Recipe::Patched(&[ADD_NEEDED])),
    ("patchelf-thrice", Recipe::Patched(&[SET_RPATH, SET_SONAME, ADD_NEEDED])),
    ("musl", Recipe::Musl),
];

impl Variant {
    /// Every variant.
    pub fn all() -> impl Iterator<Item = Self> {
        RECIPES.iter().zip(1..).map(|(&(name, recipe), number)| Self { name, number, recipe })
    }

    /// Those that need nothing but `cc`.
    pub fn basic() -> impl Iterator<Item = Self> {
        Self::all().filter(|variant| variant.needs().is_none())
    }

    /// The one with this name.
    #[track_caller]
    pub fn named(name: &str) -> Self {
        Self::all().find(|variant| variant.name == name).expect("a known variant")
    }

    /// The program that it needs besides `cc`, if any.
    pub fn needs(&self) -> Option<&'static str> {
        match self.recipe {
            Recipe::Linked(_) | Recipe::Sectionless(_) | Recipe::Object { .. } => None,
            Recipe::LinkedBy(linker, _) => Some(linker),
            Recipe::Patched(_) => Some("patchelf"),
            Recipe::Musl => Some("musl-gcc"),
        }
    }

    /// The C library that it is meant for. musl's loader takes all of them.
    pub fn libc(&self) -> Libc {
        match self.recipe {
            Recipe::Musl => Libc::Musl,
            _ => Libc::Glibc,
        }
    }

    /// `librocprofiler-register.so.NAME`.
    pub fn file_name(&self) -> String {
        format!("librocprofiler-register.so.{}", self.name)
    }

    /// Writes a private copy into `dir`, and gives its path.
    pub fn build_into(&self, dir: impl AsRef<Path>) -> PathBuf {
        let path = dir.as_ref().join(self.file_name());
        files::write(&path, self.bytes(), 0o755);
        path
    }

    /// The file's contents.
    pub fn bytes(&self) -> Vec<u8> {
        match self.recipe {
            Recipe::Linked(flags) => self.link(flags),
            Recipe::Musl => self.link(""),
            Recipe::LinkedBy(linker, flags) => {
                self.link(&format!("-fuse-ld={} {flags}", linker.trim_start_matches("ld.")))
            }
            Recipe::Sectionless(flags) => {
                let mut bytes = self.link(flags);
                zero_section_headers(&mut bytes);
                bytes
            }
            Recipe::Patched(edits) => patch(self.link(""), edits),
            Recipe::Object { hash_tables, versions, section_headers } => {
                Written { number: self.number, hash_tables, versions, section_headers }.bytes()
            }
        }
    }

    fn link(&self, flags: &str) -> Vec<u8> {
        let library = Cc::library(&self.file_name(), c_file!("elf/register.c"))
            .libc(self.libc())
            .flags([&format!("-DNUMBER={}", self.number), "-Wl,--build-id"])
            .flags(flags.split_whitespace())
            .build();
        fs::read(&library).or_panic("read", &library)
    }
}

fn patch(bytes: Vec<u8>, edits: &[[&str; 2]]) -> Vec<u8> {
    let scratch = files::scratch_dir();
    let path = scratch.path().join("library");
    files::write(&path, bytes, 0o755);
    for edit in edits {
        files::run(Command::new("patchelf").args(edit).arg(&path));
    }
    fs::read(&path).or_panic("read", &path)
}
