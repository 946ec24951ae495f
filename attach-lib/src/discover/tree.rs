//! The processes of a tree, or of the whole machine. One that has exited is skipped; an error is an error.

use std::collections::{HashMap, HashSet};

use crate::process::{Pid, Process, ProcessError, Sighting, unless_gone};

/// `root` and its descendants, breadth first. This process is left out.
pub(super) fn with_descendants(root: Sighting) -> Result<Vec<Sighting>, ProcessError> {
    let mut by_parent = None;
    let mut found = vec![root];
    let mut seen = HashSet::from([root.pid, Pid::this()]);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        next += 1;
        let children = match unless_gone(children_of(&parent))? {
            Some(Some(children)) => children,
            Some(None) => {
                if by_parent.is_none() {
                    by_parent = Some(all_by_parent()?);
                }
                by_parent.as_mut().and_then(|all| all.remove(&parent.pid.as_raw())).unwrap_or_default()
            }
            None => continue,
        };
        for pid in children {
            // A pid may have gone to a stranger since it was listed.
            if seen.insert(pid)
                && let Some(child) = unless_gone(Process::open(pid).and_then(|child| Sighting::of(&child)))?
                && child.parent == parent.pid.as_raw()
            {
                found.push(child);
            }
        }
    }
    Ok(found)
}

/// A process's children, unless the kernel's lists of them cannot be had.
fn children_of(parent: &Sighting) -> Result<Option<Vec<Pid>>, ProcessError> {
    // Reading its start time takes as many descriptors as reading the lists, and reports a lack of them.
    Ok(parent.open()?.children())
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
) -> Result<Vec<Sighting>, ProcessError> {
    let mut found = Vec::new();
    let mut sight = |pid| {
        let process = Process::open(pid)?;
        if test(&process)? { Sighting::of(&process).map(Some) } else { Ok(None) }
    };
    for pid in Process::all_pids()?.into_iter().filter(|pid| *pid != Pid::this()) {
        match sight(pid) {
            Ok(sighting) => found.extend(sighting),
            Err(error @ ProcessError::System(_)) => return Err(error),
            // What is wrong with a stranger does not stand in the way of a look at others.
            Err(_) => {}
        }
    }
    Ok(found)
}
