//! What `list` and `stacks` share: they only look, here or on other machines.

use attach_lib::internal::Diagnostics;
use attach_lib::{Problem, Selection};
use serde::{Deserialize, Serialize};

use crate::args::SelectArgs;
use crate::exit::Exit;
use crate::fleet::{Answers, Placement};
use crate::spelling;

/// Some processes, and what kept us from seeing more. It is what `--json` prints, and so a promise.
#[derive(Serialize, Deserialize)]
pub struct Seen<T> {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub processes: Vec<T>,
}

/// What is selected on this machine, or in the job's container in this pod.
pub fn selection(select: &SelectArgs, pod: Option<&Placement>) -> Selection {
    pod.into_iter().fold(select.selection(), |selection, pod| pod.narrow(selection))
}

impl<T> Seen<T> {
    /// What was seen here.
    pub fn here((processes, unseen): (Vec<T>, Diagnostics)) -> Self {
        let worded = |all: Vec<Problem>| all.iter().map(|it| it.worded(spelling::rocattach)).collect();
        Self { errors: worded(unseen.errors), warnings: worded(unseen.warnings), processes }
    }

    /// Nothing, for this reason.
    pub fn nothing(why: Problem) -> Self {
        Self { errors: vec![why], warnings: Vec::new(), processes: Vec::new() }
    }

    /// What other machines have seen. `place` gives a process the name of its machine.
    pub fn gathered((answers, errors): Answers<Self>, place: impl Fn(&mut T, &str)) -> Self {
        let mut all = Self { errors, warnings: Vec::new(), processes: Vec::new() };
        for (name, mut own) in answers {
            own.processes.iter_mut().for_each(|process| place(process, &name));
            all.processes.extend(own.processes);
            all.errors.extend(own.errors.into_iter().map(|it| it.on(&name)));
            all.warnings.extend(own.warnings.into_iter().map(|it| it.on(&name)));
        }
        all
    }

    /// The exit code that sums it up.
    pub fn exit(&self) -> Exit {
        match (self.errors.len(), self.processes.len()) {
            (0, _) => Exit::Done,
            (_, 0) => Exit::Refused,
            _ => Exit::Partial,
        }
    }
}
