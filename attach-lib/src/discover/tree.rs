//! A process's descendants.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use crate::process::{Pid, Process};
use crate::session::in_parallel;

/// `root` and its descendants, breadth first. This process is left out.
pub(super) fn with_descendants(root: &Arc<Process>) -> Vec<Arc<Process>> {
    let by_parent = OnceLock::new();
    let children_of = |parent: &Process| {
        let listed =
            || by_parent.get_or_init(all_by_parent).get(&parent.pid().as_raw()).cloned().unwrap_or_default();
        parent
            .children()
            .unwrap_or_else(listed)
            .into_iter()
            .map(|pid| (parent.pid(), pid))
            .collect::<Vec<_>>()
    };
    let (mut found, mut generation) = (vec![root.clone()], children_of(root));
    let mut seen = HashSet::from([root.pid(), Pid::this()]);
    while !generation.is_empty() {
        let opened =
            in_parallel(generation.drain(..).filter(|(_, pid)| seen.insert(*pid)), |(parent, pid)| {
                // A pid may have gone to a stranger since it was listed.
                let child =
                    Process::open(pid).ok().filter(|child| child.status().parent == parent.as_raw())?;
                Some((children_of(&child), child))
            });
        for (children, process) in opened.into_iter().flatten() {
            generation.extend(children);
            found.push(process);
        }
    }
    found
}

/// Every process by its parent, for kernels that keep no lists of children.
fn all_by_parent() -> HashMap<i32, Vec<Pid>> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for process in Process::all() {
        by_parent.entry(process.status().parent).or_default().push(process.pid());
    }
    by_parent
}
