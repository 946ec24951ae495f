//! What a pod's JSON says of the containers to capture in.

use std::time::SystemTime;

use attach_lib::text::shown;
use attach_lib::{Cause, Problem};
use serde_json::{Value, json};

use super::quantity;
use crate::fleet::limits::{Limits, Medium, Volume};
use crate::fleet::wire::Placement;

/// What the names of our ephemeral containers start with.
pub const HELPER: &str = "rocattach-";

/// A uid and a gid.
pub type User = (u64, u64);

/// A pod, as the API gives it.
pub struct Pod(pub Value);

/// One running container of a pod.
pub struct Target<'a> {
    pub pod: &'a Pod,
    /// The pod's name, and the container's too if the pod has several targets.
    pub label: String,
    spec: &'a Value,
    status: &'a Value,
}

/// An ephemeral container of ours.
pub struct Helper<'a> {
    pub name: &'a str,
    pub image: &'a str,
    pub user: Option<User>,
    /// `running`, `waiting` or `terminated` as a field, or null while the kubelet has not seen it.
    pub state: &'a Value,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

/// A limit, where 0 means none.
fn limit(value: &Value) -> Option<u64> {
    quantity::bytes(text(value)).filter(|bytes| *bytes > 0)
}

impl Pod {
    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.0["metadata"]["namespace"])
    }

    /// Whether it has run to its end.
    pub fn is_over(&self) -> bool {
        matches!(text(&self.0["status"]["phase"]), "Succeeded" | "Failed")
    }

    /// The container that is named, or else those that have a GPU or have opted in, or else kubectl's default.
    pub fn targets(&self, wanted: Option<&str>) -> Vec<Result<Target<'_>, Problem>> {
        let containers = items(&self.0["spec"]["containers"]);
        let is_for_gpus = |container: &&Value| {
            let mut limits = container["resources"]["limits"].as_object().into_iter().flatten();
            limits.any(|(name, count)| name.starts_with("amd.com/") && count != "0")
                || !named(&container["env"], "ROCP_TOOL_ATTACH").is_null()
        };
        let mut names: Vec<_> = containers.iter().filter(is_for_gpus).map(|it| text(&it["name"])).collect();
        if names.is_empty() || wanted.is_some() {
            let default =
                self.0["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
            names = vec![wanted.or(default).unwrap_or(text(&self.0["spec"]["containers"][0]["name"]))];
        }
        let label =
            |name| if names.len() > 1 { format!("{}/{name}", self.name()) } else { self.name().into() };
        names.iter().map(|name| self.target(name, shown(label(name)))).collect()
    }

    fn target(&self, name: &str, label: String) -> Result<Target<'_>, Problem> {
        let (pod, containers) = (self.name(), &self.0["spec"]["containers"]);
        let (spec, status) = (named(containers, name), named(&self.0["status"]["containerStatuses"], name));
        if spec.is_null() {
            let names: Vec<_> = items(containers).iter().map(|it| text(&it["name"])).collect();
            let problem = Problem::new(Cause::NotFound, format!("pod {pod} has no container {name}"));
            return Err(problem.fix(format!("give --container {}.", names.join(" or "))));
        }
        if status["state"]["running"].is_null() {
            let reasons = ["waiting", "terminated"].map(|state| status["state"][state]["reason"].as_str());
            let why = reasons.into_iter().flatten().next().unwrap_or(text(&self.0["status"]["phase"]));
            let problem =
                Problem::new(Cause::NotFound, format!("container {name} of pod {pod} is not running: {why}"));
            return Err(
                problem.fix(format!("`kubectl describe pod -n {} {pod}` says more.", self.namespace()))
            );
        }
        Ok(Target { pod: self, label, spec, status })
    }

    /// Our ephemeral containers beside a container, the newest first.
    pub fn helpers(&self, beside: &str) -> Vec<Helper<'_>> {
        let mut helpers = Vec::new();
        for spec in items(&self.0["spec"]["ephemeralContainers"]).iter().rev() {
            let (name, context) = (text(&spec["name"]), &spec["securityContext"]);
            if name.starts_with(HELPER) && spec["targetContainerName"] == beside {
                helpers.push(Helper {
                    name,
                    image: text(&spec["image"]),
                    user: context["runAsUser"].as_u64().zip(context["runAsGroup"].as_u64()),
                    state: &named(&self.0["status"]["ephemeralContainerStatuses"], name)["state"],
                });
            }
        }
        helpers
    }
}

