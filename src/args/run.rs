//! The arguments of `rocattach run`.

use std::ffi::OsString;

use clap::{Args, ValueHint};

const ABOUT: &str = "\
Start a job so that it can be attached to.

Sets ROCP_TOOL_ATTACH=1, preloads the ROCm register library that the command would load anyway, which \
PyTorch needs, and becomes the command. Whatever would stand in the way of an attach is warned of first.";

const EXIT_CODES: &str = "\
Exit codes are the command's own, or:
  2    wrong usage
  126  the command cannot be run
  127  the command was not found";

#[derive(Debug, Args)]
#[command(long_about = ABOUT, after_long_help = EXIT_CODES)]
#[command(override_usage = "rocattach run [--print] -- COMMAND [ARGUMENT]...")]
pub struct RunArgs {
    /// Print the variables, and start nothing.
    #[arg(long)]
    pub print: bool,
    /// The program and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}
