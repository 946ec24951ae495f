//! The result of a command that calls into jobs, as text.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use attach_lib::text::{clipped, quoted, shown};

use super::{Table, size};
use crate::progress;
use crate::results::{FileRow, Outcome, Results, Row};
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
pub(super) fn files(results: &Results) -> String {
    let files = results.processes.iter().flat_map(files_of);
    files.map(|file| format!("{:>9}  {}\n", size(file.bytes), shown(short(file.path.as_ref())))).collect()
}

/// Counts what the traces that have arrived from pods hold, and warns of secrets in them.
///
/// `alone` says that no other window has results beside these.
pub fn read_arrivals(results: &mut Results, alone: bool) {
    let captures = results.processes.iter().flat_map(|row| &row.captures);
    let directories: Vec<_> = captures.filter_map(|it| it.directory.as_ref().map(PathBuf::from)).collect();
    let paths = paths_of(&directories.iter().map(AsRef::as_ref).collect::<Vec<_>>(), alone);
    let mut all = progress::with_progress(super::reading, || report::contents(&directories)).into_iter();
    for row in &mut results.processes {
        let mut latest = None;
        for capture in row.captures.iter_mut().filter(|capture| capture.directory.is_some()) {
            let Some(contents) = all.next().flatten() else { continue };
            if !contents.secrets.is_empty() {
                row.warnings.push(report::secrets_warning(&contents.secrets, &paths));
            }
            (latest, capture.contents) = (capture.directory.clone(), Some(contents));
        }
        results.latest.extend(latest.map(PathBuf::from));
    }
}

/// Says how many kernels and calls the traces of each process hold.
pub fn counts(results: &Results, with_host: bool) {
    let mut text = String::new();
    for row in &results.processes {
        let host = if with_host { format!(" on {}", shown(&row.who.host)) } else { String::new() };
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

/// On a terminal, shows the start of the report on the latest window that was read here.
pub fn first_lines(results: &Results) {
    if !results.latest.is_empty()
        && let Some(width) = console::width(io::stderr())
        && let Some(lines) =
            progress::with_progress(super::reading, || report::first_lines(&results.latest, width))
    {
        console::aside(&format!("\n{lines}\n"));
    }
}

/// Says how to look at the results.
pub fn hint(results: &Results) {
    let captures = results.processes.iter().flat_map(|row| &row.captures);
    let read = captures.filter(|capture| capture.contents.is_some());
    let directories: Vec<&Path> = read.filter_map(|it| Some(it.directory.as_ref()?.as_ref())).collect();
    let is_alone = results.processes.iter().all(|row| row.totals.captures <= 1);
    if !directories.is_empty() {
        let paths = paths_of(&directories, is_alone);
        console::status(&format!("To see what is slow, run `rocattach report {paths}`"));
    }
    let example = |(extension, how): &(&str, &str)| {
        if *extension == "csv" && !directories.is_empty() {
            return None;
        }
        let mut paths = results.processes.iter().flat_map(files_of).map(|file| Path::new(&file.path));
        let path = paths.find(|path| path.extension().is_some_and(|own| own == *extension))?;
        Some(how.replace("{}", &quoted(short(path))))
    };
    if let Some(how) = VIEWERS.iter().find_map(example) {
        console::status(&format!("To see a result, {how}"));
    }
}

/// The words for a shell that name these captures and, unless they are `alone`, those beside them.
pub fn paths_of(captures: &[&Path], alone: bool) -> String {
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
        words.push(if output.as_os_str().is_empty() { "./*-pid*-capture*".into() } else { word(output) });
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

fn files_of(row: &Row) -> impl Iterator<Item = &FileRow> {
    row.captures.iter().flat_map(|capture| &capture.files)
}

fn plan(row: &Row) -> String {
    let Some(plan) = &row.plan else { return String::new() };
    let thread = plan.thread.map_or("none now".into(), |tid| {
        format!("{tid} ({})", shown(plan.thread_name.as_deref().unwrap_or("")))
    });
    let variables: String = plan
        .variables
        .iter()
        .map(|(name, value)| format!("    {}={}\n", shown(name), quoted(value)))
        .collect();
    let inherited = match plan.inherited.join(" ") {
        none if none.is_empty() => none,
        options => format!("  inherited: {}\n", shown(options)),
    };
    format!(
        "pid {} on {}\n  thread: {thread}\n  tool: {}\n{inherited}  variables:\n{variables}",
        row.who.pid,
        shown(&row.who.host),
        shown(&plan.tool)
    )
}

fn table(rows: &[Row]) -> String {
    let several_hosts = rows.iter().any(|row| row.who.host != rows[0].who.host);
    let when = |shown: bool, text: String| if shown { text } else { String::new() };
    let cells = |row: &Row| {
        let (who, count) = (&row.who, row.totals.files);
        let has_ended = count > 0 || row.outcome == Outcome::Done;
        [
            when(several_hosts, shown(&who.host)),
            who.pid.to_string(),
            when(who.inner_pid != who.pid, who.inner_pid.to_string()),
            who.container.as_ref().map(shown).unwrap_or_default(),
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            format!("{:?}", row.outcome).to_lowercase(),
            when(has_ended, count.to_string()),
            when(has_ended, size(row.totals.bytes)),
            shown(clipped(&who.title, LONGEST_TITLE)),
        ]
    };
    Table {
        titles: ["HOST", "PID", "INSIDE", "CONTAINER", "RANK", "RESULT", "FILES", "SIZE", "TITLE"],
        rows: rows.iter().map(cells).collect(),
    }
    .render(None)
}
