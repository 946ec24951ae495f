//! Processes by their titles and command lines.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::str::FromStr;

use glob::{MatchOptions, Pattern};

use super::hints::mind_hidden;
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Maps, Pid, Process, ProcessError, ProcessRef, unless_gone};
use crate::rocm::Job;
use crate::text::{for_json, quoted};

/// How many titles are offered in place of one that is not there.
const MOST_TITLES: usize = 8;

/// A part of a title or of a command line, in either letter case.
///
/// `*`, `?` and `[0-3]` work as in a shell, and `^` and `$` tie it to the start and the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamePattern {
    text: String,
    /// Nothing, if the text can only stand for itself.
    glob: Option<Pattern>,
}

impl NamePattern {
    /// Whether a title or a command line matches.
    pub(crate) fn matches(&self, name: &str) -> bool {
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        name.to_lowercase().contains(&self.text.to_lowercase())
            || self.glob.as_ref().is_some_and(|glob| glob.matches_with(name.trim_end(), options))
    }

    /// The pids of the members that match. A rocattach and what has started us never do: they hold the pattern.
    pub(super) fn among(&self, members: &[ProcessRef]) -> Result<HashSet<Pid>, ProcessError> {
        let mut ours = HashSet::new();
        Process::ours()?.find_ancestor(|ancestor| {
            ours.insert(ancestor.pid());
            Ok(None::<()>)
        })?;
        let matches = |member: &ProcessRef| {
            let process = member.open()?;
            if process.status().name == "rocattach" {
                return Ok(false);
            }
            Ok(self.matches(&for_json(process.command()?)) || self.matches(&process.title()))
        };
        let mut named = HashSet::new();
        for member in members.iter().filter(|member| !ours.contains(&member.pid)) {
            if unless_gone(matches(member))? == Some(true) {
                named.insert(member.pid);
            }
        }
        Ok(named)
    }

    /// The problem that no ROCm process among `members` matches.
    pub(super) fn absent(&self, members: &[ProcessRef]) -> Problem {
        let message = format!("no ROCm process has {} in its title or command line", quoted(&self.text));
        let mut problem = Problem::new(Cause::NotRocm, message);
        let mut titles = BTreeSet::new();
        for process in members.iter().filter_map(|member| member.open().ok()) {
            if titles.len() <= MOST_TITLES && Maps::read(&process).is_ok_and(|maps| Job::is_likely(&maps)) {
                titles.insert(process.title());
            }
        }
        if !titles.is_empty() {
            let more = if titles.len() > MOST_TITLES { " and more" } else { "" };
            let titles: Vec<_> = titles.iter().take(MOST_TITLES).map(quoted).collect();
            problem = problem.detail(format!("There are: {}{more}.", titles.join(", ")));
        }
        if self.text.contains(['|', '\\', '+']) || self.text.contains(".*") {
            problem = problem.detail("A pattern is no regular expression: `*` stands for any text.");
        }
        let named = self.among(members).unwrap_or_default();
        let launcher = members.iter().find(|it| named.contains(&it.pid) && it.parent > 0);
        let fix = match launcher {
            Some(launcher) if named.len() == 1 => {
                problem = problem.detail(format!("Pid {} matches, and does not use ROCm.", launcher.pid));
                Fix::from("if it is a launcher, select it with ").then(Fix::pid(launcher.pid)).then(" alone.")
            }
            _ => fix![
                "`",
                Control::List,
                "` shows what there is; ",
                Control::Wait,
                " 5m waits for a job to start."
            ]
            .or(fix!["`", Control::List, "` shows what there is."]),
        };
        mind_hidden(problem.fix(fix))
    }
}

impl FromStr for NamePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() {
            return Err("no name is given".into());
        }
        let glob = text.strip_prefix('^').map_or(format!("*{text}"), String::from);
        let glob = glob.strip_suffix('$').map_or(format!("{glob}*"), String::from);
        Ok(Self { text: text.into(), glob: crate::text::glob(&glob).ok() })
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_people_type_them() {
        let matches = |pattern: &str, name| pattern.parse::<NamePattern>().unwrap().matches(name);
        for pattern in
            ["VLLM::Worker", " vllm::worker\r", "*Worker**", "VLLM*TP1", "TP[0-3]", "^VLLM", "TP1?$"]
        {
            assert!(matches(pattern, "VLLM::Worker_TP12"), "{pattern}");
        }
        for pattern in ["TP1$", "^Worker", "TP[4-7]", "Engine", "TP["] {
            assert!(!matches(pattern, "VLLM::Worker_TP12"), "{pattern}");
        }
        assert!(matches("worker [app]", "gunicorn: worker [app]") && matches("r [a", "worker [app]"));
        assert!(
            matches("train.py", "python /work/a/train.py") && matches("py*train", "python /work/train.py")
        );
        assert!(" ".parse::<NamePattern>().is_err());
    }
}
