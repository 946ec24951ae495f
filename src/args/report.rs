//! The arguments of `rocattach report`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::values::seconds;
use crate::report::WindowChoice;

const EXIT_CODES: &str = "\
Exit codes:
  0  every trace was read
  1  a trace is unreadable, cut short or unfinished, or there is none
  2  wrong usage";

#[derive(Debug, Args)]
#[command(args_override_self = true, after_long_help = EXIT_CODES)]
pub struct ReportArgs {
    /// Files in rocpd, CSV or JSON, captures, or whole output directories.
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Which capture of each process to report on: a number, `newest` or `all`.
    #[arg(long, value_name = "N", value_parser = windows, default_value = "newest")]
    pub window: WindowChoice,
    /// Leave out what came before this time since the window's start, as in 2.5s.
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub from: Option<Duration>,
    /// Leave out what came after this time since the window's start.
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub to: Option<Duration>,
    /// Say what has changed since this earlier file, capture or directory. It may be repeated.
    #[arg(long, value_name = "PATH")]
    pub baseline: Vec<PathBuf>,
    /// Which window of the baseline to compare with. Without --baseline it is one of PATH's.
    #[arg(long, value_name = "N", value_parser = one_window)]
    pub baseline_window: Option<WindowChoice>,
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
    #[arg(long, conflicts_with_all = ["window", "top", "timeline", "from", "to", "baseline", "baseline_window"])]
    pub scrub: bool,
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

fn one_window(text: &str) -> Result<WindowChoice, &'static str> {
    windows(text)
        .ok()
        .filter(|it| *it != WindowChoice::All)
        .ok_or("it takes the number that ends a capture's name, or `newest`")
}

/// A time in a window, also as the report prints it.
fn moment(text: &str) -> Result<Duration, &'static str> {
    let text = text.replace(['µ', 'μ'], "u").replace(char::is_whitespace, "");
    seconds(&text).map_err(|_| "write the time since the window's start, as in 2.5s, 800ms or 1m30s")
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
