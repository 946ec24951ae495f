//! Stand-ins for the parts of ROCm that are installed separately.

use std::path::{Path, PathBuf};

use crate::cc::{Cc, c_file};

/// Puts ROCm Systems Profiler's tool library in `dir`, and gives its path.
pub fn add_systems_profiler(dir: impl AsRef<Path>) -> PathBuf {
    Cc::library("librocprof-sys-dl.so", c_file!("rocm/systems_tool.c"))
        .file("tool.h", c_file!("rocm/tool.h"))
        .file("output.c", c_file!("rocm/output.c"))
        .build_into(dir)
}

/// Puts a trace decoder that loads, and does nothing, in `dir`, and gives its path.
pub fn add_trace_decoder(dir: impl AsRef<Path>) -> PathBuf {
    Cc::library("librocprof-trace-decoder.so", "void rocprof_trace_decoder_parse_data(void) {}")
        .build_into(dir)
}

/// Puts the part of the HSA runtime that loads kernels in `dir`. A job opens it at its first `load-kernel`.
pub fn add_kernel_loader(dir: impl AsRef<Path>) -> PathBuf {
    Cc::library("libhsa-runtime64.so.1", c_file!("rocm/hsa.c")).build_into(dir)
}
