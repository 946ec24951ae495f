//! Many machines, on this one: the scripts in `bin` stand in for Slurm's commands and for `kubectl`.

pub mod pod;
pub mod slurm;

use crate::support::Run;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command/stand_ins/bin");

fn with_scripts(run: Run) -> Run {
    run.env("PATH", format!("{SCRIPTS}:{}", std::env::var("PATH").unwrap()))
}
