//! Which of a scope's processes are GPU workers, and whether any are missing.

use std::collections::HashSet;

use super::launch::{self, Launch, LaunchSlot};
use super::scope::Scope;
use super::siblings::{self, Similarity};
use super::{Found, Identity, Selected, Selection, Worker, cannot_look, hints};
use crate::parallel::in_parallel;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Environment, Maps, ProcessError, ProcessRef, unless_gone};
use crate::rocm::{Job, Listener, has_started_gpu};

/// What a look at one member shows.
enum Examined {
    /// It is not meant, does not use ROCm, or has exited.
    Nothing,
    /// It has a rank that is not wanted.
    OtherRank,
    Found(Box<Found>),
}

impl Scope {
    /// Adds the members that are GPU workers. If there is none, the one that best explains why.
    pub fn sift(&self, selection: &Selection, selected: &mut Selected) -> Result<(), Problem> {
        // A GPU runtime has threads, so a forked helper with one needs no closer look.
        let is_plain_fork =
            |member: &ProcessRef| member.threads == 1 && member.is_fork && !self.is_root(member);
        let examined = in_parallel(self.named().filter(|member| !is_plain_fork(member)), |member| {
            let mut diagnostics = Diagnostics::new(selection.force && self.is_root(member));
            (self.examine(member, selection, false, &mut diagnostics), diagnostics)
        });
        let (mut workers, mut others, mut has_other_ranks) = (Vec::new(), Vec::new(), false);
        for (examined, diagnostics) in examined {
            for warning in diagnostics.warnings {
                selected.diagnostics.warn(warning);
            }
            match examined? {
                Examined::Nothing => {}
                Examined::OtherRank => has_other_ranks = true,
                Examined::Found(found) if self.is_worker(&found) => workers.push(*found),
                Examined::Found(found)
                    if found.cause() == Some(Cause::Gone) && !self.is_root(&found.seen) => {}
                Examined::Found(found) => others.push(*found),
            }
        }
        if workers.is_empty() && !has_other_ranks {
            // A name need not be in every scope, so its absence is judged over all.
            if selection.name.is_some() && others.is_empty() && !self.members.is_empty() {
                return Ok(());
            }
            return self.explain(others, selection, selected);
        }

        // A rank that nobody else stands for is missed in the trace.
        // Their launcher and its helpers have the variables that the workers have inherited.
        let inherited = workers
            .iter()
            .filter_map(|found| found.worker.as_ref().ok())
            .map(|it| super::rank::by_variables(&it.job.environment));
        let ranks: HashSet<_> = workers.iter().map(|found| found.identity.rank).chain(inherited).collect();
        let parents: HashSet<_> = workers.iter().map(|found| found.seen.parent).collect();
        others.retain(|found| !found.seen.is_fork);
        workers.extend(others.extract_if(.., |found| {
            found.identity.rank.is_some()
                && !ranks.contains(&found.identity.rank)
                && !parents.contains(&found.identity.pid)
        }));
        let mut missed = HashSet::new();
        if selection.means_every_worker() {
            missed = self.count(&workers, selection, selected).map_err(cannot_look)?;
        }
        selected.found.append(&mut workers);
        for found in others {
            let Err(problem) = found.worker else { continue };
            if missed.contains(&found.identity.pid) {
                continue;
            }
            if problem.cause == Cause::Permission {
                selected.diagnostics.warn(problem.clone().detail("It is left out."));
            }
            if problem.cause == Cause::Permission || problem.cause.is_not_listening() {
                selected.left_out.push((found.identity, problem));
            }
        }
        Ok(())
    }

    fn is_root(&self, member: &ProcessRef) -> bool {
        self.root.is_some_and(|root| root.pid == member.pid)
    }

    /// Whether a process is a worker, be it one that cannot be attached to.
    fn is_worker(&self, found: &Found) -> bool {
        match found.cause() {
            None | Some(Cause::System) => true,
            Some(
                Cause::ForkedChild
                | Cause::NotOptedIn
                | Cause::NotListening
                | Cause::Permission
                | Cause::NotRocm
                | Cause::Gone,
            ) => false,
            Some(_) => self.is_root(&found.seen) || !found.seen.is_fork,
        }
    }

    /// Reports the workers that a launcher announces, or has started, and that are not among `workers`.
    /// Gives the pids that it has named.
    fn count(
        &self,
        workers: &[Found],
        selection: &Selection,
        selected: &mut Selected,
    ) -> Result<HashSet<i32>, ProcessError> {
        let placed = workers.iter().filter_map(|found| Some((found.seen.pid, found.slot.as_ref()?)));
        let before = selected.missing.len();
        // A name may be meant to pick some of a launcher's workers.
        let shortfalls = if selection.name.is_some() { Vec::new() } else { launch::shortfalls(placed) };
        for (launch, problem) in shortfalls {
            let is_whole_job =
                selection.slurm_job.is_some() && self.root.is_none() && self.container.is_none();
            if is_whole_job || self.holds_launcher(launch, workers)? {
                selected.missing.push(problem);
            }
        }
        if selected.missing.len() > before {
            return Ok(HashSet::new());
        }

        let seen: Vec<_> = workers.iter().map(|found| found.seen).collect();
        let mut twins = Vec::new();
        for (sibling, similarity) in siblings::of(&self.members, &seen)? {
            match similarity {
                Similarity::Twin if self.is_named(&sibling) => twins.push(sibling.pid.as_raw()),
                _ => selected.may_grow = true,
            }
        }
        if !twins.is_empty() {
            let problem =
                launch::too_few(workers.len(), (workers.len() + twins.len()) as u32).detail(format!(
                    "Started like them, but not seen to listen: pid {}.",
                    crate::text::some_of(&twins, 8)
                ));
            selected.missing.push(problem.fix(launch::wait_or_expect(workers.len())));
        } else if selection.name.is_none()
            && let holes @ 1.. =
                super::rank::holes(workers.iter().map(|it| (it.seen.parent, it.identity.title.as_str())))
        {
            let problem = launch::too_few(workers.len(), holes.saturating_add(workers.len() as u32))
                .detail("The tensor ranks in their titles have a gap.");
            selected.missing.push(problem.fix(launch::wait_or_expect(workers.len())));
        }
        Ok(twins.into_iter().collect())
    }

