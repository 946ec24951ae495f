//! The parts of a pod's JSON that we read. Any of them may be absent.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

/// Declares objects whose fields are in camel case, and have defaults.
macro_rules! objects {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type),*
        }
    )*};
}

/// What `kubectl get pods` prints.
#[derive(Deserialize)]
pub struct PodList {
    pub items: Vec<Pod>,
}

/// A pod.
#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    #[serde(default)]
    pub status: PodStatus,
}

objects! {
    Metadata { name: String, namespace: String, uid: String, annotations: HashMap<String, String> }
    PodSpec {
        containers: Vec<Container>,
        ephemeral_containers: Vec<Container>,
        volumes: Vec<PodVolume>,
        resources: Resources,
        security_context: Value,
    }
    Container {
        name: String,
        image: String,
        target_container_name: String,
        env: Vec<Named>,
        resources: Resources,
        volume_mounts: Vec<Mount>,
        // It is copied as a whole, with whatever it holds.
        security_context: Value,
    }
    Named { name: String }
    Resources { limits: HashMap<String, String>, claims: Vec<Named> }
    Mount { name: String, mount_path: PathBuf, sub_path: Option<String>, sub_path_expr: Option<String> }
    PodVolume { name: String, empty_dir: Option<EmptyDir>, persistent_volume_claim: Option<Value>, ephemeral: Option<Value> }
    EmptyDir { medium: String, size_limit: String }
    PodStatus { phase: String, container_statuses: Vec<Status>, ephemeral_container_statuses: Vec<Status> }
    Status { name: String, #[serde(rename = "containerID")] container_id: String, state: State, user: Value }
    State { running: Option<Running>, waiting: Option<Why>, terminated: Option<Why> }
    Running { started_at: String }
    Why { reason: String, message: String }
}

impl State {
    /// Why it does not run, as far as that is known.
    pub fn why(&self) -> Why {
        self.terminated.clone().or(self.waiting.clone()).unwrap_or_default()
    }
}
