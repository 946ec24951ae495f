//! One thing that the user pointed at: its processes, and which of them are GPU workers.

use std::collections::HashSet;
use std::sync::Arc;

use super::{
    Container, Found, Identity, Selection, SlurmJob, Worker, hints, host_name, rocm_processes, tree,
};
use crate::parallel::in_parallel;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Maps, Pid, Process};
use crate::rocm::{Job, Listener};

/// The processes that one pid, container or Slurm job stands for.
pub(super) struct Scope {
    /// The process that was named, which is also the first member.
    root: Option<Arc<Process>>,
    members: Vec<Arc<Process>>,
    container: Option<Container>,
    /// What to say if no member uses ROCm and no root can speak for them.
    empty: Problem,
}

impl Scope {
    pub fn all_of(selection: &Selection) -> Vec<Result<Self, Problem>> {
        let contained = match selection.container.as_deref().map(Container::find).transpose() {
            Ok(contained) => contained,
            Err(problem) => return vec![Err(problem)],
        };
        let group = |members, container, what: String| {
            let empty = Problem::new(Cause::NotRocm, format!("no process of {what} uses ROCm")).fix(
                fix!["if it is still starting, wait for it with ", Control::Wait, " 5m."]
                    .or("if it is still starting, try again later."),
            );
            vec![Ok(Self { root: None, members, container, empty })]
        };
        match (contained, &selection.slurm_job) {
            (Some((container, members)), _) if selection.pids.is_empty() => {
                group(members, Some(container.clone()), format!("container {container}"))
            }
            (None, Some(job)) if selection.pids.is_empty() => {
                group(job.processes(), None, format!("Slurm job {job} on {}", host_name()))
            }
            (contained, _) => selection
                .pids
                .iter()
                .map(|pid| Self::of_pid(Pid::from_raw(*pid), contained.as_ref(), selection))
                .collect(),
        }
    }

    fn of_pid(
        pid: Pid,
        contained: Option<&(Container, Vec<Arc<Process>>)>,
        selection: &Selection,
    ) -> Result<Self, Problem> {
        let root = match contained {
            Some((container, members)) => container.member(members, pid),
            None => hints::open_named(pid),
        };
        let mut members = match &root {
            Ok(root) if selection.children => tree::with_descendants(root),
            root => root.iter().cloned().collect(),
        };
        if selection.orphans && selection.children {
            let known: HashSet<_> = members.iter().map(|member| member.pid()).collect();
            members.extend(
                orphans_of(pid, root.as_deref().ok()).filter(|orphan| !known.contains(&orphan.pid())),
            );
        }
        let empty = root.as_ref().map_or_else(Clone::clone, |root| root.gone());
        Ok(Self {
            root: root.ok(),
            members,
            container: contained.map(|(container, _)| container.clone()),
            empty,
        })
    }

    /// The members that are GPU workers. If there is none, the one that best explains why.
    pub fn sift(self, selection: &Selection, diagnostics: &mut Diagnostics) -> Result<Vec<Found>, Problem> {
        let via = match &self.root {
            Some(root) if self.members.len() > 1 => root.stat().ok().map(|stat| (root.pid(), stat.starttime)),
            _ => None,
        };
        let (mut workers, mut others) = (Vec::new(), Vec::new());
        let mut parents = HashSet::new();
        let is_root = |process: &Process| self.root.as_ref().is_some_and(|root| root.pid() == process.pid());
        // A GPU runtime has threads, so a forked helper with one needs no closer look.
        let is_plain_fork =
            |process: &Process| process.status().threads == 1 && !is_root(process) && process.is_fork();
        let examined =
            in_parallel(self.members.iter().filter(|process| !is_plain_fork(process)), |process| {
                let mut diagnostics = Diagnostics::new(selection.force && is_root(process));
                Some((process, self.examine(process, via, selection, false, &mut diagnostics)?, diagnostics))
            });
        for (process, found, its_diagnostics) in examined.into_iter().flatten() {
            for warning in its_diagnostics.warnings {
                diagnostics.warn(warning);
            }
            let is_root = is_root(process);
            match found.worker.as_ref().err().map(|problem| problem.cause) {
                Some(Cause::Gone) if !is_root => {}
                Some(
                    Cause::ForkedChild
                    | Cause::NotOptedIn
                    | Cause::NotListening
                    | Cause::Permission
                    | Cause::NotRocm
                    | Cause::Gone,
                ) => others.push((found, process.is_fork())),
                Some(_) if !is_root && process.is_fork() => others.push((found, true)),
                _ => {
                    parents.insert(process.status().parent);
                    workers.push(found);
                }
            }
        }
        if workers.is_empty() {
            return self.explain(others, selection, diagnostics);
        }

        let ranks: HashSet<_> = workers.iter().map(|found| found.identity.rank).collect();
        for (found, _) in others.into_iter().filter(|(_, fork)| !fork) {
            let is_worker = found.identity.rank.is_some()
                && !ranks.contains(&found.identity.rank)
                && !parents.contains(&found.identity.pid);
            // A rank that nobody else stands for is missed in the trace.
            if is_worker {
                workers.push(found);
                continue;
            }
            match &found.worker {
                Err(problem) if problem.cause == Cause::Permission => {
                    diagnostics.warn(problem.clone().detail("It is left out."))
                }
                Err(problem) if problem.cause.is_not_listening() => {
                    diagnostics.note(format!("left out: {}", problem.message))
                }
                _ => {}
            }
        }
        Ok(workers)
    }

