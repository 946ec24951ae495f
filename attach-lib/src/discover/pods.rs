//! The pods of a Kubernetes node, from the names of their logs.

use std::collections::HashMap;

use crate::text::for_terminal;

/// The kubelet keeps a link here for each container, whatever the runtime.
const LOGS: &str = "/var/log/containers";
const MOST_LOGS: usize = 1 << 16;

/// `NAMESPACE/POD` for the id of each container that is in a pod, as far as this machine tells.
pub fn pod_names() -> HashMap<String, String> {
    let entries = std::fs::read_dir(LOGS).into_iter().flatten().flatten().take(MOST_LOGS);
    entries.filter_map(|entry| pod_of(&for_terminal(entry.file_name()))).collect()
}

/// Reads `POD_NAMESPACE_CONTAINER-ID.log`. None of the names can hold an underscore.
fn pod_of(log: &str) -> Option<(String, String)> {
    let (names, id) = log.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, _] = names.split('_').collect::<Vec<_>>()[..] else { return None };
    Some((id.into(), format!("{namespace}/{pod}")))
}
