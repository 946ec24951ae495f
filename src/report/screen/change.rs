//! The comparison with a baseline, for the terminal.

use attach_lib::internal::text::{counted, grouped};

use super::Layout;
use super::names::kernel_names;
use super::tables::{Figures, title};
use super::units::{percent, time};
use crate::console::{BOLD, SCREEN, WARNING};
use crate::report::change::{Change, How, KernelChange};
use crate::report::process::Shares;
use crate::report::window::Window;

/// A change of the share of idle or communication time is told from this size on.
const CLEAR_SHARE: f64 = 0.05;

/// A ratio of times, as in `25.0% longer`.
fn longer(ratio: f64) -> String {
    match ratio {
        2.0.. => format!("{ratio:.1} times as long"),
        1.0.. => format!("{} longer", percent(ratio - 1.0, 1.0)),
        _ => format!("{} less time", percent(1.0 - ratio, 1.0)),
    }
}

fn of_kernel(kernel: &KernelChange) -> String {
    let name = kernel_names([&*kernel.name], 40).concat();
    let (now, old) = (kernel.mean_ns.unwrap_or(0.0), kernel.baseline_mean_ns.unwrap_or(0.0));
    let often = kernel.calls as f64 / kernel.baseline_calls;
    let what = match kernel.how {
        How::Slower | How::Faster => {
            let word = if kernel.how == How::Slower { "slower" } else { "faster" };
            format!(
                "is {word}: a call takes {}, {} instead of {}",
                longer(now / old.max(1.0)),
                time(now),
                time(old)
            )
        }
        How::MoreCalls => format!("is called more often, {often:.2} times as often"),
        How::FewerCalls => format!("is called less often, {often:.2} times as often"),
        How::New => "is new".into(),
        How::Vanished => "has vanished".into(),
    };
    let waiting = if kernel.is_communication && kernel.how == How::Slower {
        " That may be waiting for another rank."
    } else {
        ""
    };
    format!("{name} {what}.{waiting}")
}

/// The finding, and what explains most of it.
fn sentences(change: &Change) -> (String, String) {
    let Some(ratio) = change.time_ratio else {
        return ("The two have no kernel in common.".into(), String::new());
    };
    let direction = if change.is_clear { (ratio - 1.0).signum() as i64 } else { 0 };
    let kernels =
        change.kernels.iter().filter(|kernel| direction == 0 || kernel.added_ns.signum() == direction);
    // Time in a collective is mostly the effect of a change elsewhere.
    let largest = kernels.max_by_key(|kernel| (!kernel.is_communication, kernel.added_ns.unsigned_abs()));
    let (now, old) = (change.now, change.baseline);
    let idle = now.idle_share - old.idle_share / ratio;
    let is_mostly_idle =
        largest.is_none_or(|it| idle.abs() * now.gpu_time_ns as f64 > it.added_ns.unsigned_abs() as f64);
    let mut reasons = Vec::from_iter(largest.map(of_kernel));
    if (now.idle_share - old.idle_share) * direction as f64 >= CLEAR_SHARE && is_mostly_idle {
        let [now, old] = [now, old].map(|shares| percent(shares.idle_share, 1.0));
        reasons.insert(0, format!("The GPUs idle for {now} of the time, and did for {old}."));
    }
    let finding = match (change.is_clear, largest) {
        (true, _) => format!(
            "The job is {}: the same work takes {}.",
            if ratio > 1.0 { "slower" } else { "faster" },
            longer(ratio)
        ),
        (false, Some(_)) => "The same work takes about as long as before.".into(),
        (false, None) => "No change: the two differ only by noise.".into(),
    };
    if change.is_clear && change.kernels.is_empty() {
        reasons.push("No kernel differs by more than noise.".into());
    }
    (finding, reasons.join(" "))
}

/// The whole comparison, with the verdict on the newer window if that finds fault.
pub fn change_text(change: &Change, window: &Window, layout: Layout) -> String {
    let (finding, reasons) = sentences(change);
    let style = if change.is_clear && change.time_ratio > Some(1.0) { WARNING } else { BOLD };
    let mut text = layout.styled(style, &finding) + &layout.wrapped(&reasons);
    if !window.silent.is_empty()
        || !window.lacks.is_empty()
        || window.skew.as_ref().is_some_and(|it| !it.delays.is_empty())
    {
        text += &super::verdict::text(window, layout);
    }
    let most = layout.top.unwrap_or((SCREEN - 6).saturating_sub(text.lines().count()).max(3));
    // Those that save most stand at the end, and matter as much.
    let mut top: Vec<_> = change.kernels.iter().collect();
    top.sort_by_key(|kernel| std::cmp::Reverse(kernel.added_ns.unsigned_abs()));
    top.truncate(most);
    top.sort_by_key(|kernel| std::cmp::Reverse(kernel.added_ns));
    let cells = |kernel: &&KernelChange| {
        let how = match kernel.how {
            How::Slower => "slower".into(),
            How::Faster => "faster".into(),
            How::MoreCalls | How::FewerCalls => {
                format!("{:.2}x calls", kernel.calls as f64 / kernel.baseline_calls)
            }
            How::New => "new".into(),
            How::Vanished => "vanished".into(),
        };
        let [now, old] = [kernel.mean_ns, kernel.baseline_mean_ns].map(|mean| mean.map_or("-".into(), time));
        vec![how, grouped(kernel.calls), time(kernel.added_ns as f64), now, old]
    };
    if !top.is_empty() {
        let (title, titles) = (
            title("KERNELS", top.len(), change.kernels.len()),
            &["CHANGE", "CALLS", "ADDS", "MEAN", "BEFORE"],
        );
        let table = Figures { title, titles, rows: top.iter().map(cells).collect() };
        text += &table.render(layout, |room| kernel_names(top.iter().map(|kernel| &*kernel.name), room));
    }
    let sides = [("now", change.now), ("before", change.baseline)];
    let cells = |(_, it): &(_, Shares)| {
        let shares =
            [it.compute_share, it.communication_share, it.idle_share].map(|share| percent(share, 1.0));
        [&shares[..], &[time(it.gpu_time_ns as f64 / it.gpus.max(1) as f64)]].concat()
    };
    let table = Figures {
        title: "GPU TIME".into(),
        titles: &["COMPUTE", "COMM", "IDLE", "WINDOW"],
        rows: sides.iter().map(cells).collect(),
    };
    text + &table
        .render(layout, |_| sides.map(|(when, it)| format!("{when}, {}", counted(it.gpus, "GPU"))).into())
}
