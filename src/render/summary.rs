//! The result of a command that calls into jobs, as text.

use std::path::Path;

use attach_lib::text::{quoted, shown};

use super::{Table, size};
use crate::console;
use crate::results::{FileRow, Outcome, Results, Row};

/// How to open each kind of file that a capture can hold, best first. `{}` stands for its path.
const VIEWERS: [(&str, &str); 6] = [
    ("pftrace", "open {} at https://ui.perfetto.dev"),
    ("proto", "open {} at https://ui.perfetto.dev"),
    ("db", "run `rocpd convert -f pftrace -i {}` and open the result at https://ui.perfetto.dev"),
    ("att", "open the ui_output directories beside {} in ROCprof Compute Viewer"),
    ("csv", "read it with `column -s, -t {} | less -S`"),
    ("json", "read it with `jq . {}`"),
];

/// Prints the files with their sizes, a row for each of several processes, and how to open the results.
pub fn summary(report: &Results) {
    let here = std::env::current_dir().unwrap_or_default();
    let short = |path: &str| match Path::new(path).strip_prefix(&here) {
        Ok(below) if here != Path::new("/") => below.to_owned(),
        _ => Path::new(path).to_owned(),
    };
    let files: Vec<_> = report.processes.iter().flat_map(files_of).collect();

    let mut text: String = report.processes.iter().map(plan).collect();
    text.extend(files.iter().map(|file| format!("{:>9}  {}\n", size(file.bytes), shown(short(&file.path)))));
    if report.processes.len() > 1 {
        text += if text.is_empty() { "" } else { "\n" };
        text += &table(&report.processes);
    }
    console::print(&text);

    let example = |(extension, how): &(&str, &str)| {
        let file = files
            .iter()
            .find(|file| Path::new(&file.path).extension().is_some_and(|own| own == *extension))?;
        Some(how.replace("{}", &quoted(short(&file.path))))
    };
    if let Some(how) = VIEWERS.iter().find_map(example) {
        console::status(&format!("To see a result, {how}"));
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
    format!(
        "pid {} on {}\n  thread: {thread}\n  tool: {}\n  variables:\n{variables}",
        row.who.pid,
        shown(&row.who.host),
        shown(&plan.tool)
    )
}

fn table(rows: &[Row]) -> String {
    let several_hosts = rows.iter().any(|row| row.who.host != rows[0].who.host);
    let when = |shown: bool, text: String| if shown { text } else { String::new() };
    let cells = |row: &Row| {
        let (who, count) = (&row.who, files_of(row).count());
        let has_ended = count > 0 || row.outcome == Outcome::Done;
        [
            when(several_hosts, shown(&who.host)),
            who.pid.to_string(),
            when(who.inner_pid != who.pid, who.inner_pid.to_string()),
            who.container.as_ref().map(shown).unwrap_or_default(),
            who.rank.map(|rank| rank.to_string()).unwrap_or_default(),
            format!("{:?}", row.outcome).to_lowercase(),
            when(has_ended, count.to_string()),
            when(has_ended, size(files_of(row).map(|file| file.bytes).fold(0, u64::saturating_add))),
        ]
    };
    Table {
        titles: ["HOST", "PID", "INSIDE", "CONTAINER", "RANK", "RESULT", "FILES", "SIZE"],
        rows: rows.iter().map(cells).collect(),
    }
    .render(None)
}
