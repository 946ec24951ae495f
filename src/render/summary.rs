//! The result of a command that calls into jobs, as text.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use attach_lib::CapturedFile;
use attach_lib::internal::CaptureDir;
use attach_lib::internal::text::{clipped, for_terminal, quoted, size};

use super::phrases::reading;
use super::table::Table;
use crate::progress;
use crate::results::{Outcome, Results, Row};
use crate::{console, report};

/// How to open the files that `rocattach report` does not read, best first. `{}` stands for a path.
const VIEWERS: [(&str, &str); 5] = [
    ("pftrace", "open {} at https://ui.perfetto.dev"),
    ("proto", "open {} at https://ui.perfetto.dev"),
    ("att", "open the ui_output directories beside {} in ROCprof Compute Viewer"),
    ("csv", "read it with `column -s, -t {} | less -S`"),
    ("json", "read it with `jq . {}`"),
];
const LONGEST_TITLE: usize = 32;

/// Prints a row for each of several processes, after the files unless those `are_listed` already.
pub fn summary(results: &Results, are_listed: bool) {
    let mut text: String = results.processes.iter().map(plan).collect();
    if !are_listed {
        text += &files(results);
    }
    if results.processes.len() > 1 {
        let has_files = results.processes.iter().any(|row| row.totals.files > 0);
        text += if text.is_empty() && !has_files { "" } else { "\n" };
        text += &table(&results.processes);
    }
    console::print(&text);
}

/// A line for each file, with its size.
pub fn files(results: &Results) -> String {
    let files = results.processes.iter().flat_map(files_of);
    files.map(|file| format!("{:>9}  {}\n", size(file.bytes), for_terminal(short(&file.path)))).collect()
}

/// The directories of the captures whose traces have been counted.
pub fn with_traces(results: &Results) -> Vec<PathBuf> {
    let captures = results.processes.iter().flat_map(|row| &row.captures);
    captures.filter(|it| it.contents.is_some()).map(|it| it.capture.directory.clone()).collect()
}

/// Says how many kernels and calls the traces of each process hold.
pub fn counts(results: &Results, with_host: bool) {
    let mut text = String::new();
    for row in &results.processes {
        let host = if with_host { format!(" on {}", for_terminal(&row.who.host)) } else { String::new() };
        let name = match row.who.rank {
            Some(rank) => format!("rank {rank} (pid {}{host})", row.who.pid),
            None => format!("pid {}{host}", row.who.pid),
        };
        for contents in row.captures.iter().filter_map(|capture| capture.contents.as_ref()) {
            text += &format!("{name}: {contents}\n");
        }
    }
    console::aside(&text);
}

/// On a terminal, shows the start of the report on the captures of one window.
pub fn first_lines(latest: &[PathBuf]) {
    if !latest.is_empty()
        && let Some(width) = console::width(io::stderr())
        && let Some(lines) = progress::with_progress(reading, || report::first_lines(latest, width))
    {
        console::aside(&format!("\n{lines}\n"));
    }
}

/// Says how to look at the results.
pub fn hint(results: &Results) {
    let directories = with_traces(results);
    let is_alone = results.processes.iter().all(|row| row.totals.captures <= 1);
    if !directories.is_empty() {
        let paths = paths_of(&directories, is_alone);
        console::status(&format!("To see what is slow, run `rocattach report {paths}`"));
    }
    let example = |(extension, how): &(&str, &str)| {
        if *extension == "csv" && !directories.is_empty() {
            return None;
        }
        let mut paths = results.processes.iter().flat_map(files_of).map(|file| &file.path);
        let path = paths.find(|path| path.extension().is_some_and(|own| own == *extension))?;
        Some(how.replace("{}", &quoted(short(path))))
    };
    if let Some(how) = VIEWERS.iter().find_map(example) {
        console::status(&format!("To see a result, {how}"));
    }
}

/// The words for a shell that name these captures and, unless they are `alone`, those beside them.
pub fn paths_of(captures: &[PathBuf], alone: bool) -> String {
    let word = |path: PathBuf| {
        quoted(if path.as_os_str().as_encoded_bytes().starts_with(b"-") {
            Path::new(".").join(path)
        } else {
            path
        })
    };
    if let ([only], true) = (captures, alone) {
        return word(short(only));
    }
    let outputs: BTreeSet<_> = captures.iter().filter_map(|capture| capture.parent()).collect();
    let mut words = Vec::new();
    for output in outputs.into_iter().map(short) {
        // The current directory may hold much else, other people's traces included.
        words.push(if output.as_os_str().is_empty() { CaptureDir::PATTERN.into() } else { word(output) });
    }
    words.join(" ")
}

/// A path from the current directory, if it is below that.
fn short(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    match path.strip_prefix(&here) {
        Ok(below) if here != Path::new("/") => below.to_owned(),
        _ => path.to_owned(),
    }
}

fn files_of(row: &Row) -> impl Iterator<Item = &CapturedFile> {
    row.captures.iter().flat_map(|it| &it.capture.files)
}

fn plan(row: &Row) -> String {
    let Some(plan) = &row.plan else { return String::new() };
    let thread = plan.thread.map_or("none now".into(), |tid| {
        format!("{tid} ({})", for_terminal(plan.thread_name.as_deref().unwrap_or("")))
    });
    let variables: String = plan
        .variables
        .iter()
        .map(|(name, value)| format!("    {}={}\n", for_terminal(name), quoted(value)))
        .collect();
    let inherited = match plan.inherited.join(" ") {
        none if none.is_empty() => none,
        options => format!("  inherited: {}\n", for_terminal(options)),
    };
    format!(
        "pid {} on {}\n  thread: {thread}\n  tool: {}\n{inherited}  variables:\n{variables}",
        row.who.pid,
        for_terminal(&row.who.host),
        for_terminal(&plan.tool)
    )
}

fn table(rows: &[Row]) -> String {
    let several_hosts = rows.iter().any(|row| row.who.host != rows[0].who.host);
    let when = |shown: bool, text: String| if shown { text } else { String::new() };
    let cells = |row: &Row| {
        let (who, count) = (&row.who, row.totals.files);
        let has_ended = count > 0 || row.outcome == Outcome::Done;
        [
            when(several_hosts, for_terminal(&who.host)),
            who.pid.to_string(),
            when(who.inner_pid != who.pid, who.inner_pid.to_string()),
            who.container.as_ref().map(for_terminal).unwrap_or_default(),
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            format!("{:?}", row.outcome).to_lowercase(),
            when(has_ended, count.to_string()),
            when(has_ended, size(row.totals.bytes)),
            for_terminal(clipped(&who.title, LONGEST_TITLE)),
        ]
    };
    Table {
        titles: ["HOST", "PID", "INSIDE", "CONTAINER", "RANK", "RESULT", "FILES", "SIZE", "TITLE"],
        rows: rows.iter().map(cells).collect(),
    }
    .render(None)
}
