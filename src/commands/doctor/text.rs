//! The doctor's report as text: quiet where all is well, and ending with the fixes.

use anstyle::Style;
use attach_lib::internal::doctor::CheckStatus::{Error, Fail, Pass, Skip, Warn};
use attach_lib::internal::doctor::{Check, CheckReport, CheckStatus, DoctorReport, Finding};

use crate::console::{self, BOLD, ERROR, GOOD, WARNING};

/// How many of several jobs' findings are spelled out for one check.
const MOST_SHOWN: usize = 4;

/// The groups and checks of parts that a capture does not need.
const EXTRAS: [&str; 5] = ["python", "tools", "install.kokkos", "install.avail", "counters.enumeration"];
/// The checks that pass only if an attach's own checks do.
const DECISIVE: [&str; 2] = ["target.thread", "target.output"];

/// How much of a report is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Only what warns or fails.
    Trouble,
    /// That, and a line for what passed or was skipped in each group.
    Groups,
    /// The same, but what a capture does not need takes one line in all.
    Needed,
    /// Every check.
    All,
}

/// Text that is broken between words.
struct Page {
    text: String,
    width: usize,
}

impl Page {
    fn new() -> Self {
        Self { text: String::new(), width: console::width(std::io::stdout()).unwrap_or(80).clamp(40, 100) }
    }

    /// Adds `text` after `label`. Further lines start where the text did.
    fn put(&mut self, label: &str, style: Style, text: &str) {
        let indent = label.chars().count();
        let lines = console::paragraph("", Style::new(), text, Some(self.width.saturating_sub(indent)));
        let lines = lines.trim_end().replace('\n', &format!("\n{:indent$}", ""));
        self.text += &format!("{style}{label}{style:#}{lines}\n");
    }

    /// Adds a line that starts with a status.
    fn status(&mut self, status: CheckStatus, text: &str) {
        let (label, style) = match status {
            Pass => ("pass  ", GOOD),
            Warn => ("warn  ", WARNING),
            Fail => ("FAIL  ", ERROR),
            Skip => ("skip  ", Style::new()),
            _ => ("ERROR ", ERROR),
        };
        self.put(label, style, text);
    }

    fn below(&mut self, text: &str) {
        self.put("        ", Style::new(), text);
    }

    fn finding(&mut self, id: &str, finding: &Finding) {
        self.status(finding.status, &format!("{id}: {}", finding.message));
        for (n, diagnosis) in finding.diagnoses.iter().enumerate() {
            self.below(&format!("Seen: {}", diagnosis.observation));
            let cause = &diagnosis.cause;
            if finding.diagnoses.get(n + 1).is_some_and(|next| next.cause == *cause) {
                continue;
            }
            self.below(&if diagnosis.is_likely() {
                format!("Likely cause: {cause}.")
            } else if diagnosis.decided_by == id {
                format!("Possible cause: {cause}.")
            } else {
                format!("Possible cause: {cause}; {} would decide.", diagnosis.decided_by)
            });
        }
        for line in &finding.details {
            self.below(line);
        }
    }

    /// A check's finding, and with several jobs which of them it holds for.
    fn entry(&mut self, entry: &CheckReport) {
        self.finding(entry.check.id, &entry.finding);
        if !is_trouble(&entry.finding) {
            return;
        }
        let troubled = entry.processes().filter(|(_, finding)| is_trouble(finding));
        let pids: Vec<_> = troubled.filter_map(|(pid, _)| pid).collect();
        if !pids.is_empty() {
            self.below(&format!(
                "Of {} processes, this concerns {}.",
                entry.processes().len(),
                pid_list(&pids)
            ));
        }
        for other in entry.distinct().into_iter().take(MOST_SHOWN).skip(1) {
            self.below(&format!("Also, {}.", other.message));
        }
    }

    /// One line for what passed in a group, and one for each reason to skip.
    fn group_summary(&mut self, group: &[&CheckReport]) {
        let name = group[0].check.group();
        let with = |status| group.iter().filter(move |entry| entry.finding.status == status);
        let share = |count: usize| match (count, group.len()) {
            (1, 1) => "1 check".into(),
            (count, all) if count == all => format!("all {all} checks"),
            (count, all) => format!("{count} of {all} checks"),
        };
        if let passed @ 1.. = with(Pass).count() {
            self.status(Pass, &format!("{name}: {}", share(passed)));
        }
        // A check that needs a skipped one of its own group is skipped for that one's reason.
        let reason = |entry: &&CheckReport| {
            let first = with(Skip).find(|other| Some(other.check.id) == entry.finding.blocked_by);
            first.unwrap_or(entry).finding.message.clone()
        };
        let reasons: Vec<_> = with(Skip).map(reason).collect();
        for (_, reason) in reasons.iter().enumerate().filter(|(n, reason)| !reasons[..*n].contains(reason)) {
            let count = reasons.iter().filter(|other| *other == reason).count();
            self.status(Skip, &format!("{name}: {} ({reason})", share(count)));
        }
    }

