//! Containers: by id through cgroups, for any runtime, and by name through Docker or Podman.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::tree;
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Pid, Process, child};
use crate::text::{clipped, quoted, shown};

const ENGINES: [&str; 2] = ["docker", "podman"];
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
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

type WithMembers = (Container, Vec<Arc<Process>>);

impl Container {
    /// The container of a process, unless it has none or we are in it too.
    pub fn of(process: &Process) -> Option<Self> {
        static OURS: OnceLock<Option<String>> = OnceLock::new();
        let id = process.container()?;
        (OURS.get_or_init(|| Process::ours().ok()?.container()).as_ref() != Some(&id))
            .then_some(Self { id, name: None })
    }

    /// The running container with this name, id or start of an id, and its processes.
    pub fn find(text: &str) -> Result<WithMembers, Problem> {
        // Kubernetes shows ids as `containerd://…`, and Docker shows names as `/vllm`.
        let text = text.trim().rsplit("://").next().unwrap_or(text).trim_matches('/');
        let as_id = Some(text.to_ascii_lowercase())
            .filter(|id| id.len() >= 3 && id.bytes().all(|b| b.is_ascii_hexdigit()));
        let by_id = || as_id.as_deref().map_or(Ok(None), by_id);
        // A short run of hexadecimal digits, such as `cafe`, is more likely a name.
        if let Some(found) = if text.len() >= SHORT_ID { by_id()? } else { None } {
            return Ok(found);
        }
        by_engine(text).or_else(|problem| by_id()?.ok_or(problem))
    }

    /// The member that has the pid `inner` inside.
    pub(super) fn member(&self, members: &[Arc<Process>], inner: Pid) -> Result<Arc<Process>, Problem> {
        members.iter().find(|member| member.status().inner_pid == inner.as_raw()).cloned().ok_or_else(|| {
            let problem =
                Problem::new(Cause::NotFound, format!("container {self} has no process with pid {inner}"))
                    .detail("With a container, a pid means the pid inside.");
            match members.iter().find(|member| member.pid() == inner) {
                Some(member) => problem.fix(
                    Fix::from("use ")
                        .then(Fix::pid(member.status().inner_pid))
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
    for process in Process::all().filter(|process| process.pid() != Pid::this()) {
        if let Some(id) = process.container().filter(|id| id.starts_with(start)) {
            found.entry(id).or_default().push(process);
        }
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
fn by_engine(name: &str) -> Result<WithMembers, Problem> {
    let mut problem =
        Problem::new(Cause::NotFound, format!("no running container is called {}", quoted(name))).fix(
            "`rocattach list` shows the containers that use ROCm. An id works for any runtime, without \
             access to its engine.",
        );
    for engine in ENGINES {
        let arguments = ["container", "inspect", "--format", "{{.Id}} {{.State.Pid}} {{.Name}}", "--", name];
        let Ok(answer) = child::run(Command::new(engine).args(arguments), ENGINE_TIMEOUT) else { continue };
        let words: Vec<_> = answer.stdout.split_whitespace().collect();
        let (true, &[id, pid, name]) = (answer.succeeded(), &words[..]) else {
            let said =
                answer.stderr.lines().find(|line| !line.trim().is_empty()).unwrap_or("nothing, in time");
            problem = problem.detail(format!("{engine} says: {}", clipped(said, 200)));
            continue;
        };
        let container = Container { id: shown(id), name: Some(shown(name.trim_start_matches('/'))) };
        let Some(first) = pid.parse().ok().filter(|pid| *pid > 0).map(Pid::from_raw) else {
            return Err(Problem::new(Cause::NotFound, format!("container {container} is not running")));
        };
        // A rootless engine may give a container no cgroup. Its pid counts only if the engine runs on
        // this machine, where that process is the first of a pid namespace.
        let first = || {
            Process::open(first).ok().filter(|first| {
                first.status().nested && first.status().inner_pid == 1 && first.container().is_none()
            })
        };
        return match by_id(id)?
            .map(|(_, members)| members)
            .or_else(|| first().as_ref().map(tree::with_descendants))
        {
            Some(members) => Ok((container, members)),
            None => Err(Problem::new(
                Cause::NotFound,
                format!("the processes of container {container} cannot be seen from here"),
            )
            .fix(format!("run rocattach on the machine that runs {engine}'s containers, as root."))),
        };
    }
    Err(problem)
}

/// The names of running containers by id, as far as an engine will tell.
pub fn container_names() -> HashMap<String, String> {
    let ask = |engine| {
        child::run(
            Command::new(engine).args(["ps", "--no-trunc", "--format", "{{.ID}} {{.Names}}"]),
            Duration::from_secs(2),
        )
        .ok()
    };
    let answers: Vec<_> = ENGINES.into_iter().filter_map(ask).collect();
    let lines = answers.iter().flat_map(|answer| answer.stdout.lines());
    lines.filter_map(|line| line.split_once(' ')).map(|(id, name)| (id.to_owned(), shown(name))).collect()
}
