//! What a pod's JSON says of the containers to capture in.

use std::time::SystemTime;

use attach_lib::internal::text::for_terminal;
use attach_lib::{Cause, Problem};
use serde_json::{Value, json};

use super::limits::{Limits, Medium, Volume};
use super::objects::{Container, Pod, Resources, State, Status};
use super::quantity;
use crate::fleet::wire::Placement;

/// What the names of our ephemeral containers start with.
pub const HELPER: &str = "rocattach-";

/// A uid and a gid.
pub type User = (u64, u64);

/// One running container of a pod.
pub struct JobContainer<'a> {
    pub pod: &'a Pod,
    /// The pod's name, and the container's too if the pod has several targets.
    pub label: String,
    spec: &'a Container,
    status: &'a Status,
}

/// An ephemeral container of ours.
pub struct Helper<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub user: Option<User>,
    /// It has none while the kubelet has not seen it.
    pub state: State,
}

/// A limit, where 0 means none.
fn limit(text: &str) -> Option<u64> {
    quantity::bytes(text).filter(|bytes| *bytes > 0)
}

impl Pod {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    /// Whether it has run to its end.
    pub fn is_over(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// The container that is named, or else those that have a GPU or have opted in, or else kubectl's default.
    pub fn targets(&self, wanted: Option<&str>) -> Vec<Result<JobContainer<'_>, Problem>> {
        let is_for_gpus = |container: &&Container| {
            container
                .resources
                .limits
                .iter()
                .any(|(name, count)| name.starts_with("amd.com/") && count != "0")
                || !container.resources.claims.is_empty()
                || container.env.iter().any(|variable| variable.name == "ROCP_TOOL_ATTACH")
        };
        let mut names: Vec<_> =
            self.spec.containers.iter().filter(is_for_gpus).map(|it| it.name.as_str()).collect();
        if names.is_empty() || wanted.is_some() {
            let default = self.metadata.annotations.get("kubectl.kubernetes.io/default-container");
            let default = default.or(self.spec.containers.first().map(|first| &first.name));
            names = vec![wanted.or(default.map(String::as_str)).unwrap_or_default()];
        }
        let label =
            |name| if names.len() > 1 { format!("{}/{name}", self.name()) } else { self.name().into() };
        names.iter().map(|name| self.target(name, for_terminal(label(name)))).collect()
    }

    fn target(&self, name: &str, label: String) -> Result<JobContainer<'_>, Problem> {
        let (pod, containers) = (self.name(), &self.spec.containers);
        let Some(spec) = containers.iter().find(|container| container.name == name) else {
            let names: Vec<_> = containers.iter().map(|it| it.name.as_str()).collect();
            let problem = Problem::new(Cause::NotFound, format!("pod {pod} has no container {name}"));
            return Err(problem.fix(format!("give --container {}.", names.join(" or "))));
        };
        match self.status.container_statuses.iter().find(|status| status.name == name) {
            Some(status) if status.state.running.is_some() => {
                Ok(JobContainer { pod: self, label, spec, status })
            }
            status => {
                let reason =
                    status.map(|status| status.state.why().reason).filter(|reason| !reason.is_empty());
                let message = format!(
                    "container {name} of pod {pod} is not running: {}",
                    reason.unwrap_or(self.status.phase.clone())
                );
                Err(Problem::new(Cause::NotFound, message)
                    .fix(format!("`kubectl describe pod -n {} {pod}` says more.", self.namespace())))
            }
        }
    }

    /// Our ephemeral containers beside a container, the newest first.
    pub fn helpers(&self, beside: &str) -> Vec<Helper<'_>> {
        let mut helpers = Vec::new();
        for Container { name, image, target_container_name, security_context: context, .. } in
            self.spec.ephemeral_containers.iter().rev()
        {
            if name.starts_with(HELPER) && target_container_name == beside {
                let status =
                    self.status.ephemeral_container_statuses.iter().find(|status| status.name == *name);
                let user = context["runAsUser"].as_u64().zip(context["runAsGroup"].as_u64());
                helpers.push(Helper {
                    name,
                    image,
                    user,
                    state: status.map(|it| it.state.clone()).unwrap_or_default(),
                });
            }
        }
        helpers
    }
}

