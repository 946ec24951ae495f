//! The leading end of a fan-out: starts `srun`, gives the orders, and merges the nodes' reports.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use attach_lib::problem::{Cause, Problem};
use attach_lib::text::clipped;

use super::Orders;
use super::nodes::{Nodes, short};
use super::wire::{Message, Order};
use crate::args::CommonArgs;
use crate::console;
use crate::hold::Hold;
use crate::interrupts::Interrupts;
use crate::render::{seconds, tell_news};
use crate::report::Report;

/// How long after the last node is ready they all attach: time for the order to reach them.
const NOTICE: Duration = Duration::from_millis(500);
/// How long the nodes that are ready wait for the others, on top of `--wait`.
const STRAGGLERS: Duration = Duration::from_secs(60);
/// How long `srun` gets to end once the nodes have been told to let go.
const LAST_WORDS: Duration = Duration::from_secs(3);
const LONGEST_REPORT: usize = 256 << 20;

enum Event {
    Stdout(String),
    Stderr(String),
}

#[derive(Default)]
struct Node {
    ready: bool,
    attached: Option<usize>,
    json: String,
    ended: bool,
}

/// Runs this same command on every node, and gives the merged report.
pub fn fan_out(nodes: &Nodes, args: &CommonArgs, orders: Orders, interrupts: &Arc<Interrupts>) -> Report {
    let mut report = match spawn(nodes) {
        Ok(srun) => {
            let (heard, complaints) = lead(srun, nodes, args, &orders, interrupts);
            merge(heard, &complaints, nodes, args, &orders)
        }
        Err(error) => Report::of_error(Problem::new(Cause::System, format!("cannot run srun: {error}"))),
    };
    report
        .processes
        .sort_by(|a, b| (a.who.rank, &a.who.host, a.who.pid).cmp(&(b.who.rank, &b.who.host, b.who.pid)));
    tell_news(&report, report.processes.iter(), &mut HashSet::new());
    report
}

fn spawn(nodes: &Nodes) -> io::Result<Child> {
    let count = nodes.names.len();
    let mut srun = Command::new("srun");
    // An allocation that we happen to be in would shape the step.
    let is_ambient = |name: &[u8]| {
        (name.starts_with(b"SLURM_") && !name.starts_with(b"SLURM_CONF")) || name.starts_with(b"SRUN_")
    };
    std::env::vars_os()
        .filter(|(name, _)| is_ambient(name.as_encoded_bytes()))
        .for_each(|(name, _)| _ = srun.env_remove(name));
    srun.args([
        format!("--jobid={}", nodes.job.id),
        format!("--nodelist={}", nodes.list),
        format!("--nodes={count}"),
        format!("--ntasks={count}"),
    ])
    .args([
        "--overlap",
        "--ntasks-per-node=1",
        "--job-name=rocattach",
        "--export=ALL",
        "--input=all",
        "--mpi=none",
        "--cpu-bind=none",
    ])
    // One node's failure or early end must not take the others down in the middle of a capture.
    .args(["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--quiet"])
    .arg(std::env::current_exe()?)
    .args(std::env::args_os().skip(1))
    .arg("--fanned-out");
    // In a group of its own it does not see Ctrl-C, at which it would kill the nodes' attachers.
    srun.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()
}

fn forward(stream: impl Read + Send + 'static, event: fn(String) -> Event, sender: Sender<Event>) {
    let mut stream = BufReader::new(stream);
    let _ = std::thread::Builder::new().spawn(move || {
        let mut line = Vec::new();
        while matches!(stream.by_ref().take(4096).read_until(b'\n', &mut line), Ok(1..)) {
            let _ =
                sender.send(event(String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(&line)).into()));
            line.clear();
        }
    });
}