    fn explain(
        &self,
        mut others: Vec<(Found, bool)>,
        selection: &Selection,
        diagnostics: &mut Diagnostics,
    ) -> Result<Vec<Found>, Problem> {
        let cause = |found: &Found| found.worker.as_ref().err().map(|problem| problem.cause);
        others.sort_by_key(|(found, fork)| (!cause(found).is_some_and(Cause::is_not_listening), *fork));
        let best = others.into_iter().next().map(|(found, _)| found);
        let found = best
            .or_else(|| self.examine(self.root.as_ref()?, None, selection, true, diagnostics))
            .ok_or_else(|| self.empty.clone())?;
        let worker = found.worker.map_err(|problem| match &self.root {
            Some(root) if self.container.is_none() && !problem.cause.is_not_listening() => {
                hints::suggest(root.pid(), problem)
            }
            _ => problem,
        });
        Ok(vec![Found { worker, ..found }])
    }

    /// Looks at one member. Unless `thorough`, one whose libraries do not look like ROCm's is passed over.
    fn examine(
        &self,
        process: &Arc<Process>,
        via: Option<(Pid, u64)>,
        selection: &Selection,
        thorough: bool,
        diagnostics: &mut Diagnostics,
    ) -> Option<Found> {
        let maps = Maps::read(process).map_err(|error| process.explain(error));
        if !thorough && maps.as_ref().is_ok_and(|maps| !Job::is_likely(maps)) {
            return None;
        }
        let job = maps.and_then(|maps| Job::inspect(maps, selection.register_library.as_deref()));
        let job = job.map_err(|problem| process.check_program().err().unwrap_or(problem));
        let in_job = |wanted: &SlurmJob| wanted.holds(process, job.as_ref().ok());
        if !selection.slurm_job.as_ref().is_none_or(in_job) {
            return None;
        }
        let identity = Identity::of(process, job.as_ref().ok(), self.container.clone());
        let place = identity.container.as_ref().unwrap_or(&identity.host).clone();
        let worker =
            job.and_then(|job| Ok(Worker { listener: Listener::of(&job, diagnostics)?, job, place, via }));
        Some(Found { identity, worker })
    }
}

/// The processes whose latest attach came through `pid`, which is `root` if it still exists.
fn orphans_of(pid: Pid, root: Option<&Process>) -> impl Iterator<Item = Arc<Process>> {
    let start = root.and_then(|root| root.stat().ok()).map(|stat| stat.starttime);
    let pid = root.map_or(pid, Process::pid);
    let jobs = rocm_processes().filter_map(|maps| Job::inspect(maps, None).ok());
    let via = |job: &Job| job.record().ok()?.description.mark?.via;
    jobs.filter(move |job| {
        via(job).is_some_and(|via| via.0 == pid && start.is_none_or(|start| start == via.1))
    })
    .map(|job| job.process().clone())
}