impl JobContainer<'_> {
    pub fn container(&self) -> &str {
        &self.spec.name
    }

    pub fn id(&self) -> &str {
        self.status.container_id.rsplit('/').next().unwrap_or_default()
    }

    /// Whether root in it may trace any user's processes.
    pub fn may_trace_all(&self) -> bool {
        let context = &self.spec.security_context;
        let mut added =
            context["capabilities"]["add"].as_array().into_iter().flatten().filter_map(Value::as_str);
        context["privileged"] == true
            || added.any(|name| matches!(name.trim_start_matches("CAP_"), "SYS_PTRACE" | "ALL"))
    }

    /// Whom it seems to run as. Where only its image knows, nobody, who can look that up.
    pub fn likely_user(&self) -> User {
        let id = |reported: &str, asked: &str| {
            let contexts = [&self.spec.security_context, &self.pod.spec.security_context];
            self.status.user["linux"][reported].as_u64().or(contexts.iter().find_map(|it| it[asked].as_u64()))
        };
        match id("uid", "runAsUser") {
            Some(uid) => (uid, id("gid", "runAsGroup").unwrap_or(0)),
            None => (65534, 65534),
        }
    }

    /// The `securityContext` of a container that may trace its processes of `user`, and do no more.
    pub fn security_context(&self, (uid, gid): User) -> Value {
        let mut context = Value::Object(self.spec.security_context.as_object().cloned().unwrap_or_default());
        (context["runAsUser"], context["runAsGroup"]) = (uid.into(), gid.into());
        // Its own root is where this program and the results lie.
        context["readOnlyRootFilesystem"] = false.into();
        // Root can trace only a process whose capabilities it has too.
        if uid != 0 {
            context["capabilities"] = json!({"drop": ["ALL"]});
            (context["privileged"], context["allowPrivilegeEscalation"]) = (false.into(), false.into());
            context["runAsNonRoot"] = true.into();
        }
        context
    }

    pub fn placement(&self, in_ephemeral_container: bool, selector: &str) -> Placement {
        let (container, selector) = (self.container().to_owned(), selector.into());
        let outbox = format!("rocattach-results-{}-{container}", self.pod.metadata.uid);
        Placement {
            container,
            container_id: self.id().into(),
            in_ephemeral_container,
            selector,
            outbox,
            limits: self.limits(),
        }
    }

    pub fn limits(&self) -> Limits {
        let pod = &self.pod.spec;
        let of = |resources: &Resources, name: &str| limit(resources.limits.get(name)?);
        let mut volumes = Vec::new();
        for mount in &self.spec.volume_mounts {
            let volume = pod.volumes.iter().find(|volume| volume.name == mount.name);
            let empty = volume.and_then(|volume| volume.empty_dir.as_ref());
            let medium = match empty.map(|empty| empty.medium.as_str()) {
                Some("") => Medium::Disk,
                Some("Memory") => Medium::Memory,
                None if volume
                    .is_some_and(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some()) =>
                {
                    Medium::Claim
                }
                _ => Medium::Other,
            };
            // What else is in a volume of which only a part is mounted cannot be measured.
            let is_part = mount.sub_path.is_some() || mount.sub_path_expr.is_some();
            let limit =
                empty.and_then(|empty| limit(&empty.size_limit)).map(|limit| if is_part { 0 } else { limit });
            volumes.push(Volume { path: mount.mount_path.clone(), medium, limit });
        }
        if !volumes.iter().any(|volume| volume.path == std::path::Path::new("/dev/shm")) {
            volumes.push(Volume { path: "/dev/shm".into(), medium: Medium::Memory, limit: None });
        }
        let storages = pod.containers.iter().filter_map(|it| of(&it.resources, "ephemeral-storage"));
        let started =
            self.status.state.running.as_ref().and_then(|it| humantime::parse_rfc3339(&it.started_at).ok());
        let started = started.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Limits {
            volumes,
            storage: of(&self.spec.resources, "ephemeral-storage").or(storages.reduce(u64::saturating_add)),
            memory: of(&self.spec.resources, "memory").or(of(&pod.resources, "memory")),
            started: started.unwrap_or_default().as_secs() as i64,
        }
    }
}
