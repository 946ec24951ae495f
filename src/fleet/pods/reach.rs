//! Finds the pods that a command is for, and starts it in each.

use std::io::BufReader;

use attach_lib::internal::Inbox;
use attach_lib::internal::in_parallel_on;
use attach_lib::internal::text::quoted;
use attach_lib::{Cause, Options, Problem};

use super::enter::{Entered, Entrance};
use super::kubectl::Kubectl;
use super::objects::{Pod, PodList};
use super::program::Program;
use super::receive::Receiver;
use super::spec::JobContainer;
use crate::args::{PodArgs, Task};
use crate::fleet::answers::Answers;
use crate::fleet::link::{Downlink, Pipes};
use crate::fleet::roster::{Roster, Watched};
use crate::fleet::wire::{Order, Request};
use crate::interrupts::Interrupts;
use crate::{progress, render};

/// How many pods are entered at once.
const AT_ONCE: usize = 16;

/// The pods that a command is for, and what it asks of them.
pub struct PodTask<'a> {
    pub pods: &'a PodArgs,
    pub container: Option<&'a str>,
    pub task: &'a Task,
    pub options: &'a Options,
}

/// Has pods run a command that only looks.
pub fn ask<T: serde::de::DeserializeOwned>(pod_task: &PodTask<'_>, interrupts: &Interrupts) -> Answers<T> {
    match reach(pod_task, None, interrupts) {
        Ok(roster) => roster.answers(interrupts),
        Err(problem) => (Default::default(), vec![problem]),
    }
}

/// Starts this program in each pod, and then sends all the request. The captures of so many windows go to `inbox`.
pub fn reach(
    pod_task: &PodTask<'_>,
    inbox: Option<(Inbox, u64)>,
    interrupts: &Interrupts,
) -> Result<Roster, Problem> {
    let pods = find(pod_task.pods, interrupts)?;
    let program = Program::read().map_err(|error| {
        Problem::new(Cause::System, format!("cannot read rocattach's own files: {error}"))
    })?;
    let (mut roster, mut targets) = (Roster::new(true, pod_task.task.longest_silence()), Vec::new());
    for target in pods.iter().flat_map(|pod| pod.targets(pod_task.container)) {
        match target {
            Ok(target) => targets.push(target),
            Err(problem) => roster.unreached.push(problem),
        }
    }
    let (context, image) = (pod_task.pods.context.as_deref(), pod_task.pods.image.as_deref());
    let enter = |target: &JobContainer<'_>| {
        let kubectl = Kubectl { context, namespace: Some(target.pod.namespace()), interrupts };
        let Entered { link, pipes: Pipes { to, from }, helper } =
            Entrance { kubectl: &kubectl, target, program: &program, image }.enter()?;
        Ok((link, Downlink::open(to, true).map_err(no_thread)?, from, helper))
    };
    let line = |elapsed| format!("starting in the pods: {}", render::seconds(elapsed));
    let entered = progress::with_reminders(line, || in_parallel_on(AT_ONCE, targets.iter().collect(), enter));
    for (target, entered) in targets.iter().zip(entered) {
        let added = entered.and_then(|(link, downlink, from, helper)| {
            let pod = Some(format!("{}/{}", target.pod.namespace(), target.pod.name()));
            let mut selector = PodArgs { pod, labels: None, namespace: None, ..pod_task.pods.clone() }
                .selector()
                .unwrap_or_default();
            if pod_task.container.is_some() || target.label != target.pod.name() {
                selector += &format!(" --container {}", quoted(target.container()));
            }
            let (task, options) = (pod_task.task.clone(), pod_task.options.clone());
            let request = Request { task, options, pod: Some(target.placement(helper.is_some(), &selector)) };
            downlink.order(&Order::Run(Box::new(request)));
            let (name, from) = (target.label.clone(), Watched::new(from));
            let reads = from.reads.clone();
            let receiver =
                Receiver { name: name.clone(), selector, downlink: downlink.clone(), inbox: inbox.clone() };
            let read = move |heard: &_| _ = receiver.read(BufReader::with_capacity(64 << 10, from), heard);
            roster
                .add((link, downlink), vec![name.clone()], read)
                .map(|()| roster.watch(&name, reads))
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
        return Ok(vec![kubectl.get(&format!("get pod {name}"), &["pod", name])?]);
    }
    let labels = args.labels.as_deref().unwrap_or_default();
    let list: PodList = kubectl.get("list the pods", &["pods", &format!("--selector={labels}")])?;
    let pods: Vec<_> = list.items.into_iter().filter(|pod| !pod.is_over()).collect();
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
