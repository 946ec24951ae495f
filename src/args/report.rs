//! The arguments of `rocattach report`.

use std::path::PathBuf;

use clap::Args;

use crate::report::{Task, WindowChoice};

const EXIT_CODES: &str = "\
Exit codes:
  0  every trace was read
  1  a trace is unreadable, cut short or unfinished, or there is none
  2  wrong usage";

#[derive(Debug, Args)]
#[command(args_override_self = true, after_long_help = EXIT_CODES)]
pub struct ReportArgs {
    /// Files in rocpd or CSV, captures, or whole output directories.
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Which capture of each process to report on: a number, `newest` or `all`.
    #[arg(long, value_name = "N", value_parser = windows, default_value = "newest")]
    pub window: WindowChoice,
    /// How many rows each table has: a number or `all` [default: what fits one screen]
    #[arg(long, value_name = "N", value_parser = rows)]
    pub top: Option<usize>,
    /// Print all figures as JSON.
    #[arg(long)]
    pub json: bool,
    /// Also write one Perfetto trace of all ranks, as in job.pftrace.
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    /// Remove the job's environment and arguments from files that came from elsewhere, and report nothing.
    #[arg(long, conflicts_with_all = ["window", "top", "timeline"])]
    pub scrub: bool,
    /// Be the process that parses the file on standard input.
    #[arg(long, hide = true, exclusive = true)]
    pub child: Option<Task>,
}

fn windows(text: &str) -> Result<WindowChoice, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "all" => Ok(WindowChoice::All),
        "newest" | "latest" | "last" => Ok(WindowChoice::Newest),
        other => match other.trim_start_matches("capture").parse() {
            Ok(number) => Ok(WindowChoice::Number(number)),
            Err(_) => Err("a window is the number that ends a capture's name, `newest` or `all`"),
        },
    }
}

fn rows(text: &str) -> Result<usize, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(usize::MAX);
    }
    match text.trim().parse() {
        Ok(0) | Err(_) => Err("it takes a number above 0, or `all`"),
        Ok(count) => Ok(count),
    }
}
