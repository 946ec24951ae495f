//! A fix that refers to what a caller can ask for, without knowing how a front end spells that.

use serde::{Deserialize, Serialize};

use crate::text::for_terminal;

/// Something that a caller can ask for. Each front end has its own name for it, or lacks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Selects a process. The pid follows.
    Pid,
    /// Selects a container.
    Container,
    /// Selects ranks.
    Ranks,
    /// Chooses a copy of the register library.
    RegisterLibrary,
    /// Waits for a job that is starting. A time follows.
    Wait,
    /// Says how many processes there must be. A number follows.
    Expect,
    /// Limits the size of a capture. A size follows.
    MaxSize,
    /// Captures only API calls, of a job that does not listen for an attach.
    ApiOnly,
    /// Overrides a check that rests on a guess.
    Force,
    /// Limits how long a call may take.
    Timeout,
    /// Times several captures.
    Cycles,
    /// Names the tool library.
    ToolLibrary,
    /// Chooses the profiler.
    Profiler,
    /// Sets a variable in the job. `NAME=VALUE` follows.
    Variable,
    /// Gives one of rocprofv3's options, whose long name follows. Without it, a fix names the variable.
    ToolOption,
    /// Names where results go.
    OutputDirectory,
    /// The shell command that ends a session which another program began. The pid follows.
    Stop,
    /// The shell command that lists the processes. It is `rocattach list` unless a front end knows better.
    List,
}

/// A front end's name for each [`Control`] that it has.
pub type Spelling = fn(Control) -> Option<&'static str>;

/// A piece of a fix's sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    Control(Control),
    /// One of rocprofv3's options, and the variable that does the same, if there is one.
    ToolOption {
        name: &'static str,
        variable: Option<String>,
    },
}

impl From<Control> for Part {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}

impl<T: AsRef<str>> From<T> for Part {
    fn from(text: T) -> Self {
        Self::Text(for_terminal(text.as_ref()))
    }
}

/// A fix from pieces of text and [`Control`]s.
macro_rules! fix {
    ($($part:expr),+ $(,)?) => {
        $crate::problem::Fix::of(vec![$($crate::problem::Part::from($part)),+])
    };
}
pub(crate) use fix;

/// A step that removes an obstacle, with alternatives for front ends that lack what it refers to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Option<String>", from = "String")]
pub struct Fix(Vec<Vec<Part>>);

impl Fix {
    pub(crate) fn of(sentence: Vec<Part>) -> Self {
        Self(vec![sentence])
    }

    /// How to select a process.
    pub(crate) fn pid(pid: impl std::fmt::Display) -> Self {
        fix![Control::Pid, format!(" {pid}")].or(format!("pid {pid}"))
    }

    /// Adds what to say where a front end lacks a control.
    pub(crate) fn or(mut self, other: impl Into<Self>) -> Self {
        self.0.extend(other.into().0);
        self
    }

    /// Adds a further step.
    pub(crate) fn then(self, next: impl Into<Self>) -> Self {
        let next = next.into();
        let mut both = Vec::new();
        for first in &self.0 {
            both.extend(next.0.iter().map(|second| [&first[..], &second[..]].concat()));
        }
        Self(both)
    }

    /// The first alternative that a front end can offer, in its words.
    pub fn worded(&self, spelling: Spelling) -> Option<String> {
        let word = |part: &Part| match part {
            Part::Text(text) => Some(text.clone()),
            Part::Control(Control::List) => Some(spelling(Control::List).unwrap_or("rocattach list").into()),
            Part::Control(control) => spelling(*control).map(String::from),
            Part::ToolOption { name, variable } => match spelling(Control::ToolOption) {
                Some(dashes) => Some(format!("{dashes}{name}")),
                None => variable.clone(),
            },
        };
        self.0.iter().find_map(|sentence| sentence.iter().map(word).collect())
    }
}

impl<T: AsRef<str>> From<T> for Fix {
    fn from(text: T) -> Self {
        Self::of(vec![text.into()])
    }
}

/// The alternative that needs no control.
impl From<Fix> for Option<String> {
    fn from(fix: Fix) -> Self {
        fix.worded(|_| None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_front_end_is_offered_only_what_it_has() {
        let fix = fix!["wait with ", Control::Wait, " 5m."].or("try again.").then(" Then rest.");
        assert_eq!(fix.worded(|_| Some("WAIT")).unwrap(), "wait with WAIT 5m. Then rest.");
        assert_eq!(fix.worded(|_| None).unwrap(), "try again. Then rest.");
        assert_eq!(fix![Control::Force].worded(|_| None), None);
    }
}
