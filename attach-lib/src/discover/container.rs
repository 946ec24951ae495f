//! Containers: by id through cgroups, for any runtime, and by name through Docker or Podman.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::OnceLock;

use super::engine::{Engine, Known};
use super::{cannot_look, hints, tree};
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Pid, Process, Sighting, unless_gone};
use crate::text::quoted;

/// How long an id is where people see it.
const SHORT_ID: usize = 12;

/// A container. It displays as its name, or else as its short id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// Its whole id.
    pub id: String,
    /// Its name, if an engine was asked.
    pub name: Option<String>,
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().or(self.id.get(..SHORT_ID)).unwrap_or(&self.id))
    }
}

type WithMembers = (Container, Vec<Sighting>);

impl Container {
    /// The container of a process, unless it has none or we are in it too.
    pub fn of(process: &Process) -> Option<Self> {
        static OURS: OnceLock<Option<String>> = OnceLock::new();
        let id = process.container().ok()??;
        (OURS.get_or_init(|| Process::ours().ok()?.container().ok()?).as_ref() != Some(&id))
            .then_some(Self { id, name: None })
    }

    /// The running container with this name, id or start of an id, and its processes.
    pub fn find(text: &str) -> Result<Vec<WithMembers>, Problem> {
        // Kubernetes shows ids as `containerd://…`, and Docker shows names as `/vllm`.
        let text = text.trim().rsplit("://").next().unwrap_or(text).trim_matches('/');
        let as_id = Some(text.to_ascii_lowercase())
            .filter(|id| id.len() >= 3 && id.bytes().all(|b| b.is_ascii_hexdigit()));
        let by_id = || as_id.as_deref().map_or(Ok(None), by_id);
        // A short run of hexadecimal digits, such as `cafe`, is more likely a name.
        if let Some(found) = if text.len() >= SHORT_ID { by_id()? } else { None } {
            return Ok(vec![found]);
        }
        by_name(text).or_else(|problem| Ok(vec![by_id()?.ok_or(problem)?]))
    }

    /// The member that has the pid `inner` inside.
    pub(super) fn member(&self, members: &[Sighting], inner: Pid) -> Result<Sighting, Problem> {
        members.iter().find(|member| member.inner_pid == inner.as_raw()).copied().ok_or_else(|| {
            let problem =
                Problem::new(Cause::NotFound, format!("container {self} has no process with pid {inner}"))
                    .detail("With a container, a pid means the pid inside.");
            match members.iter().find(|member| member.pid == inner) {
                Some(member) => problem.fix(
                    Fix::from("use ")
                        .then(Fix::pid(member.inner_pid))
                        .then(format!(", which is what the host's pid {inner} is called there.")),
                ),
                None => problem.fix(
                    fix!["leave out ", Control::Pid, " to take all of its GPU processes."]
                        .or("name no pid to take all of its GPU processes."),
                ),
            }
        })
    }
}

/// The container whose id starts with `start`, found in its processes' cgroups.
fn by_id(start: &str) -> Result<Option<WithMembers>, Problem> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut ids = HashMap::new();
    let members = tree::all_that(|process| {
        ids.extend(process.container()?.filter(|id| id.starts_with(start)).map(|id| (process.pid(), id)));
        Ok(ids.contains_key(&process.pid()))
    });
    for member in members.map_err(cannot_look)? {
        found.entry(ids.remove(&member.pid).unwrap_or_default()).or_default().push(member);
    }
    if found.len() > 1 {
        return Err(Problem::new(
            Cause::NotFound,
            format!("the ids of {} containers start with {start}", found.len()),
        )
        .details(found.into_keys().take(8))
        .fix("give more of the id."));
    }
    Ok(found.pop_first().map(|(id, members)| (Container { id, name: None }, members)))
}

/// Asks each engine that is installed.
fn by_name(name: &str) -> Result<Vec<WithMembers>, Problem> {
    let (mut answered, mut silent) = (false, None);
    for engine in Engine::ALL {
        if let Some(known) = engine.inspect(name) {
            return Ok(vec![members_of(known, engine)?]);
        }
        match engine.running() {
            Ok(None) => {}
            Ok(Some(_)) => answered = true,
            Err(problem) => silent = silent.or(Some(problem)),
        }
    }
    if let Some(problem) = silent {
        let message = format!("container {} cannot be looked up: {}", quoted(name), problem.message);
        return Err(problem.retitled(message));
    }
    let message = if answered {
        format!("no running container is called {}", quoted(name))
    } else {
        format!("container {} cannot be looked up: neither docker nor podman is installed", quoted(name))
    };
    Err(hints::mind_hidden(Problem::new(Cause::NotFound, message)).fix(
        "`rocattach list` shows the containers that use ROCm. An id works for any runtime, without access to \
         its engine.",
    ))
}

/// The processes of a container that an engine knows.
fn members_of(known: Known, engine: Engine) -> Result<WithMembers, Problem> {
    let container = Container { id: known.id, name: Some(known.name) };
    let Some(first) = known.first else {
        return Err(Problem::new(Cause::NotFound, format!("container {container} is not running")));
    };
    if let Some((_, members)) = by_id(&container.id)? {
        return Ok((container, members));
    }
    // A rootless engine may give a container no cgroup. Its pid counts only if the engine runs on
    // this machine, where that process is the first of a pid namespace.
    let members = Process::open(first).and_then(|first| {
        if first.status().nested && first.status().inner_pid == 1 && first.container()?.is_none() {
            tree::with_descendants(Sighting::of(&first)?).map(Some)
        } else {
            Ok(None)
        }
    });
    if let Some(members) = unless_gone(members).map_err(cannot_look)?.flatten() {
        return Ok((container, members));
    }
    let message = format!("the processes of container {container} cannot be seen from here");
    Err(hints::mind_hidden(Problem::new(Cause::NotFound, message))
        .fix(format!("run rocattach on the machine that runs {engine}'s containers, as root.")))
}
