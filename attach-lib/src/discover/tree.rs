//! A process's descendants.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::process::{Pid, Process};

/// `root` and its descendants, breadth first. This process is left out.
pub(super) fn with_descendants(root: &Arc<Process>) -> Vec<Arc<Process>> {
    let by_parent = LazyCell::new(all_by_parent);
    let mut found = vec![root.clone()];
    let mut seen = HashSet::from([root.pid(), Pid::this()]);
    let mut next = 0;
    while let Some(parent) = found.get(next).cloned() {
        next += 1;
        let listed = || by_parent.get(&parent.pid().as_raw()).cloned().unwrap_or_default();
        for pid in parent.children().unwrap_or_else(listed) {
            // A pid may have gone to a stranger since it was listed.
            if seen.insert(pid)
                && let Ok(child) = Process::open(pid)
                && child.status().parent == parent.pid().as_raw()
            {
                found.push(child);
            }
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