/// Gives orders until `srun` ends. Returns what each node said, and the last of what `srun` did.
fn lead(
    mut srun: Child,
    nodes: &Nodes,
    args: &CommonArgs,
    orders: &Orders,
    interrupts: &Arc<Interrupts>,
) -> (BTreeMap<String, Node>, Vec<String>) {
    let (sender, events) = channel();
    srun.stdout.take().into_iter().for_each(|stream| forward(stream, Event::Stdout, sender.clone()));
    srun.stderr.take().into_iter().for_each(|stream| forward(stream, Event::Stderr, sender.clone()));
    drop(sender);
    let (enter, listener) = (orders.enter, interrupts.clone());
    let _ = std::thread::Builder::new().spawn(move || {
        Hold { until: None, enter, processes: &[] }.wait(&listener);
        listener.finish();
    });

    let mut heard: BTreeMap<_, _> =
        nodes.names.iter().map(|name| (short(name).to_owned(), Node::default())).collect();
    let mut complaints = Vec::new();
    let mut stdin = srun.stdin.take();
    let mut order =
        |order: Order| stdin.iter_mut().for_each(|stdin| _ = stdin.write_all(order.line().as_bytes()));
    let (start, patience) =
        (Instant::now(), interrupts.patience(args.timeout.saturating_mul(3).saturating_add(STRAGGLERS)));
    let (mut started, mut announced, mut finishing, mut letting_go) =
        (orders.stopping, false, None, None::<Instant>);
    console::status(&format!(
        "Running on {} node{} of job {} through srun.",
        heard.len(),
        if heard.len() == 1 { "" } else { "s" },
        nodes.job
    ));

    // Listens until `srun` ends, or until there is something to say.
    let mut listen = || loop {
        match events.recv_timeout(Duration::from_millis(50)) {
            Ok(Event::Stdout(line)) => match Message::parse(&line)
                .and_then(|(name, message)| Some((heard.get_mut(name)?, message)))
            {
                Some((node, Message::Piece(piece))) => {
                    node.json.extend((node.json.len() < LONGEST_REPORT).then_some(piece));
                    continue;
                }
                Some((node, Message::Ready)) => node.ready = true,
                Some((node, Message::Attached(count))) => node.attached = Some(count),
                Some((node, Message::End)) => node.ended = true,
                None => {}
            },
            Ok(Event::Stderr(line)) => {
                complaints = complaints
                    .drain(complaints.len().saturating_sub(4)..)
                    .chain([clipped(&line, 200)])
                    .collect()
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        let overdue = start.elapsed() > STRAGGLERS + orders.wait.unwrap_or_default();
        if !started && (overdue || heard.values().all(|node| node.ready || node.ended)) {
            started = true;
            order(Order::StartAt(
                orders
                    .start_at
                    .into_iter()
                    .chain([SystemTime::now() + NOTICE])
                    .max()
                    .unwrap_or_else(SystemTime::now),
            ));
        }
        // A step that has not begun by now is waiting for resources that the job does not give up.
        if finishing.is_none()
            && (interrupts.must_finish()
                || (overdue && !orders.stopping && heard.values().all(|node| !node.ready)))
        {
            finishing = Some(Instant::now());
            order(Order::Finish);
        }
        let never_began = finishing.is_some() && !orders.stopping && heard.values().all(|node| !node.ready);
        let since = finishing.or(orders.stopping.then_some(start));
        if letting_go.is_none()
            && (never_began || since.is_some_and(|since| patience.is_over(since.elapsed())))
        {
            letting_go = Some(Instant::now());
            order(Order::LetGo);
        }
        if letting_go.is_some_and(|since| since.elapsed() > LAST_WORDS) {
            return None;
        }
        let attached: usize = heard.values().filter_map(|node| node.attached).fold(0, usize::saturating_add);
        if !announced
            && attached > 0
            && heard.values().all(|node| node.attached.is_some() || node.ended || !node.ready)
        {
            announced = true;
            return orders
                .holding
                .as_ref()
                .map(|until| format!("Attached to {attached} processes. Capturing {until}"));
        }
    };
    let line = |elapsed| format!("waiting for the nodes: {}", seconds(elapsed));
    while let Some(news) = if orders.enter { listen() } else { console::with_progress(line, &mut listen) } {
        console::status(&news);
    }
    if letting_go.is_some() {
        let _ = srun.kill();
    }
    let _ = srun.wait();
    (heard, complaints)
}

fn merge(
    heard: BTreeMap<String, Node>,
    complaints: &[String],
    nodes: &Nodes,
    args: &CommonArgs,
    orders: &Orders,
) -> Report {
    let (mut merged, mut silent, mut absent) = (Report::default(), Vec::new(), Vec::new());
    for (name, node) in heard {
        let Some(report) = serde_json::from_str::<Report>(&node.json).ok().filter(|_| node.ended) else {
            merged.lost |= node.ready || orders.stopping;
            silent.push(name);
            continue;
        };
        let named = |problem: Problem| Problem { message: format!("{name}: {}", problem.message), ..problem };
        // A node has only its own ranks, and may have nothing to stop. The whole is judged below.
        let is_partial_view = |problem: &Problem| {
            matches!(problem.cause, Cause::NotFound | Cause::NotRocm)
                && (args.ranks.is_some() || orders.stopping)
        };
        let (partial, real): (Vec<_>, Vec<_>) = report.errors.into_iter().partition(is_partial_view);
        absent.extend(partial.into_iter().map(named));
        merged.errors.extend(real.into_iter().map(named));
        merged.warnings.extend(report.warnings.into_iter().map(named));
        merged.processes.extend(report.processes);
    }
    let had_session = |row: &crate::report::Row| {
        row.error
            .as_ref()
            .is_none_or(|problem| !matches!(problem.cause, Cause::NoSession | Cause::NotListening))
    };
    if orders.stopping && merged.processes.iter().any(had_session) {
        merged.processes.retain(had_session);
    }
    let ranks = merged.processes.iter().filter_map(|row| row.who.rank);
    match &args.ranks {
        Some(wanted) if !orders.stopping => merged.errors.extend(wanted.missing(ranks)),
        None if !orders.stopping => {
            merged.errors.extend(attach_lib::discover::Ranks::up_to(ranks.clone().max()).missing(ranks))
        }
        _ if merged.processes.is_empty() => merged.errors.extend(absent),
        _ => {}
    }
    if !silent.is_empty() {
        let problem = Problem::new(Cause::Abandoned, format!("no result from node {}", silent.join(", ")));
        let fix = if merged.lost {
            format!(
                "a session may still be open there: `rocattach stop --slurm-job {}` ends it and delivers its results.",
                nodes.job
            )
        } else {
            "run this as the job's user, with rocattach at a path that every node has.".into()
        };
        merged.errors.push(problem.details(complaints.iter().cloned()).fix(fix));
    }
    merged
}
