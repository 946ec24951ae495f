//! How each stand-in library and job program is compiled.

use std::path::PathBuf;

use crate::cc::{Cc, Libc, c_file};
use crate::victim::Victim;

pub(crate) const REGISTER_SONAME: &str = "librocprofiler-register.so.0";
pub(crate) const REGISTER_FILE: &str = "librocprofiler-register.so.0.6.0";

/// The file of a job that holds its GPU runtime.
pub(crate) const RUNTIME_SOURCE: &str = "runtime.c";

/// These are libraries of their own before glibc 2.34.
const THREADS_AND_DLOPEN: [&str; 2] = ["-pthread", "-ldl"];

fn library(soname: &str, source: &str, libc: Libc) -> Cc {
    let library = Cc::library(soname, source).soname(soname).libc(libc);
    library.flags(THREADS_AND_DLOPEN)
}

pub(crate) fn register(libc: Libc) -> PathBuf {
    library(REGISTER_SONAME, c_file!("rocm/register.c"), libc).build()
}

pub(crate) fn attach(libc: Libc, helper_thread: bool) -> PathBuf {
    let source = c_file!("rocm/attach.c");
    library("librocprofiler-sdk-attach.so.1", source, libc)
        .flags(helper_thread.then_some("-DHELPER_THREAD"))
        .build()
}

pub(crate) fn sdk(libc: Libc) -> Cc {
    library("librocprofiler-sdk.so.1", c_file!("rocm/sdk.c"), libc)
}

pub(crate) fn tool(libc: Libc, is_early: bool) -> PathBuf {
    library("librocprofiler-sdk-tool.so.1", c_file!("rocm/callbacks.c"), libc)
        .file("tool.h", c_file!("rocm/tool.h"))
        .file("output.c", c_file!("rocm/output.c"))
        .file("settings.c", c_file!("rocm/settings.c"))
        .file("fatal.c", c_file!("rocm/fatal.c"))
        .file("counters.c", c_file!("rocm/counters.c"))
        .file("failure.c", c_file!("rocm/failure.c"))
        .file("results.c", c_file!("rocm/results.c"))
        .file("csv.c", c_file!("rocm/csv.c"))
        .file("database.c", c_file!("rocm/database.c"))
        .flags(is_early.then_some("-DEARLY"))
        .file("behaviour.c", c_file!("rocm/behaviour.c"))
        .link(sdk(libc).build())
        .flags(["-Wl,--enable-new-dtags,-rpath,$ORIGIN/.."])
        .build()
}

pub(crate) fn aborting_tool(libc: Libc) -> Cc {
    library("libaborting-tool.so", c_file!("rocm/aborting_tool.c"), libc)
}

pub(crate) fn torch(libc: Libc) -> PathBuf {
    library("libtorch_cpu.so", c_file!("rocm/torch.c"), libc).build()
}

/// A job whose RPATH is `search_path`. Unlike a RUNPATH, that also serves its libraries.
pub(crate) fn job(victim: Victim, libc: Libc, search_path: &str) -> Cc {
    Cc::program(victim.name(), c_file!("job/main.c"))
        .libc(libc)
        .file("job.h", c_file!("job/job.h"))
        .file("state.c", c_file!("job/state.c"))
        .file("worker.c", c_file!("job/worker.c"))
        .file("commands.c", c_file!("job/commands.c"))
        .file("children.c", c_file!("job/children.c"))
        .file("dispositions.c", c_file!("job/dispositions.c"))
        .file("variables.c", c_file!("job/variables.c"))
        .file("event_threads.c", c_file!("job/event_threads.c"))
        .file("hazards.c", c_file!("job/hazards.c"))
        .file(RUNTIME_SOURCE, c_file!("job/runtime.c"))
        .file("victim.c", victim.source())
        .link(register(libc))
        .flags(THREADS_AND_DLOPEN)
        .flags([format!("-Wl,--disable-new-dtags,-rpath,{search_path}")])
}

pub(crate) fn launcher(libc: Libc) -> PathBuf {
    Cc::program("launcher", c_file!("job/launcher.c")).libc(libc).build()
}
