//! Where one process of a group stands, and the steps that take it further.

use std::sync::Arc;

use super::attached::{Attached, Detached};
use super::event::Event;
use super::inherited::{Inherited, salvage};
use super::ready::Ready;
use crate::call::Deadline;
use crate::delivery::{Output, Route, Stranded, Window, Windows};
use crate::discover::Identity;
use crate::problem::Diagnostics;

pub enum Stage {
    Ready(Ready),
    Attached(Attached),
    /// Its detach has failed, and can be tried again.
    Stuck(Attached),
    Inherited(Inherited),
    /// It has exited, and left results that go this way.
    Exited(Stranded, Route, Arc<Window>),
}

impl Stage {
    /// Where the captures that we begin go.
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Ready(ready) => ready.destination.output(),
            Self::Attached(attached) => attached.ready.destination.output(),
            _ => None,
        }
    }
}

/// What stays the same from stage to stage.
pub struct Who {
    pub identity: Identity,
    /// The pid of the launcher through which it was selected.
    pub via: Option<i32>,
}

pub struct Member {
    pub who: Who,
    pub stage: Stage,
}

/// The next stage of a process, if it has one, and what is to be said of the step that led there.
pub type Stepped = (Option<Stage>, Vec<Event>);

/// `windows` comes with the number of processes in the group.
pub fn attach(
    who: &Who,
    stage: Stage,
    windows: (&Windows, usize),
    deadline: Deadline<'_>,
    diagnostics: &mut Diagnostics,
) -> Stepped {
    let Stage::Ready(ready) = stage else { return (Some(stage), Vec::new()) };
    match Attached::begin(ready, windows, (&who.identity, who.via), deadline, diagnostics) {
        Ok(attached) => {
            let event =
                Event::Attached { at: attached.since, directory: attached.directory().map(Into::into) };
            (Some(Stage::Attached(attached)), vec![event])
        }
        Err(error) => (None, vec![Event::Failed(error)]),
    }
}

pub fn detach(who: &Who, stage: Stage, deadline: Deadline<'_>, diagnostics: &mut Diagnostics) -> Stepped {
    let (stage, (capture, result)) = match stage {
        Stage::Ready(_) => return (Some(stage), Vec::new()),
        Stage::Inherited(inherited) => (None, inherited.end((&who.identity, who.via), deadline, diagnostics)),
        Stage::Exited(stranded, route, window) => {
            (None, salvage(stranded, &route, &window, deadline, diagnostics))
        }
        Stage::Attached(attached) | Stage::Stuck(attached) => match attached.detach(deadline, diagnostics) {
            Detached::Done(ready, capture) => (Some(Stage::Ready(ready)), (Some(capture), Ok(()))),
            Detached::Stuck(attached, error) => (Some(Stage::Stuck(attached)), (None, Err(error))),
            Detached::Failed(capture, error) => (None, (capture, Err(error))),
        },
    };
    let mut events = Vec::from_iter(capture.map(Event::Delivered));
    events.push(result.map_or_else(Event::Failed, |()| Event::Detached));
    (stage, events)
}
