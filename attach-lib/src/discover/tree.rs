//! A process's descendants.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::process::{Pid, Process};

/// `root` and its descendants, breadth first. This process is left out.
pub(super) fn with_descendants(root: &Arc<Process>) -> Vec<Arc<Process>> {
    let mut found = vec![root.clone()];
    let mut seen = HashSet::from([root.pid(), Pid::this()]);
    let mut by_parent = None;
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        let children = parent.children().unwrap_or_else(|| {
            by_parent.get_or_insert_with(all_by_parent).remove(&parent.pid().as_raw()).unwrap_or_default()
        });
        let children =
            children.into_iter().filter(|pid| seen.insert(*pid)).filter_map(|pid| Process::open(pid).ok());
        // A pid may have gone to a stranger since it was listed.
        found.extend(children.filter(|child| child.status().parent == parent.pid().as_raw()));
        next += 1;
    }
    found
}

/// Every process by its parent, for kernels that keep no lists of children.
fn all_by_parent() -> HashMap<i32, Vec<Pid>> {
    let mut by_parent = HashMap::<_, Vec<_>>::new();
    for process in Process::all().unwrap_or_default().into_iter().filter_map(|pid| Process::open(pid).ok()) {
        by_parent.entry(process.status().parent).or_default().push(process.pid());
    }
    by_parent
}
