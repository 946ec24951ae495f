//! Reaches Kubernetes pods, through `kubectl` and nothing else. Each has a link of its own.

mod enter;
mod kubectl;
mod program;
mod quantity;
mod receive;
mod spec;

use std::sync::Arc;

use attach_lib::text::quoted;
use attach_lib::{Cause, Options, Problem};
use serde_json::Value;

use super::link::{Downlink, Pipes};
use super::roster::Roster;
use super::wire::{Order, Request};
use crate::args::{PodArgs, Task};
use crate::interrupts::Interrupts;
use crate::{parallel, progress, render};
use enter::{Entered, Entry};
use kubectl::Kubectl;
use program::Program;
use receive::Receiver;
pub use receive::Windows;
use spec::{Pod, Target};

/// How many pods are entered at once.
const AT_ONCE: usize = 16;

/// The pods that a command is for, and what it asks of them.
pub struct PodTask<'a> {
    pub pods: &'a PodArgs,
    pub container: Option<&'a str>,
    pub task: &'a Task,
    pub options: &'a Options,
}

/// Starts this program in each pod, and then sends all the request. Results go to `windows`.
pub fn reach(
    pod_task: &PodTask<'_>,
    windows: Option<Windows>,
    interrupts: &Interrupts,
) -> Result<Roster, Problem> {
    let pods = find(pod_task.pods, interrupts)?;
    let program = Program::read().map_err(|error| {
        Problem::new(Cause::System, format!("cannot read rocattach's own files: {error}"))
    })?;
    let (mut roster, mut targets, windows) = (Roster::of_pods(), Vec::new(), windows.map(Arc::new));
    for target in pods.iter().flat_map(|pod| pod.targets(pod_task.container)) {
        match target {
            Ok(target) => targets.push(target),
            Err(problem) => roster.unreached.push(problem),
        }
    }
    let (context, image) = (pod_task.pods.context.as_deref(), pod_task.pods.image.as_deref());
    let enter = |target: &Target<'_>| {
        let kubectl = Kubectl { context, namespace: Some(target.pod.namespace()), interrupts };
        let Entered { link, pipes: Pipes { to, from }, helper } =
            Entry { kubectl: &kubectl, target, program: &program, image }.enter()?;
        Ok((link, Downlink::open(to, true).map_err(no_thread)?, from, helper))
    };
    let line = |elapsed| format!("starting in the pods: {}", render::seconds(elapsed));
    let entered = progress::with_reminders(line, || parallel::map(&targets, AT_ONCE, enter));
    for (target, entered) in targets.iter().zip(entered) {
        let added = entered.and_then(|(link, downlink, from, helper)| {
            let (task, options) = (pod_task.task.clone(), pod_task.options.clone());
            let request = Request { task, options, pod: Some(target.placement(helper.is_some())) };
            downlink.order(&Order::Run(Box::new(request)));
            let pod = Some(format!("{}/{}", target.pod.namespace(), target.pod.name()));
            let mut selector = PodArgs { pod, labels: None, namespace: None, ..pod_task.pods.clone() }
                .selector()
                .unwrap_or_default();
            if pod_task.container.is_some() || target.label != target.pod.name() {
                selector += &format!(" --container {}", quoted(target.container()));
            }
            let receiver = Receiver {
                name: target.label.clone(),
                selector,
                downlink: downlink.clone(),
                windows: windows.clone(),
            };
            roster
                .add((link, downlink), vec![target.label.clone()], move |events| receiver.read(from, events))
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
