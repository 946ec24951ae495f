//! Busy programs on real language runtimes, which load a stand-in GPU runtime as they would a framework.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use crate::cc::{Cc, build_once, c_file};
use crate::install::Install;
use crate::{files, standins};

/// Such a program. It answers `ping`, and `check` with `ok` once it has found all its data right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// Goroutines that compute, and others that sleep in system calls on their small stacks. Needs `go`.
    Go,
    /// Threads that take SIGSEGV all the time, as compiled code does for `null`. Needs `javac` and `java`.
    Java,
    /// Threads that compute and read variables. `title TEXT` forks a worker that retitles itself, and answers
    /// with what `ps` shows for it. Needs Debian's `python3-setproctitle`.
    Python,
}

impl Language {
    pub(crate) fn command(self, install: &Install) -> Vec<OsString> {
        let runtime = install.lib().join("libgpu.so");
        if !runtime.exists() {
            let library = Cc::library("libgpu.so", c_file!("languages/gpu.c"))
                .flags(["-pthread", "-Wl,-rpath,$ORIGIN"]);
            library.link(standins::register(install.options.libc)).build_into(install.lib());
        }
        let mut words: Vec<OsString> = match self {
            Self::Go => {
                vec![compiled("busy.go", c_file!("languages/busy.go"), "busy", &["go", "build"]).into()]
            }
            Self::Java => {
                let class = compiled("Busy.java", c_file!("languages/Busy.java"), "Busy.class", &["javac"]);
                vec![
                    "java".into(),
                    "-Xmx64m".into(),
                    "-cp".into(),
                    class.with_file_name("").into(),
                    "Busy".into(),
                ]
            }
            Self::Python => vec!["/usr/bin/python3".into(), "-c".into(), c_file!("languages/busy.py").into()],
        };
        words.push(runtime.into());
        words
    }
}

fn compiled(name: &str, source: &str, output: &str, compiler: &[&str]) -> PathBuf {
    build_once(source, output, |work| {
        files::write(&work.join(name), source, 0o644);
        files::run(
            Command::new(compiler[0])
                .args(&compiler[1..])
                .arg(name)
                .current_dir(work)
                .env("GOCACHE", work.join("cache")),
        );
    })
}
