//! Reaches Kubernetes pods, through `kubectl` and nothing else. Each has a link of its own.

mod enter;
mod kubectl;
mod program;
mod quantity;
mod receive;
mod spec;

use std::sync::{Arc, Mutex, PoisonError};

use attach_lib::text::quoted;
use attach_lib::{Cause, Options, Problem};
use serde_json::Value;

use super::link::{Mouth, Pipes};
use super::roster::Roster;
use super::wire::{Order, Request};
use crate::args::{PodArgs, Task};
use crate::interrupts::Interrupts;
use crate::progress;
use crate::render;
use enter::{Entered, Entry};
use kubectl::Kubectl;
use program::Program;
use receive::Receiver;
pub use receive::Windows;
use spec::{Pod, Target};

/// How many pods are entered at once.
const AT_ONCE: usize = 16;

/// The pods that a command is for, and what it asks of them.
pub struct Errand<'a> {
    pub pods: &'a PodArgs,
    pub container: Option<&'a str>,
    pub task: &'a Task,
    pub options: &'a Options,
}

/// Starts this program in each pod, and then sends all the request. Results go to `windows`.
pub fn reach(
    errand: &Errand<'_>,
    windows: Option<Windows>,
    interrupts: &Interrupts,
) -> Result<Roster, Problem> {
    let pods = find(errand.pods, interrupts)?;
    let program = Program::read().map_err(|error| {
        Problem::new(Cause::System, format!("cannot read rocattach's own files: {error}"))
    })?;
    let (mut roster, mut targets, windows) = (Roster::new("pod"), Vec::new(), windows.map(Arc::new));
    for target in pods.iter().flat_map(|pod| pod.targets(errand.container)) {
        match target {
            Ok(target) => targets.push(target),
            Err(problem) => roster.unreached.push(problem),
        }
    }
    let (context, image) = (errand.pods.context.as_deref(), errand.pods.image.as_deref());
    let enter = |target: &Target<'_>| {
        let kubectl = Kubectl { context, namespace: Some(target.pod.namespace()), interrupts };
        let Entered { link, pipes: Pipes { to, from }, helper } =
            Entry { kubectl: &kubectl, target, program: &program, image }.enter()?;
        Ok((link, Mouth::open(to, true).map_err(no_thread)?, from, helper))
    };
    let line = |elapsed| format!("starting in the pods: {}", render::seconds(elapsed));
    for (target, entered) in progress::with_reminders(line, || some_at_once(&targets, enter)) {
        let added = entered.and_then(|(link, mouth, from, helper)| {
            let (task, options) = (errand.task.clone(), errand.options.clone());
            let request = Request { task, options, pod: Some(target.berth(helper.is_some())) };
            mouth.order(&Order::Run(Box::new(request)));
            let pod = Some(format!("{}/{}", target.pod.namespace(), target.pod.name()));
            let mut selector = PodArgs { pod, labels: None, namespace: None, ..errand.pods.clone() }
                .selector()
                .unwrap_or_default();
            if errand.container.is_some() || target.label != target.pod.name() {
                selector += &format!(" --container {}", quoted(target.container()));
            }
            let receiver = Receiver {
                name: target.label.clone(),
                selector,
                mouth: mouth.clone(),
                windows: windows.clone(),
            };
            roster
                .add((link, mouth), vec![target.label.clone()], move |events| receiver.read(from, events))
                .map_err(no_thread)
        });
        roster.unreached.extend(added.err());
    }
    roster.unreached.dedup();
    Ok(roster)
}

fn no_thread(error: std::io::Error) -> Problem {
    Problem::new(Cause::System, format!("cannot start a thread: {error}"))
        .fix("raise `ulimit -u`, or select fewer pods.")
}

fn find(args: &PodArgs, interrupts: &Interrupts) -> Result<Vec<Pod>, Problem> {
    let mut kubectl =
        Kubectl { context: args.context.as_deref(), namespace: args.namespace.as_deref(), interrupts };
    if let Some(mut name) = args.pod.as_deref() {
        if let Some((namespace, rest)) = name.split_once('/') {
            if let Some(other) = kubectl.namespace.filter(|other| *other != namespace) {
                let message = format!("--pod names namespace {namespace}, and --namespace {other}");
                return Err(Problem::new(Cause::NotFound, message).fix("leave one of them out."));
            }
            (kubectl.namespace, name) = (Some(namespace), rest);
        }
        return Ok(vec![Pod(kubectl.call(
            &format!("get pod {name}"),
            &["get", "pod", name, "--output=json"],
            "",
        )?)]);
    }
    let labels = args.labels.as_deref().unwrap_or_default();
    let list = kubectl.call(
        "list the pods",
        &["get", "pods", &format!("--selector={labels}"), "--output=json"],
        "",
    )?;
    let items: Vec<Value> = list["items"].as_array().cloned().unwrap_or_default();
    let pods: Vec<_> = items.into_iter().map(Pod).filter(|pod| !pod.is_over()).collect();
    if pods.is_empty() {
        return Err(Problem::new(
            Cause::NotFound,
            format!("no running pod has the labels {}", quoted(labels)),
        )
        .fix(
            "`kubectl get pods --all-namespaces --show-labels` shows them; --namespace chooses among those.",
        ));
    }
    Ok(pods)
}

/// Each item, in their order, with the result of `work` on it.
fn some_at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<(&T, R)> {
    let (queue, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let worker = || {
        while let Some((index, item)) = next() {
            let result = work(item);
            done.lock().unwrap_or_else(PoisonError::into_inner).push((index, (item, result)));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..items.len().min(AT_ONCE) {
            let _ = std::thread::Builder::new().spawn_scoped(scope, worker);
        }
        worker();
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, pair)| pair).collect()
}
