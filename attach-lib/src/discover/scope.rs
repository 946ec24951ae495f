//! One thing that the user pointed at, and its processes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Container, Selection, cannot_look, hints, host_name, instance, rocm_processes, tree};
use crate::problem::{Cause, Control, Problem, fix};
use crate::process::{Maps, Pid, ProcessError, ProcessRef, unless_gone};
use crate::rocm::Job;

/// The processes that one pid, container or Slurm job stands for.
pub(super) struct Scope {
    /// The process that was named, which is also the first member.
    pub root: Option<ProcessRef>,
    pub members: Vec<ProcessRef>,
    /// The members that have the name which is wanted, if one is.
    named: Option<HashSet<Pid>>,
    pub container: Option<Container>,
    /// What to say if no member uses ROCm and no root can speak for them.
    pub empty: Problem,
}

/// The process that each named pid stood for when it was first seen. Its clones share their state.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pins(Arc<Mutex<HashMap<NamedPid, u64>>>);

/// A pid, and the container in which it is meant.
type NamedPid = (Option<String>, Pid);

impl Pins {
    /// Refuses a process that has taken over the pid of an earlier one, and says that an earlier one has gone.
    fn check(
        &self,
        pid: Pid,
        container: Option<&Container>,
        now: Result<ProcessRef, Problem>,
    ) -> Result<ProcessRef, Problem> {
        let mut pins = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (container.map(ToString::to_string), pid);
        let gone = Problem::new(Cause::Gone, format!("pid {pid} has exited"));
        match (pins.get(&key), now) {
            (None, Ok(root)) => {
                pins.insert(key, root.start);
                Ok(root)
            }
            (Some(start), Ok(root)) if root.start != *start => {
                Err(gone.detail("Another process has its pid now."))
            }
            (Some(_), Err(problem)) if problem.cause == Cause::NotFound => Err(gone),
            (_, now) => now,
        }
    }
}

impl Scope {
    pub fn all_of(selection: &Selection) -> Vec<Result<Self, Problem>> {
        let find = |name: &str| match &selection.container_id {
            Some(id) => Container::in_our_pod(name, id).map(|found| vec![found]),
            None => Container::find(name),
        };
        let containers = match selection.container.as_deref().map(find) {
            Some(Ok(containers)) => containers.into_iter().map(Some).collect(),
            Some(Err(problem)) => return vec![Err(problem)],
            None => vec![None],
        };
        let mut scopes = Vec::new();
        for contained in containers {
            for pid in &selection.pids {
                scopes.push(Self::of_pid(Pid::from_raw(*pid), contained.as_ref(), selection));
            }
            if !selection.pids.is_empty() {
                continue;
            }
            if let Some((container, members)) = contained {
                scopes.push(Ok(Self::of_group(members, format!("container {container}"), Some(container))));
            } else if let Some(job) = &selection.slurm_job {
                let what = format!("Slurm job {job} on {}", host_name());
                scopes.push(
                    job.processes().map(|members| Self::of_group(members, what, None)).map_err(cannot_look),
                );
            } else if selection.name.is_some() {
                scopes.push(Self::of_machine());
            }
        }
        let Some(name) = &selection.name else { return scopes };
        let narrowed =
            |scope: Self| Ok(Self { named: Some(name.among(&scope.members).map_err(cannot_look)?), ..scope });
        scopes.into_iter().map(|scope| scope.and_then(narrowed)).collect()
    }

    /// Whether a member has the name that is wanted, or any will do.
    pub fn is_named(&self, member: &ProcessRef) -> bool {
        self.named.as_ref().is_none_or(|named| named.contains(&member.pid))
    }

    /// The members of which that is so.
    pub fn named(&self) -> impl Iterator<Item = &ProcessRef> {
        self.members.iter().filter(|member| self.is_named(member))
    }

    /// Every process that can be seen.
    pub fn of_machine() -> Result<Self, Problem> {
        Ok(Self::of_group(tree::all_that(|_| Ok(true)).map_err(cannot_look)?, "this machine".into(), None))
    }

