//! The application half of a job.

use crate::cc::c_file;

/// What a job's application thread, `app-thread`, does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Victim {
    /// Waits on a condition variable for ever.
    #[default]
    Plain,
}

impl Victim {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Plain => "job",
        }
    }

    pub(crate) fn source(self) -> &'static str {
        match self {
            Self::Plain => c_file!("job/plain.c"),
        }
    }
}
