//! The arguments of `rocattach resolve`.

use std::path::PathBuf;

use clap::Args;

use super::values::pid;

#[derive(Debug, Args)]
pub struct ResolveArgs {
    /// The process.
    #[arg(short, long, value_parser = pid)]
    pub pid: i32,
    /// A library's name, or the start of it up to a dot, or its path [default: librocprofiler-register.so]
    #[arg(long, alias = "register-library", value_name = "NAME")]
    pub library: Option<PathBuf>,
    /// Functions to look up [default: the attach and detach entry points]
    #[arg(value_name = "SYMBOL")]
    pub symbols: Vec<String>,
    /// Also show the segments, the mappings and every candidate for the load bias.
    #[arg(short, long)]
    pub verbose: bool,
    /// Print one JSON result on stdout.
    #[arg(long)]
    pub json: bool,
}
