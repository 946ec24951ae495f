//! The arguments of `rocattach run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueHint};

const ABOUT: &str = "\
Start a job so that it can be attached to.

Sets ROCP_TOOL_ATTACH=1, preloads a small library without which PyTorch and vLLM do not listen for an \
attach, and becomes the command. Whatever the command starts inherits both.";

const EXIT_CODES: &str = "\
Exit codes are the command's own, or:
  2    wrong usage
  126  the command cannot be run
  127  the command was not found";

#[derive(Debug, Args)]
#[command(long_about = ABOUT, after_long_help = EXIT_CODES)]
#[command(override_usage = "rocattach run -- COMMAND [ARGUMENT]...\n       rocattach run --print")]
pub struct RunArgs {
    /// Write the library, print the variables, and start nothing.
    #[arg(long)]
    pub print: bool,
    /// Keep the library in this directory [default: ~/.local/share/rocattach]
    #[arg(long, value_name = "DIR")]
    pub library_dir: Option<PathBuf>,
    /// The program and its arguments.
    #[arg(required_unless_present = "print", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}
