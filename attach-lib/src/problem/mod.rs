//! What stands in a user's way: what was seen, and the narrowest fix.

mod cause;
mod fix;

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use cause::Cause;
pub use fix::{Control, Fix, Spelling};
pub(crate) use fix::{Part, fix};

use crate::text::for_terminal;

/// An obstacle or a warning. Its text holds no control characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The kind of obstacle.
    pub cause: Cause,
    /// One line that says what is wrong.
    pub message: String,
    /// What was seen, a sentence a line.
    pub details: Vec<String>,
    /// The narrowest fix.
    pub fix: Option<Fix>,
    #[serde(skip)]
    guess: Option<Guess>,
    #[serde(skip)]
    source: Option<Source>,
}

/// What became of a check that rests on a guess.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guess {
    Refused,
    Overridden,
}

/// The error behind a problem. It plays no part in comparisons.
#[derive(Clone, Debug)]
struct Source(Arc<AssertUnwindSafe<Box<dyn Error + Send + Sync>>>);

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

impl Problem {
    /// A problem with no details and no fix yet.
    pub fn new(cause: Cause, message: impl AsRef<str>) -> Self {
        let message = for_terminal(message.as_ref());
        Self { cause, message, details: Vec::new(), fix: None, guess: None, source: None }
    }

    /// Another attacher holds the lock of a process.
    pub(crate) fn rival(pid: i32) -> Self {
        Self::new(Cause::Busy, format!("another rocattach is at work on pid {pid}"))
            .fix("try again when it has finished.")
    }

    /// Adds a line that says what was seen.
    pub fn detail(mut self, line: impl AsRef<str>) -> Self {
        self.details.push(for_terminal(line.as_ref()));
        self
    }

    /// Adds several such lines.
    pub fn details(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, Self::detail)
    }

    /// Names the fix.
    pub fn fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Replaces the line that says what is wrong.
    pub(crate) fn retitled(self, message: impl AsRef<str>) -> Self {
        Self { message: for_terminal(message.as_ref()), ..self }
    }

    /// The same, said of another machine.
    #[doc(hidden)]
    pub fn on(self, host: &str) -> Self {
        Self { message: format!("{host}: {}", self.message), ..self }
    }

    /// Keeps the error behind it, for [`Error::source`].
    pub(crate) fn caused_by(self, error: impl Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Source(Arc::new(AssertUnwindSafe(Box::new(error))))), ..self }
    }

    /// The problem in one front end's words. Until then, its text refers to no [`Control`].
    pub fn worded(&self, spelling: Spelling) -> Self {
        let fix = self.fix.as_ref().and_then(|fix| fix.worded(spelling));
        let guess = match (self.guess, spelling(Control::Force)) {
            (None, _) => None,
            (Some(_), None) => Some("This rests on a guess.".into()),
            (Some(Guess::Refused), Some(force)) => {
                Some(format!("This rests on a guess, which {force} overrides."))
            }
            (Some(Guess::Overridden), Some(force)) => Some(format!("Going on because of {force}.")),
        };
        Self { fix: fix.map(Fix::from), guess: None, ..self.clone() }.details(guess)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for line in &self.details {
            write!(f, "\n  {line}")?;
        }
        match self.fix.clone().and_then(Option::<String>::from) {
            Some(fix) => write!(f, "\nfix: {fix}"),
            None => Ok(()),
        }
    }
}

impl Error for Problem {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_ref()?.0.0.as_ref())
    }
}

/// What a piece of work has to say besides its result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnostics {
    /// Whether a check that rests on a guess only warns.
    #[serde(skip)]
    force: bool,
    /// Failures after which the work went on.
    pub errors: Vec<Problem>,
    /// Things that may go wrong.
    pub warnings: Vec<Problem>,
    /// Choices made on the user's behalf.
    pub notes: Vec<String>,
}

impl Diagnostics {
    /// None yet. With `force`, guesses warn instead of refusing.
    pub fn new(force: bool) -> Self {
        Self { force, ..Self::default() }
    }

    /// Records a warning, once.
    pub fn warn(&mut self, problem: Problem) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem);
        }
    }

    /// Records a choice made on the user's behalf.
    pub fn note(&mut self, note: impl AsRef<str>) {
        self.notes.push(for_terminal(note.as_ref()));
    }

    /// Refuses with a problem that rests on a guess, unless forced.
    pub fn guess(&mut self, problem: Problem) -> Result<(), Problem> {
        if !self.force {
            return Err(Problem { guess: Some(Guess::Refused), ..problem });
        }
        self.warn(Problem { fix: None, guess: Some(Guess::Overridden), ..problem });
        Ok(())
    }
}
