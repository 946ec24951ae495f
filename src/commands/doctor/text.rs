//! The doctor's report as text: quiet where all is well, and ending with the fixes.

use anstyle::Style;
use attach_lib::doctor::{Check, Confidence, Finding, Outcome, Report, Status};
use attach_lib::text::shown;

use crate::console::{self, BOLD, ERROR, GOOD, WARNING};

/// How many of several jobs' findings are spelled out for one check.
const MOST_SHOWN: usize = 4;

/// How much of a report is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Only what warns or fails.
    Trouble,
    /// That, and a line for what passed or was skipped in each group.
    Groups,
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
    fn status(&mut self, status: Status, text: &str) {
        let (label, style) = match status {
            Status::Pass => ("pass  ", GOOD),
            Status::Warn => ("warn  ", WARNING),
            Status::Fail => ("FAIL  ", ERROR),
            Status::Skip => ("skip  ", Style::new()),
            Status::Error => ("ERROR ", ERROR),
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
            match diagnosis.confidence {
                _ if finding.diagnoses.get(n + 1).is_some_and(|next| next.cause == *cause) => {}
                Confidence::Likely => self.below(&format!("Likely cause: {cause}.")),
                Confidence::Possible if diagnosis.decided_by == id => {
                    self.below(&format!("Possible cause: {cause}."))
                }
                Confidence::Possible => {
                    self.below(&format!("Possible cause: {cause}; {} would decide.", diagnosis.decided_by))
                }
            }
        }
        finding.details.iter().for_each(|line| self.below(line));
    }

    /// A check's finding, and with several jobs which of them it holds for.
    fn outcome(&mut self, outcome: &Outcome) {
        self.finding(outcome.check.id, &outcome.finding);
        if !is_trouble(&outcome.finding) {
            return;
        }
        let troubled = || outcome.processes.iter().filter(|each| is_trouble(&each.finding));
        let pids: Vec<_> = troubled().filter_map(|each| each.pid).collect();
        if !pids.is_empty() {
            self.below(&format!(
                "Of {} processes, this concerns {}.",
                outcome.processes.len(),
                pid_list(&pids)
            ));
        }
        for other in distinct(outcome).into_iter().skip(1) {
            self.below(&format!("Also, {}.", other.message));
        }
    }

    /// One line for what passed in a group, and one for each reason to skip.
    fn digest(&mut self, group: &[Outcome]) {
        let name = group[0].group;
        let with = |status| group.iter().filter(move |outcome| outcome.finding.status == status);
        let share = |count: usize| match count {
            1 if group.len() == 1 => "1 check".into(),
            _ if count == group.len() => format!("all {count} checks"),
            _ => format!("{count} of {} checks", group.len()),
        };
        if let passed @ 1.. = with(Status::Pass).count() {
            self.status(Status::Pass, &format!("{name}: {}", share(passed)));
        }
        // A check that needs a skipped one of its own group is skipped for that one's reason.
        let reason = |outcome: &Outcome| {
            let first = with(Status::Skip).find(|other| Some(other.check.id) == outcome.finding.blocked_by);
            first.unwrap_or(outcome).finding.message.clone()
        };
        let reasons: Vec<_> = with(Status::Skip).map(reason).collect();
        for (_, reason) in reasons.iter().enumerate().filter(|(n, reason)| !reasons[..*n].contains(reason)) {
            let count = reasons.iter().filter(|other| *other == reason).count();
            self.status(Status::Skip, &format!("{name}: {} ({reason})", share(count)));
        }
    }

    /// Each fix once, failures first. A command has a line of its own and is never broken.
    fn fixes(&mut self, report: &Report) {
        let mut found: Vec<_> = report
            .checks
            .iter()
            .flat_map(|outcome| distinct(outcome).into_iter().map(|finding| (outcome.check.id, finding)))
            .collect();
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
            self.put(
                "",
                Style::new(),
                &format!("{}: {}", ids.join(", "), first.fix.as_deref().unwrap_or_default()),
            );
            self.text.extend(first.commands.iter().map(|command| format!("    {BOLD}{command}{BOLD:#}\n")));
        }
    }
}

fn is_trouble(finding: &Finding) -> bool {
    finding.status > Status::Pass
}

/// A check's worst finding, then the other jobs' troubles that differ from it by more than a number.
fn distinct(outcome: &Outcome) -> Vec<&Finding> {
    let words = |finding: &Finding| finding.message.replace(|c: char| c.is_ascii_digit(), "");
    let mut findings = vec![&outcome.finding];
    for other in outcome.processes.iter().map(|each| &each.finding).filter(|other| is_trouble(other)) {
        if findings.len() < MOST_SHOWN && findings.iter().all(|known| words(known) != words(other)) {
            findings.push(other);
        }
    }
    findings
}

fn pid_list(pids: &[i32]) -> String {
    let shown: Vec<_> = pids.iter().take(16).map(i32::to_string).collect();
    let more = if pids.len() > shown.len() {
        format!(" and {} more", pids.len() - shown.len())
    } else {
        String::new()
    };
    format!("pid{} {}{more}", if pids.len() == 1 { "" } else { "s" }, shown.join(", "))
}

/// The report of a run.
pub fn report(report: &Report, detail: Detail) -> String {
    let mut page = Page::new();
    if detail != Detail::Trouble {
        if !report.pids.is_empty() {
            page.put("Job   ", BOLD, &pid_list(&report.pids));
        }
        if let Some(rocm) = &report.rocm {
            page.put(
                "ROCm  ",
                BOLD,
                &format!("{} ({}), found by {}", shown(&rocm.root), rocm.kind, rocm.found_by),
            );
        }
    }
    for (n, group) in report.checks.chunk_by(|a, b| a.group == b.group).enumerate() {
        if !page.text.is_empty() && (n == 0 || detail == Detail::All) {
            page.text.push('\n');
        }
        group
            .iter()
            .filter(|outcome| detail == Detail::All || is_trouble(&outcome.finding))
            .for_each(|outcome| page.outcome(outcome));
        if detail == Detail::Groups {
            page.digest(group);
        }
    }
    if detail != Detail::Trouble {
        let words = [
            (Status::Fail, "failed"),
            (Status::Error, "broke"),
            (Status::Warn, "warned"),
            (Status::Pass, "passed"),
            (Status::Skip, "skipped"),
        ];
        let counts =
            words.iter().map(|(status, word)| (report.count(*status), word)).filter(|(count, _)| *count > 0);
        page.text += &format!(
            "\n{}.\n",
            counts.map(|(count, word)| format!("{count} {word}")).collect::<Vec<_>>().join(", ")
        );
    }
    page.fixes(report);
    page.text
}

/// The checks, one a line, and if `verbose` what each needs.
pub fn list(checks: &[Check], verbose: bool) -> String {
    let widest = checks.iter().map(|check| check.id.len()).max().unwrap_or(0);
    let mut page = Page::new();
    for check in checks {
        page.put(&format!("{:widest$}  {:7}  ", check.id, check.probe.name()), Style::new(), check.title);
        if verbose && !check.prerequisites.is_empty() {
            page.put("    ", Style::new(), &format!("needs {}", check.prerequisites.join(", ")));
        }
    }
    page.text
}
