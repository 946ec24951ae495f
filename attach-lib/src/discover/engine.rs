//! Asks Docker or Podman about containers.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::process::Command;
use std::time::Duration;

use crate::problem::{Cause, Problem};
use crate::process::child::{self, Finished};
use crate::process::{Pid, ProcessError};
use crate::text::{clipped, for_terminal};

const TIMEOUT: Duration = Duration::from_secs(10);
/// What is asked about a container, as both engines spell it.
const FIELDS: &str = "{{.Id}} {{.State.Pid}} {{.Name}} {{json .Config.Labels}}";

/// A container engine's command.
#[derive(Clone, Copy)]
pub(super) struct Engine(&'static str);

/// A container as its engine knows it.
pub(super) struct Known {
    pub id: String,
    pub name: String,
    /// Its first process, or 0 unless it runs.
    pub first: Pid,
    /// The Compose project and service that it runs.
    pub service: Option<(String, String)>,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Engine {
    pub const ALL: [Self; 2] = [Self("docker"), Self("podman")];

    fn ask(self, arguments: &[&str], limit: Duration) -> io::Result<Finished> {
        child::run(Command::new(self.0).args(arguments), limit)
    }

    /// Those of the containers with these names or ids that the engine knows, if it answers.
    pub fn inspect(self, names: &[&str]) -> Vec<Known> {
        let mut known = Vec::new();
        // What is kept of an answer has room for this many, with all their labels.
        for names in names.chunks(64) {
            let arguments = [&["container", "inspect", "--format", FIELDS, "--"], names].concat();
            if let Ok(answer) = self.ask(&arguments, TIMEOUT) {
                known.extend(answer.stdout.lines().filter_map(Known::parse));
            }
        }
        known
    }

    /// The running containers, or nothing if the engine is not installed.
    pub fn running(self) -> Result<Option<Vec<Known>>, Problem> {
        let answer = match self.ask(&["ps", "--no-trunc", "--quiet"], TIMEOUT) {
            Ok(answer) => answer,
            // A directory of PATH that we may not search gives the second.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
                return Ok(None);
            }
            Err(error) => return Err(ProcessError::System(error).into_problem(&format!("cannot run {self}"))),
        };
        if answer.succeeded() {
            return Ok(Some(self.inspect(&Vec::from_iter(answer.stdout.split_whitespace()))));
        }
        let said = answer.stderr.lines().find(|line| !line.trim().is_empty()).unwrap_or("nothing, in time");
        let by_id = "name the container by its id, which `rocattach list` shows and which needs no engine";
        let problem = if said.to_lowercase().contains("permission denied") {
            Problem::new(Cause::Permission, format!("no permission to ask {self}"))
                .fix(format!("run this one command with sudo, or {by_id}."))
        } else {
            Problem::new(Cause::System, format!("{self} does not answer")).fix(format!("{by_id}."))
        };
        Err(problem.detail(format!("{self} says: {}", clipped(said, 200))))
    }
}

impl Known {
    fn parse(line: &str) -> Option<Self> {
        let [id, pid, name, labels] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let labels: HashMap<String, String> = serde_json::from_str(labels).unwrap_or_default();
        let label = |name| labels.get(&format!("com.docker.compose.{name}")).map(for_terminal);
        // An image that Compose has built hands the service's name to any container, and so does `compose run`.
        let is_replica = label("container-number").is_some() && label("oneoff").as_deref() != Some("True");
        Some(Self {
            id: for_terminal(id),
            name: for_terminal(name.trim_start_matches('/')),
            first: Pid::from_raw(pid.parse().ok()?),
            service: if is_replica { label("project").zip(label("service")) } else { None },
        })
    }
}

/// The names of running containers by id, as far as an engine will tell.
pub(super) fn container_names() -> HashMap<String, String> {
    let arguments = ["ps", "--no-trunc", "--format", "{{.ID}} {{.Names}}"];
    let ask = |engine: Engine| engine.ask(&arguments, Duration::from_secs(2)).ok();
    let answers: Vec<_> = Engine::ALL.into_iter().filter_map(ask).collect();
    let lines = answers.iter().flat_map(|answer| answer.stdout.lines());
    lines
        .filter_map(|line| line.split_once(' '))
        .map(|(id, name)| (id.to_owned(), for_terminal(name)))
        .collect()
}