    /// Each fix once, failures first. A command has a line of its own and is never broken.
    fn fixes(&mut self, checks: &[&CheckReport]) {
        let mut found = Vec::new();
        for entry in checks {
            found.extend(entry.distinct().into_iter().take(MOST_SHOWN).map(|one| (entry.check.id, one)));
        }
        found.retain(|(_, finding)| is_trouble(finding) && finding.fix.is_some());
        found.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.status));
        if !found.is_empty() {
            self.text += &format!("\n{BOLD}Fixes{BOLD:#}\n");
        }
        while let Some(&(_, first)) = found.first() {
            let same;
            (same, found) = found.into_iter().partition::<Vec<_>, _>(|(_, other)| {
                (&other.fix, &other.commands) == (&first.fix, &first.commands)
            });
            let mut ids: Vec<_> = same.iter().map(|(id, _)| *id).collect();
            ids.dedup();
            let fix = first.fix.as_deref().unwrap_or_default();
            self.put("", Style::new(), &format!("{}: {fix}", ids.join(", ")));
            self.text.extend(first.commands.iter().map(|command| format!("    {BOLD}{command}{BOLD:#}\n")));
        }
    }
}

fn is_trouble(finding: &Finding) -> bool {
    finding.status > Pass
}

fn pid_list(pids: &[i32]) -> String {
    format!("pid{} {}", if pids.len() == 1 { "" } else { "s" }, attach_lib::internal::text::some_of(pids, 16))
}

/// Whether the jobs can be attached to, if the checks that were run can tell.
fn verdict(report: &DoctorReport) -> Option<(Style, String)> {
    let (checks, pids) = (&report.checks, pid_list(&report.pids));
    let is_passed = |id: &&str| {
        checks.iter().any(|entry| entry.check.id == *id && matches!(entry.finding.status, Pass | Warn))
    };
    if DECISIVE.iter().all(is_passed) {
        return Some((GOOD, format!("{pids} can be attached to.")));
    }
    let is_cause = |entry: &&CheckReport| {
        let blocks = |other: &CheckReport| {
            other.check.group() == "target" && other.finding.blocked_by == Some(entry.check.id)
        };
        entry.finding.status == Fail && (DECISIVE.contains(&entry.check.id) || checks.iter().any(blocks))
    };
    let cause = checks.iter().find(is_cause)?;
    let failed = cause.processes().filter(|(_, finding)| finding.status == Fail).filter_map(|(pid, _)| pid);
    let failed = Vec::from_iter(failed);
    let who = if !failed.is_empty() {
        pid_list(&failed)
    } else if report.pids.is_empty() {
        "the job".into()
    } else {
        pids
    };
    Some((ERROR, format!("{who} cannot be attached to: {}.", cause.finding.message)))
}

/// How many checks ended each way, as in `1 warned, 7 passed`.
fn counts<'a>(checks: impl Iterator<Item = &'a CheckReport> + Clone) -> String {
    let words = [(Fail, "failed"), (Error, "broke"), (Warn, "warned"), (Pass, "passed"), (Skip, "skipped")];
    let mut counts = Vec::new();
    for (status, word) in words {
        if let count @ 1.. = checks.clone().filter(|entry| entry.finding.status == status).count() {
            counts.push(format!("{count} {word}"));
        }
    }
    counts.join(", ")
}

/// The report of a run.
pub fn report(report: &DoctorReport, detail: Detail) -> String {
    let mut page = Page::new();
    if detail != Detail::Trouble {
        if let Some((style, verdict)) = verdict(report) {
            page.put("Job   ", style, &verdict);
        } else if !report.pids.is_empty() {
            page.put("Job   ", BOLD, &pid_list(&report.pids));
        }
        if let Some(rocm) = report.rocm() {
            page.put("ROCm  ", BOLD, &rocm);
        }
    }
    let (extras, checks): (Vec<_>, Vec<_>) = report.checks.iter().partition(|entry| {
        let is_extra = EXTRAS.contains(&entry.check.id) || EXTRAS.contains(&entry.check.group());
        detail == Detail::Needed && is_extra && entry.finding.status <= Warn
    });
    for (n, group) in checks.chunk_by(|a, b| a.check.group() == b.check.group()).enumerate() {
        if !page.text.is_empty() && (n == 0 || detail == Detail::All) {
            page.text.push('\n');
        }
        for entry in group {
            if detail == Detail::All || is_trouble(&entry.finding) {
                page.entry(entry);
            }
        }
        if matches!(detail, Detail::Groups | Detail::Needed) {
            page.group_summary(group);
        }
    }
    if !extras.is_empty() {
        let counts = counts(extras.into_iter());
        page.put("-v    ", Style::new(), &format!("parts that a capture does not need: {counts}"));
    }
    if detail != Detail::Trouble {
        page.text += &format!("\n{}.\n", counts(report.checks.iter()));
    }
    page.fixes(&checks);
    page.text
}

/// The checks, one a line, and if `verbose` what each needs.
pub fn list(checks: &[Check], verbose: bool) -> String {
    let widest = checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
    let mut page = Page::new();
    for check in checks {
        page.put(&format!("{:widest$}  {:7}  ", check.id, check.probe()), Style::new(), check.title);
        if verbose && !check.prerequisites.is_empty() {
            page.put("    ", Style::new(), &format!("needs {}", check.prerequisites.join(", ")));
        }
    }
    page.text
}
