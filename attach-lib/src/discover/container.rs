//! Containers: by id for any runtime, and by name through Docker, Podman, Compose or Apptainer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::engine::{Engine, Known, container_names};
use super::instance::Instance;
use super::{Identity, cannot_look, hints, tree};
use crate::problem::{Cause, Control, Fix, Problem, fix};
use crate::process::{Pid, Process, ProcessError, ProcessRef, unless_gone};
use crate::text::{for_terminal, nearest, quoted};

/// How long an id is where people see it.
const SHORT_ID: usize = 12;

/// A container. It displays as its name, or else as its short id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// Its whole id. An Apptainer instance has none.
    pub id: Option<String>,
    /// Its name, if it was found by that.
    pub name: Option<String>,
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = self.id.as_deref().unwrap_or_default();
        f.write_str(self.name.as_deref().or(id.get(..SHORT_ID)).unwrap_or(id))
    }
}

type WithMembers = (Container, Vec<ProcessRef>);

/// A container's name or id as it was pasted, without what tools put around it.
pub fn tidy_name(text: &str) -> &str {
    // Kubernetes shows ids as `containerd://…`, Apptainer names as `instance://…`, and Docker as `/vllm`.
    text.trim().rsplit("://").next().unwrap_or(text).trim_matches('/')
}

impl Container {
    /// The container of a process, unless it has none or we are in it too.
    pub fn of(process: &Process) -> Option<Self> {
        static OURS: OnceLock<Option<String>> = OnceLock::new();
        let id = process.container().ok()??;
        (OURS.get_or_init(|| Process::ours().ok()?.container().ok()?).as_ref() != Some(&id))
            .then_some(Self { id: Some(id), name: None })
    }

    /// The running container with this name, id or start of an id, or those of a service, with their processes.
    pub fn find(text: &str) -> Result<Vec<WithMembers>, Problem> {
        let text = tidy_name(text);
        let as_id = Some(text.to_ascii_lowercase())
            .filter(|id| id.len() >= 3 && id.bytes().all(|b| b.is_ascii_hexdigit()));
        let by_id = || as_id.as_deref().map_or(Ok(None), by_id);
        // A short run of hexadecimal digits, such as `cafe`, is more likely a name.
        if let Some(found) = if text.len() >= SHORT_ID { by_id()? } else { None } {
            return Ok(vec![found]);
        }
        by_name(text).or_else(|problem| Ok(vec![by_id()?.ok_or(problem)?]))
    }

    /// The container that has this name and id. In a cgroup namespace our own shows no id.
    pub(super) fn in_our_pod(name: &str, id: &str) -> Result<WithMembers, Problem> {
        let container = Self { id: Some(id.into()), name: Some(name.into()) };
        if let Some((_, members)) = by_id(id)? {
            return Ok((container, members));
        }
        let ours = Process::ours().and_then(|us| us.cgroups()).map_err(cannot_look)?;
        let is_beside_us = |process: &Arc<Process>| {
            Ok(process.cgroups()?.iter().zip(&ours).all(|(its, ours)| its.pathname == ours.pathname))
        };
        Ok((container, tree::all_that(is_beside_us).map_err(cannot_look)?))
    }

    /// The member that has the pid `inner` inside.
    pub(super) fn member(&self, members: &[ProcessRef], inner: Pid) -> Result<ProcessRef, Problem> {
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
    Ok(found.pop_first().map(|(id, members)| (Container { id: Some(id), name: None }, members)))
}

/// Asks each engine that is installed, and then looks for what no engine of ours knows.
fn by_name(name: &str) -> Result<Vec<WithMembers>, Problem> {
    let (mut names, mut answered, mut silent, mut stopped) = (BTreeSet::new(), false, None, false);
    for engine in Engine::ALL {
        // An engine also takes a name such as `db` for the start of an id.
        for known in engine.inspect(&[name]).iter().filter(|known| known.name == name) {
            if known.first.as_raw() > 0 {
                return Ok(vec![members_of(known, engine)?]);
            }
            stopped = true;
        }
        match engine.running() {
            Ok(None) => {}
            Ok(Some(running)) => {
                let replicas = replicas_of(name, &running)?;
                if !replicas.is_empty() {
                    return replicas.into_iter().map(|known| members_of(known, engine)).collect();
                }
                answered = true;
                for known in running {
                    names.insert(known.name);
                    names.extend(known.service.map(|(_, service)| service));
                }
            }
            Err(problem) => silent = silent.or(Some(problem)),
        }
    }
    if stopped {
        return Err(Problem::new(Cause::NotFound, format!("container {} is not running", quoted(name))));
    }
    if let Some(found) = by_monitor(name, &mut names)? {
        return Ok(vec![found]);
    }
    let near = nearest(name, names.iter().map(String::as_str), |_| name.len().div_ceil(4).min(3));
    let near = Vec::from_iter(near.into_iter().map(quoted)).join(" or ");
    if let Some(problem) = silent {
        let message = format!("container {} cannot be looked up: {}", quoted(name), problem.message);
        let others = (!near.is_empty()).then(|| format!("Of other containers, did you mean {near}?"));
        return Err(problem.retitled(message).details(others));
    }
    let message = if answered || !names.is_empty() {
        format!("no running container is called {}", quoted(name))
    } else {
        format!("container {} cannot be looked up: neither docker nor podman is installed", quoted(name))
    };
    let fix = if near.is_empty() {
        "`rocattach list` shows the containers that use ROCm. An id works for any runtime, without access to \
         its engine."
            .into()
    } else {
        format!("did you mean {near}?")
    };
    Err(hints::mind_hidden(Problem::new(Cause::NotFound, message)).fix(fix))
}

/// The containers of the Compose service that is called `SERVICE` or `PROJECT/SERVICE`.
fn replicas_of<'a>(name: &str, running: &'a [Known]) -> Result<Vec<&'a Known>, Problem> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for known in running {
        let Some((project, service)) = &known.service else { continue };
        let whole = format!("{project}/{service}");
        if name == service || name == whole {
            services.entry(whole).or_default().push(known);
        }
    }
    if services.len() > 1 {
        let message = format!("{} Compose projects have a service {}", services.len(), quoted(name));
        let choices: Vec<_> = services.keys().take(8).map(quoted).collect();
        return Err(Problem::new(Cause::NotFound, message).fix(format!("name {}.", choices.join(" or "))));
    }
    Ok(services.into_values().flatten().collect())
}

