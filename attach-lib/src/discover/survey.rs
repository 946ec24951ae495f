//! Visits the ROCm processes one by one, and says what could not be looked into.

use std::collections::HashSet;

use super::scope::Scope;
use super::{Identity, Selection, cannot_look, hidden_processes};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Maps, ProcessError, ProcessRef, unless_gone};
use crate::rocm::Job;

/// Some process that we may not look into, and how many there are.
type Denied = Option<(Problem, usize)>;

/// A process, and it as a ROCm process or why it is none.
type Inspected = (Identity, Result<Job, Problem>);

impl Selection {
    /// Hands each selected process that seems to use ROCm to `visit`, or with no selector each of the machine's.
    ///
    /// Its errors are what is not there and the looks that failed, and its warnings what we may not look into.
    pub(crate) fn survey(
        &self,
        mut visit: impl FnMut(Identity, &ProcessRef, Result<Job, Problem>),
    ) -> Diagnostics {
        let mut scopes = Scope::all_of(self);
        if scopes.is_empty() {
            scopes.push(Scope::of_machine());
        }
        let (mut unseen, mut denied, mut seen) = (Diagnostics::default(), None, HashSet::new());
        for scope in scopes {
            let visited = scope.and_then(|scope| {
                if scope.members.is_empty() && !self.pids.is_empty() {
                    return Err(scope.empty);
                }
                for member in scope.named().filter(|member| seen.insert(member.pid)) {
                    let found =
                        unless_gone(self.inspect(&scope, member, &mut denied)).map_err(cannot_look)?;
                    if let Some((identity, job)) = found.flatten() {
                        visit(identity, member, job);
                    }
                }
                Ok(())
            });
            unseen.errors.extend(visited.err());
        }
        if let Some(hidden) = hidden_processes() {
            unseen.warnings.push(hidden);
        } else if let Some((example, count)) = denied {
            let what = crate::text::counted(count, "process");
            let mut problem = Problem::new(Cause::Permission, format!("no permission to look into {what}"));
            problem.fix = example.fix;
            unseen.warnings.push(problem);
        }
        unseen
    }

    fn inspect(
        &self,
        scope: &Scope,
        member: &ProcessRef,
        denied: &mut Denied,
    ) -> Result<Option<Inspected>, ProcessError> {
        let process = member.open()?;
        let job = match Maps::read(&process) {
            Ok(maps) if Job::is_likely(&maps) => Job::inspect(maps, self.register_library.as_deref()),
            Ok(_) => return Ok(None),
            Err(ProcessError::Denied) => {
                denied.get_or_insert_with(|| (process.denied(), 0)).1 += 1;
                return Ok(None);
            }
            Err(error @ (ProcessError::Gone | ProcessError::System(_))) => return Err(error),
            Err(error) => Err(process.explain(error)),
        };
        if let Some(wanted) = &self.slurm_job
            && !wanted.holds(&process, job.as_ref().ok())?
        {
            return Ok(None);
        }
        let mut identity = Identity::of(&process, job.as_ref().ok(), scope.container.clone(), self);
        if job.is_err() {
            identity.rank = super::rank::rank_without_a_job(&process, &identity.title);
        }
        let is_wanted = |ranks: &super::Ranks| identity.rank.is_some_and(|rank| ranks.contains(rank));
        Ok(self.ranks.as_ref().is_none_or(is_wanted).then_some((identity, job)))
    }
}
