//! The verdict on a window, in words.

use attach_lib::internal::text::{clipped, counted, for_terminal, some_of};

use super::Layout;
use super::names::kernel_names;
use super::units::{percent, time};
use crate::console::{BOLD, WARNING};
use crate::report::process::Process;
use crate::report::verdict::{Delay, Finding, Skew};
use crate::report::window::Window;

const MOST_NAMED: usize = 4;
/// A delay has a time of its own if it took less than this share of the window.
const EPISODE: f64 = 0.6;
/// Idle time at an edge of the window is told from this share on.
const EDGE: f64 = 0.25;
/// The ends of one collective lie no further apart.
const AT_ONCE_NS: u64 = 20_000;

fn listed(names: impl Iterator<Item = String>) -> String {
    let names: Vec<_> = names.map(for_terminal).collect();
    match &names[..] {
        [first @ .., last] if (1..MOST_NAMED).contains(&first.len()) => {
            format!("{} and {last}", first.join(", "))
        }
        _ => some_of(names, MOST_NAMED),
    }
}

/// A process's label, with what else helps to find it.
pub fn described(process: &Process) -> String {
    let pid = process.pid.map(|pid| format!("pid {pid}")).filter(|pid| *pid != process.label);
    let title = process.title.as_ref().map(|title| clipped(title, 30));
    let mut facts = Vec::from_iter([title, pid].into_iter().flatten()).join(", ");
    if let Some(place) = process.container.as_ref().or(process.host.as_ref()) {
        let word = if process.container.is_some() { "in" } else { "on" };
        facts += &format!(" {word} {}", clipped(place, 30));
    }
    for_terminal(if facts.is_empty() {
        process.label.clone()
    } else {
        format!("{} ({})", process.label, facts.trim_start())
    })
}

/// What a delay has cost and when, as in `1.20 s (12.0% of their time) from 3.00 s to 5.00 s`.
fn cost(delay: &Delay, skew: &Skew) -> String {
    let (cost, all) = (delay.cost_ns as f64, skew.compared_ns as f64);
    let [from, to] =
        [delay.start_ns, delay.start_ns.saturating_add(delay.duration_ns)].map(|ns| time(ns as f64));
    let when = if (delay.duration_ns as f64) < EPISODE * all {
        format!(", from {from} to {to}")
    } else {
        String::new()
    };
    format!("{} ({} of their time){when}", time(cost), percent(cost, all))
}

fn of_one(window: &Window, skew: &Skew, delay: &Delay) -> String {
    let gpu = window.processes[delay.process].gpus.iter().find(|gpu| gpu.agent == delay.agent);
    let stall = gpu.and_then(|gpu| gpu.idle.gaps.first()).filter(|gap| gap.duration_ns >= delay.cost_ns / 2);
    let cause = match stall {
        _ if delay.is_explained_by_kernels => "It spends that time in its kernels.".into(),
        Some(gap) => {
            let [length, start] = [gap.duration_ns, gap.start_ns].map(|ns| time(ns as f64));
            format!("Its GPU stalled for {length} at {start}, so look at what its host did then.")
        }
        None => {
            "Its GPU idles for most of that time, so look at its host: its data, CPU and launches.".into()
        }
    };
    format!("That costs them {}. {cause}", cost(delay, skew))
}

