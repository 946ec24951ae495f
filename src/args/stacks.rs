//! The arguments of `rocattach stacks`.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::select::{NodeArgs, SelectArgs};
use super::values::count;

const EXIT_CODES: &str = "\
Exit codes:
  0  every selected process was read
  2  wrong usage
  3  none was
  5  only some were";

const MOST_SAMPLES: u32 = 1000;

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[command(args_override_self = true, after_long_help = EXIT_CODES)]
pub struct StacksArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub nodes: NodeArgs,
    /// How many samples to take over one second, to tell a stuck thread from a busy one.
    #[arg(long, value_name = "N", value_parser = samples, default_value = "3", help_heading = None)]
    pub samples: u32,
    /// Show every frame of every thread.
    #[arg(short, long, help_heading = None)]
    pub verbose: bool,
    /// Print one JSON result on stdout.
    #[arg(long, help_heading = None)]
    pub json: bool,
}

fn samples(text: &str) -> Result<u32, String> {
    Some(count(text)?).filter(|count| *count <= MOST_SAMPLES).ok_or(format!("the most is {MOST_SAMPLES}"))
}