    /// Whether the user pointed at a launcher, and not at one rank: a worker, a script around one, or its container.
    fn holds_launcher(&self, launch: &Launch, workers: &[Found]) -> Result<bool, ProcessError> {
        let inside: HashSet<_> = self.members.iter().map(|member| member.pid.as_raw()).collect();
        let placed: HashSet<_> = workers.iter().map(|found| found.seen.pid).collect();
        for top in self.members.iter().filter(|member| !inside.contains(&member.parent)) {
            if placed.contains(&top.pid) {
                continue;
            }
            match unless_gone(top.open().and_then(|process| Environment::at_start(&process))) {
                Ok(Some(environment)) if launch.is_inside_a_rank(&environment) => {}
                Ok(None) => {}
                Err(error @ ProcessError::System(_)) => return Err(error),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    fn explain(
        &self,
        mut others: Vec<Found>,
        selection: &Selection,
        selected: &mut Selected,
    ) -> Result<(), Problem> {
        let is_not_listening = |found: &Found| found.cause().is_some_and(Cause::is_not_listening);
        // A launcher that has only loaded ROCm would seem to be starting.
        let is_to_blame = |found: &mut Found| found.has_gpu && is_not_listening(found) && !found.seen.is_fork;
        let before = selected.found.len();
        selected.found.extend(others.extract_if(.., is_to_blame));
        if selected.found.len() > before {
            return Ok(());
        }
        let mut found = match (
            others.into_iter().min_by_key(|it| (!is_not_listening(it), !it.has_gpu, it.seen.is_fork)),
            &self.root,
        ) {
            (Some(best), _) => best,
            (None, Some(root)) => match self.examine(root, selection, true, &mut selected.diagnostics)? {
                Examined::Found(found) => *found,
                _ => return Err(self.empty.clone()),
            },
            (None, None) => return Err(self.empty.clone()),
        };
        if let Some(root) = self.root
            && self.container.is_none()
            && !is_not_listening(&found)
        {
            found.worker = found.worker.map_err(|problem| hints::suggest(root.pid, problem));
        }
        selected.found.push(found);
        Ok(())
    }

    /// Looks at one member. Unless `thorough`, one whose libraries do not look like ROCm's is passed over.
    fn examine(
        &self,
        member: &ProcessRef,
        selection: &Selection,
        thorough: bool,
        diagnostics: &mut Diagnostics,
    ) -> Result<Examined, Problem> {
        let Some(process) = unless_gone(member.open()).map_err(cannot_look)? else {
            return Ok(Examined::Nothing);
        };
        let maps = Maps::read(&process).map_err(|error| process.explain(error));
        if !thorough && maps.as_ref().is_ok_and(|maps| !Job::is_likely(maps)) {
            return Ok(Examined::Nothing);
        }
        let job = maps.and_then(|maps| Job::inspect(maps, selection.register_library.as_deref()));
        let job = job.map_err(|problem| process.check_program().err().unwrap_or(problem));
        if let Some(wanted) = &selection.slurm_job
            && !wanted.holds(&process, job.as_ref().ok()).map_err(cannot_look)?
        {
            return Ok(Examined::Nothing);
        }
        let identity = Identity::of(&process, job.as_ref().ok(), self.container.clone(), selection);
        // A process that could not be looked into has no rank, and its problem is the reason.
        if let Some(ranks) = &selection.ranks
            && !identity.rank.map_or(job.is_err(), |rank| ranks.contains(rank))
        {
            return Ok(Examined::OtherRank);
        }
        let slot = job.as_ref().ok().and_then(|job| LaunchSlot::of(&job.environment));
        let via = match self.root {
            Some(root) if self.members.len() > 1 => Some((root.pid, root.start)),
            _ => None,
        };
        let mut has_gpu = false;
        let worker = job.and_then(|job| {
            let may_be_absent = selection.api_only || (selection.orphans && job.is_late_started());
            let listener = if may_be_absent { Listener::or_absent } else { Listener::of };
            let listener = listener(&job, diagnostics).inspect_err(|_| has_gpu = has_started_gpu(&job))?;
            Ok(Worker { listener, job, via })
        });
        Ok(Examined::Found(Box::new(Found { identity, worker, seen: *member, has_gpu, slot })))
    }
}