/// The finding in one sentence, and the reasons for it.
fn of_skew(window: &Window, skew: &Skew) -> (String, String) {
    let name = |delay: &Delay| window.name_of(delay.process, delay.agent);
    let suspects = listed(skew.delays.iter().map(name));
    let slow = skew.slowest.map(|index| &window.processes[index]).filter(|process| process.gpus.len() == 1);
    let slow = slow.map_or(suspects.clone(), described);
    let ratio = format!("{:.2} times as long", skew.kernel_time_ratio.unwrap_or(1.0));
    let unseen = "There are too few communication kernels to show any waiting.";
    let mut reasons = match (skew.finding, skew.by_communication) {
        (Finding::OthersWait, _) => skew.delays.iter().map(|delay| of_one(window, skew, delay)).collect(),
        (Finding::SlowerKernels, _) => format!("It takes {ratio} for the same kernels. {unseen}"),
        (Finding::NobodyWaits, _) => {
            format!("The same kernels take {ratio} on {suspects}, but the others do not wait longer for it.")
        }
        (Finding::Several, true) => {
            let each = skew.delays.iter().take(MOST_NAMED).map(|delay| {
                let cause = if delay.is_explained_by_kernels { "kernels" } else { "host" };
                format!("For the {cause} of {}: {}.", for_terminal(name(delay)), cost(delay, skew))
            });
            Vec::from_iter(each).join(" ")
        }
        (Finding::Several, false) => format!("They take longer for the same kernels. {unseen}"),
        (Finding::Even, true) => "None waits clearly less in communication than most.".into(),
        (Finding::Even, false) => format!("All take about as long for the same kernels. {unseen}"),
        (Finding::TooShort, _) => {
            let seconds = skew.enough_ns.unwrap_or(0).div_ceil(1_000_000_000);
            format!(
                "It holds only a step or two, in which ranks take turns at waiting. Capture ten steps or more: `--duration {seconds}s`."
            )
        }
        (Finding::Unlike, _) => {
            "The processes share neither collectives nor most of their kernel time.".into()
        }
        (Finding::NotConcurrent, _) => "The processes did not run at the same time.".into(),
    };
    let is_left_out = |(index, process): &(usize, &Process)| {
        !process.ran_apart && skew.compared.binary_search(index).is_err()
    };
    let left_out = listed(
        window.processes.iter().enumerate().filter(is_left_out).map(|(_, process)| process.label.clone()),
    );
    if !left_out.is_empty() && !skew.compared.is_empty() {
        let lack = if skew.by_communication { "collectives in the others' time" } else { "kernels" };
        reasons += &format!(" Not compared, for lack of {lack}: {left_out}.");
    }
    if !window.collectives_by_behaviour.is_empty() {
        let names = kernel_names(window.collectives_by_behaviour.iter().map(|name| &**name), 40);
        reasons += &format!(
            " Taken for communication, since it ends together on the ranks: {}.",
            listed(names.into_iter())
        );
    }
    let finding = match (skew.finding, skew.by_communication) {
        (Finding::OthersWait | Finding::Several, true) => format!("The others wait for {slow}."),
        (Finding::SlowerKernels, _) => format!("The slowest is {slow}."),
        (Finding::Several, _) => format!("The slowest are {slow}."),
        (Finding::TooShort, _) => "The window is too short to tell whether a rank is slow.".into(),
        _ => "There is no clear slow rank.".into(),
    };
    (finding, reasons)
}

/// That GPUs fell silent, and which did so first.
fn of_silence(window: &Window) -> Option<(String, String)> {
    let (first, rest) = window.silent.split_first()?;
    let (name, since) =
        (for_terminal(window.name_of(first.process, first.agent)), time(first.since_ns as f64));
    let whose = if window.processes[first.process].gpus.len() == 1 { "The GPU of " } else { "" };
    let mut reasons = String::new();
    if let Some(second) = rest.first() {
        let (others, later) = (counted(rest.len(), "other"), time((second.since_ns - first.since_ns) as f64));
        reasons = match second.since_ns - first.since_ns {
            ..AT_ONCE_NS => format!("So did {others}, the next at the same moment. "),
            _ => format!("It fell silent first, {later} before the next of {others}. "),
        };
    }
    Some((
        format!("{whose}{name} did nothing from {since} on."),
        reasons + "If the job hangs, `rocattach stacks` shows where.",
    ))
}

/// That a GPU ran nothing for long before its first kernel, or after its last in the part that was asked for.
fn of_edges(window: &Window) -> Option<String> {
    window.processes.iter().enumerate().filter(|(_, it)| !it.ran_apart).find_map(|(index, process)| {
        let ([gpu], watched) = (&process.gpus[..], process.window.as_ref()?) else { return None };
        let [start, first, last, end] = [watched.start, gpu.activity.first, gpu.activity.last, watched.end]
            .map(|it| process.since_origin(it) as f64);
        let (from, to) = if first - start > end - last || !window.silent.is_empty() {
            (start, first)
        } else {
            (last, end)
        };
        let name = for_terminal(window.name_of(index, gpu.agent));
        (to - from > EDGE * (end - start))
            .then(|| format!("The GPU of {name} ran nothing from {} to {}.", time(from), time(to)))
    })
}

/// All that there is to say about a window before its figures.
pub fn text(window: &Window, layout: Layout) -> String {
    let mut text = String::new();
    if let Some((finding, reasons)) = of_silence(window) {
        text += &(layout.styled(WARNING, &finding) + &layout.wrapped(&reasons));
    }
    if let Some(skew) = &window.skew {
        let (finding, reasons) = of_skew(window, skew);
        let is_slow = !skew.delays.is_empty() && skew.finding != Finding::NobodyWaits;
        text += &(layout.styled(if is_slow { WARNING } else { BOLD }, &finding) + &layout.wrapped(&reasons));
    }
    text += &layout.wrapped(&of_edges(window).unwrap_or_default());
    let apart = listed(
        window.processes.iter().filter(|process| process.ran_apart).map(|process| process.label.clone()),
    );
    if !apart.is_empty() {
        text += &layout
            .wrapped(&format!("Left out, as of another run: {apart}. Name a run's own files to see it."));
    }
    if !window.lacks.is_empty() {
        text += &layout
            .styled(WARNING, &format!("This report lacks {}.", for_terminal(window.lacks.join("; and "))));
    }
    text
}
