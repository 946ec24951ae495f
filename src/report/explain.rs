//! The comparison of the ranks, in words.

use attach_lib::internal::text::{clipped, for_terminal};

use super::process::Process;
use super::skew::{Finding, Skew};
use super::units::percent;

const MOST_NAMED: usize = 4;

fn listed(processes: &[Process], indices: &[usize]) -> String {
    let mut names: Vec<_> =
        indices.iter().take(MOST_NAMED).map(|index| for_terminal(&processes[*index].label)).collect();
    if indices.len() > MOST_NAMED {
        names.push(format!("{} more", indices.len() - MOST_NAMED));
    }
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => String::new(),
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

/// The finding in one sentence, and the reasons for it.
pub fn explain(processes: &[Process], skew: &Skew) -> (String, String) {
    let suspects = listed(processes, &skew.suspects);
    let slow = skew.slowest.map(|index| described(&processes[index])).unwrap_or_default();
    let ratio = format!("{:.2} times as long", skew.kernel_time_ratio.unwrap_or(1.0));
    let (own, usual) = skew.communication_share.unwrap_or_default();
    let (own, usual) = (percent(own, 1.0), percent(usual, 1.0));
    let unseen = "There are too few communication kernels to show any waiting.";
    let mut reasons = match (skew.finding, skew.by_communication) {
        (Finding::OthersWait, _) => {
            let cause = if skew.is_explained_by_kernels {
                "It spends the difference in its kernels."
            } else {
                "Its GPU idles for most of the difference, so look at its host: its data, CPU and launches."
            };
            format!("They spend {usual} of their time in communication, and it {own}. {cause}")
        }
        (Finding::SlowerKernels, _) => format!("It takes {ratio} for the same kernels. {unseen}"),
        (Finding::NobodyWaits, _) => {
            format!("The same kernels take {ratio} on {suspects}, but the others do not wait longer for it.")
        }
        (Finding::Several, true) => format!("The others wait for {suspects} about equally."),
        (Finding::Several, false) => format!("The same kernels take longer on {suspects}. {unseen}"),
        (Finding::Even, true) => "None waits clearly less in communication than the others.".into(),
        (Finding::Even, false) => format!("All take about as long for the same kernels. {unseen}"),
        (Finding::Unlike, _) => {
            "The processes share neither collectives nor most of their kernel time.".into()
        }
        (Finding::NotConcurrent, _) => "The processes were not captured at the same time.".into(),
    };
    let left_out: Vec<_> =
        (0..processes.len()).filter(|index| skew.compared.binary_search(index).is_err()).collect();
    if !left_out.is_empty() {
        let lack = if skew.by_communication { "collectives" } else { "kernels" };
        reasons += &format!(" Not compared, for lack of {lack}: {}.", listed(processes, &left_out));
    }
    let finding = match skew.finding {
        Finding::OthersWait => format!("The others wait for {slow}."),
        Finding::SlowerKernels => format!("The slowest is {slow}."),
        _ => "There is no clear slow rank.".into(),
    };
    (finding, reasons)
}
