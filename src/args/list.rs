//! The arguments of `rocattach list`.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::select::SelectArgs;

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
#[command(args_override_self = true, mut_group("selector", |group| group.required(false)))]
pub struct ListArgs {
    #[command(flatten)]
    pub select: SelectArgs,
    /// Print one JSON result on stdout.
    #[arg(long, help_heading = None)]
    pub json: bool,
}