/// The Podman container or Apptainer instance of any user that has this name. Others are added to `names`.
fn by_monitor(name: &str, names: &mut BTreeSet<String>) -> Result<Option<WithMembers>, Problem> {
    let mut found = Vec::new();
    for (id, its_name) in monitored().map_err(cannot_look)? {
        if its_name == name
            && let Some((container, members)) = by_id(&id)?
        {
            found.push((Container { name: Some(name.into()), ..container }, members));
        }
        names.insert(its_name);
    }
    for instance in Instance::all().map_err(cannot_look)? {
        if instance.name == name {
            found.push((
                Container { id: None, name: Some(name.into()) },
                instance.members().map_err(cannot_look)?,
            ));
        }
        names.insert(instance.name);
    }
    // Each user has names of their own.
    let uid_of = |members: &[ProcessRef]| {
        let first = members.iter().find(|member| member.inner_pid == 1)?;
        Some((first.pid, Process::open(Pid::from_raw(first.parent)).ok()?.status().uids[0]))
    };
    let us = nix::unistd::getuid().as_raw();
    let is_ours = |(_, members): &WithMembers| uid_of(members).is_some_and(|(_, uid)| uid == us);
    if found.iter().any(is_ours) {
        found.retain(is_ours);
    }
    if found.len() > 1 {
        let owners = found.iter().filter_map(|(_, members)| uid_of(members)).take(8);
        return Err(Problem::new(
            Cause::NotFound,
            format!("{} containers are called {}", found.len(), quoted(name)),
        )
        .details(owners.map(|(pid, uid)| format!("That of uid {uid} begins with pid {pid}.")))
        .fix(fix!["select one by that pid, with ", Control::Pid, " alone."].or("select one by that pid.")));
    }
    Ok(found.pop())
}

/// The name of each container that a `conmon` watches over, by id.
fn monitored() -> Result<BTreeMap<String, String>, ProcessError> {
    let mut names = BTreeMap::new();
    tree::all_that(|process| {
        if let Some(container) = process.monitored()? {
            names.insert(container.id, for_terminal(&container.name));
        }
        Ok(false)
    })?;
    Ok(names)
}

/// The processes of a running container that an engine knows.
fn members_of(known: &Known, engine: Engine) -> Result<WithMembers, Problem> {
    let container = Container { id: Some(known.id.clone()), name: Some(known.name.clone()) };
    if let Some((_, members)) = by_id(&known.id)? {
        return Ok((container, members));
    }
    // A rootless engine may give a container no cgroup. Its pid counts only if the engine runs on
    // this machine, where that process is the first of a pid namespace.
    let members = Process::open(known.first).and_then(|first| {
        if first.status().nested && first.status().inner_pid == 1 && first.container()?.is_none() {
            tree::with_descendants(ProcessRef::of(&first)?).map(Some)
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

/// Gives processes the names of their containers, as far as those can be found out.
pub fn name_containers(mut processes: Vec<&mut Identity>) {
    if processes.iter().any(|process| process.container_id.is_some()) {
        let mut names = monitored().unwrap_or_default();
        names.extend(container_names());
        for process in &mut processes {
            if let Some(name) = process.container_id.as_ref().and_then(|id| names.get(id)) {
                process.container = Some(name.clone());
            }
        }
    }
    processes.retain(|process| process.container.is_none() && process.inner_pid != process.pid);
    if processes.is_empty() {
        return;
    }
    for instance in Instance::all().unwrap_or_default() {
        let members = instance.members().unwrap_or_default();
        for process in
            processes.iter_mut().filter(|it| members.iter().any(|member| member.pid.as_raw() == it.pid))
        {
            process.container = Some(instance.name.clone());
        }
    }
}