impl Target<'_> {
    pub fn container(&self) -> &str {
        text(&self.spec["name"])
    }

    pub fn id(&self) -> &str {
        text(&self.status["containerID"]).rsplit('/').next().unwrap_or_default()
    }

    /// Whether root in it may trace any user's processes.
    pub fn may_trace_all(&self) -> bool {
        let context = &self.spec["securityContext"];
        let is_enough = |name: &Value| matches!(text(name).trim_start_matches("CAP_"), "SYS_PTRACE" | "ALL");
        context["privileged"] == true || items(&context["capabilities"]["add"]).iter().any(is_enough)
    }

    /// Whom it seems to run as. Where only its image knows, nobody, who can look that up.
    pub fn likely_user(&self) -> User {
        let id = |reported: &str, asked: &str| {
            let contexts = [&self.spec["securityContext"], &self.pod.0["spec"]["securityContext"]];
            self.status["user"]["linux"][reported]
                .as_u64()
                .or(contexts.iter().find_map(|it| it[asked].as_u64()))
        };
        match id("uid", "runAsUser") {
            Some(uid) => (uid, id("gid", "runAsGroup").unwrap_or(0)),
            None => (65534, 65534),
        }
    }

    /// The `securityContext` of a container that may trace its processes of `user`, and do no more.
    pub fn security_context(&self, (uid, gid): User) -> Value {
        let mut context =
            Value::Object(self.spec["securityContext"].as_object().cloned().unwrap_or_default());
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

    pub fn placement(&self, is_beside: bool) -> Placement {
        let container = self.container().to_owned();
        let outbox = format!("rocattach-results-{}-{container}", text(&self.pod.0["metadata"]["uid"]));
        Placement { container, container_id: self.id().into(), is_beside, outbox, limits: self.limits() }
    }

    pub fn limits(&self) -> Limits {
        let pod = &self.pod.0["spec"];
        let of = |owner: &Value, resource: &str| limit(&owner["resources"]["limits"][resource]);
        let mut volumes = Vec::new();
        for mount in items(&self.spec["volumeMounts"]) {
            let volume = named(&pod["volumes"], text(&mount["name"]));
            let empty = &volume["emptyDir"];
            let medium = if empty.is_object() {
                match text(&empty["medium"]) {
                    "" => Medium::Disk,
                    "Memory" => Medium::Memory,
                    _ => Medium::Other,
                }
            } else if volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object() {
                Medium::Claim
            } else {
                Medium::Other
            };
            // What else is in a volume of which only a part is mounted cannot be measured.
            let is_part = mount["subPath"].is_string() || mount["subPathExpr"].is_string();
            let limit = limit(&empty["sizeLimit"]).map(|limit| if is_part { 0 } else { limit });
            volumes.push(Volume { path: text(&mount["mountPath"]).into(), medium, limit });
        }
        if !volumes.iter().any(|volume| volume.path == std::path::Path::new("/dev/shm")) {
            volumes.push(Volume { path: "/dev/shm".into(), medium: Medium::Memory, limit: None });
        }
        let storages = items(&pod["containers"]).iter().filter_map(|it| of(it, "ephemeral-storage"));
        let started = humantime::parse_rfc3339(text(&self.status["state"]["running"]["startedAt"]));
        let started = started.ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Limits {
            volumes,
            storage: of(self.spec, "ephemeral-storage").or(storages.reduce(u64::saturating_add)),
            memory: of(self.spec, "memory").or(of(pod, "memory")),
            started: started.unwrap_or_default().as_secs() as i64,
        }
    }
}