    fn of_group(members: Vec<ProcessRef>, what: String, container: Option<Container>) -> Self {
        let empty = Problem::new(Cause::NotRocm, format!("no process of {what} uses ROCm")).fix(
            fix!["if it is still starting, wait for it with ", Control::Wait, " 5m."]
                .or("if it is still starting, try again later."),
        );
        Self { root: None, members, named: None, container, empty: hints::mind_hidden(empty) }
    }

    fn of_pid(
        pid: Pid,
        contained: Option<&(Container, Vec<ProcessRef>)>,
        selection: &Selection,
    ) -> Result<Self, Problem> {
        let container = contained.map(|(container, _)| container.clone());
        let mut opened = None;
        let root = match contained {
            Some((container, members)) => container.member(members, pid),
            None => hints::open_named(pid).and_then(|root| {
                let root = opened.insert(root);
                ProcessRef::of(root).map_err(|error| root.explain(error))
            }),
        };
        let root = selection.pins.check(pid, container.as_ref(), root);
        let mut members = match root {
            Ok(root) if selection.children => match opened.take().map(|process| process.children()) {
                Some(children) => tree::below(root, children).map_err(cannot_look)?,
                None => tree::with_descendants(root).map_err(cannot_look)?,
            },
            Ok(root) => vec![root],
            Err(problem) if problem.cause == Cause::System => return Err(problem),
            Err(_) => Vec::new(),
        };
        if let (Ok(root), true) = (&root, selection.children) {
            let known: HashSet<_> = members.iter().map(|member| member.pid).collect();
            let joined = instance::members_by_first(root).map_err(cannot_look)?;
            members.extend(joined.into_iter().filter(|member| !known.contains(&member.pid)));
        }
        if selection.orphans && selection.children {
            let known: HashSet<_> = members.iter().map(|member| member.pid).collect();
            members.extend(orphans_of(pid, root.as_ref().ok(), &known)?);
        }
        let empty = match &root {
            Ok(root) => Problem::new(Cause::Gone, format!("pid {} has exited", root.pid)),
            Err(problem) => problem.clone(),
        };
        Ok(Self { root: root.ok(), members, named: None, container, empty })
    }
}

/// The processes, other than `known`, whose latest attach came through `pid`, which is `root` if it still exists.
fn orphans_of(pid: Pid, root: Option<&ProcessRef>, known: &HashSet<Pid>) -> Result<Vec<ProcessRef>, Problem> {
    let is_root = |(via, start)| root.map_or(via == pid, |root| (via, start) == (root.pid, root.start));
    let mut orphans = Vec::new();
    for seen in rocm_processes().map_err(cannot_look)? {
        if known.contains(&seen.pid) {
            continue;
        }
        let maps = match unless_gone(seen.open().and_then(|process| Maps::read(&process))) {
            Ok(Some(maps)) => maps,
            Err(error @ ProcessError::System(_)) => return Err(cannot_look(error)),
            _ => continue,
        };
        match Job::inspect(maps, None).and_then(|job| job.record()).map(|record| record.description.mark) {
            Ok(Some(mark)) if mark.via.is_some_and(is_root) => orphans.push(seen),
            Err(problem) if super::system_error(&problem).is_some() => return Err(problem),
            _ => {}
        }
    }
    Ok(orphans)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Process;

    #[test]
    fn a_later_owner_of_a_named_pid_is_a_stranger() {
        let (pins, first) = (Pins::default(), ProcessRef::of(&Process::ours().unwrap()).unwrap());
        let later = ProcessRef { start: first.start + 1, ..first };
        assert!(pins.check(first.pid, None, Ok(first)).is_ok());
        assert_eq!(pins.clone().check(first.pid, None, Ok(later)).unwrap_err().cause, Cause::Gone);
        assert!(pins.check(first.pid, None, Ok(first)).is_ok());
        assert!(matches!(later.open(), Err(ProcessError::Gone)));
    }
}
