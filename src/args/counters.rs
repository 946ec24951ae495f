//! The arguments of `rocattach counters`.

use clap::Args;

use super::values::pid;

#[derive(Debug, Args)]
pub struct CountersArgs {
    /// The job whose ROCm and GPUs are meant [default: this machine's]
    #[arg(short, long, value_parser = pid)]
    pub pid: Option<i32>,
    /// A part of the name, or the whole name with * and ?, in any letter case.
    pub pattern: Option<String>,
    /// Print one JSON result on stdout.
    #[arg(long)]
    pub json: bool,
}
