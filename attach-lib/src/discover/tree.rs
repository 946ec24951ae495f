//! The processes of a tree, or of the whole machine. One that has exited is skipped; an error is an error.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::process::{Pid, Process, ProcessError, ProcessRef, unless_gone};

/// `root` and its descendants, breadth first. This process is left out.
pub(super) fn with_descendants(root: ProcessRef) -> Result<Vec<ProcessRef>, ProcessError> {
    match unless_gone(root.open())? {
        Some(process) => below(root, process.children()),
        None => Ok(vec![root]),
    }
}

/// The same for a root whose `children` have been read, or cannot be: some kernels keep no lists of them.
pub(super) fn below(root: ProcessRef, children: Option<Vec<Pid>>) -> Result<Vec<ProcessRef>, ProcessError> {
    let mut by_parent = None;
    let (mut found, mut parents) = (vec![root], VecDeque::from([(root.pid.as_raw(), children)]));
    let mut seen = HashSet::from([root.pid, Pid::this()]);
    while let Some((parent, mut children)) = parents.pop_front() {
        if children.is_none() {
            if by_parent.is_none() {
                by_parent = Some(all_by_parent()?);
            }
            children = by_parent.as_mut().and_then(|all| all.remove(&parent));
        }
        for pid in children.unwrap_or_default() {
            // A pid may have gone to a stranger since it was listed.
            if seen.insert(pid)
                && let Some(process) = unless_gone(Process::open(pid))?
                // This takes as many descriptors as reading the lists, and reports a lack of them.
                && let Some(child) = unless_gone(ProcessRef::of(&process))?
                && child.parent == parent
            {
                found.push(child);
                parents.push_back((pid.as_raw(), process.children()));
            }
        }
    }
    Ok(found)
}

/// Every process by its parent, for kernels that keep no lists of children.
fn all_by_parent() -> Result<HashMap<i32, Vec<Pid>>, ProcessError> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for process in all_that(|_| Ok(true))? {
        by_parent.entry(process.parent).or_default().push(process.pid);
    }
    Ok(by_parent)
}

/// The other processes that pass `test`, of those that `/proc` shows us and `test` may look into.
pub(super) fn all_that(
    mut test: impl FnMut(&std::sync::Arc<Process>) -> Result<bool, ProcessError>,
) -> Result<Vec<ProcessRef>, ProcessError> {
    let mut found = Vec::new();
    let mut sight = |pid| {
        let process = Process::open(pid)?;
        if test(&process)? { ProcessRef::of(&process).map(Some) } else { Ok(None) }
    };
    for pid in Process::all_pids()?.into_iter().filter(|pid| *pid != Pid::this()) {
        match sight(pid) {
            Ok(seen) => found.extend(seen),
            Err(error @ ProcessError::System(_)) => return Err(error),
            // What is wrong with a stranger does not stand in the way of a look at others.
            Err(_) => {}
        }
    }
    Ok(found)
}
