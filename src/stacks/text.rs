//! The stacks for the terminal.

use std::collections::BTreeSet;

use anstyle::Style;
use attach_lib::internal::text::{clipped, counted, for_terminal, some_of};
use attach_lib::{Identity, Ranks};

use super::groups::{Comparison, Doing, Group};
use super::model::{Frame, Process};
use crate::console::{BOLD, SCREEN, WARNING, paragraph};

/// The most groups whose ranks the first sentence names.
const MOST_TOLD: usize = 3;

fn name(frame: &Frame) -> String {
    let place = || format!("{}+{:#x}", frame.library.as_deref().unwrap_or("?"), frame.offset);
    for_terminal(frame.name().map_or_else(place, str::to_owned))
}

/// Some processes, as in `ranks 0-4,6` or `pid 7`.
fn who(processes: &[Process], indices: impl IntoIterator<Item = usize>) -> String {
    let all: Vec<_> = indices.into_iter().map(|index| &processes[index].identity).collect();
    let plural = if all.len() > 1 { "s" } else { "" };
    let ranks: Option<Ranks> = all.iter().map(|it| it.rank).collect();
    let is_twin =
        |a: &Identity, b: &Process| a.rank == b.identity.rank && a.pid != b.identity.pid && b.parent != a.pid;
    let is_own = |who: &Identity| {
        processes
            .iter()
            .filter(|other| is_twin(who, other))
            .all(|it| processes.iter().any(|child| child.parent == it.identity.pid))
    };
    let has_hosts = processes.iter().any(|it| it.identity.host != processes[0].identity.host);
    let pids =
        all.iter().map(|it| if has_hosts { format!("{}:{}", it.host, it.pid) } else { it.pid.to_string() });
    match ranks.filter(|_| all.len() > 1 || all.iter().all(|it| is_own(it))) {
        Some(ranks) => format!("rank{plural} {ranks}"),
        None => for_terminal(format!("pid{plural} {}", some_of(pids, 4))),
    }
}

/// What a group does, as in `waits in read`.
fn does(group: &Group<'_>, is_plural: bool) -> String {
    let Some(frame) = group.frames.first() else { return "cannot be unwound".into() };
    let caller =
        group.frames.iter().skip(1).find(|it| it.name().is_some() && !it.is_system() && !it.is_python());
    let place = match (frame.is_python(), frame.name().is_none(), caller) {
        (true, ..) => "Python".into(),
        (_, true, Some(caller)) => format!("{}, under {}", name(frame), name(caller)),
        _ => name(frame),
    };
    let verbs = match (group.doing, group.threads[0].1.state) {
        (_, 'D') => ["is in uninterruptible sleep", "are in uninterruptible sleep"],
        (_, 'T' | 't') => ["is stopped", "are stopped"],
        (Doing::Busy, _) => ["is busy", "are busy"],
        _ => ["waits", "wait"],
    };
    format!("{} in {}", verbs[usize::from(is_plural)], clipped(&place, 100))
}

fn sentence(processes: &[Process], comparison: &Comparison<'_>) -> String {
    let groups: Vec<_> =
        comparison.telling.iter().map(|(place, whose)| (&comparison.groups[*place], whose)).collect();
    let Some(((usual, most), others)) = groups.split_first() else {
        return "No thread could be read.".into();
    };
    let capital = |text: String| text[..1].to_uppercase() + &text[1..];
    let named = |whose: &BTreeSet<usize>| capital(who(processes, whose.iter().copied()));
    let (count, all) = (usual.processes.len(), comparison.compared.len());
    let noun = if comparison.compared.iter().all(|it| processes[*it].identity.rank.is_some()) {
        "ranks"
    } else {
        "processes"
    };
    let thread = if usual.is_main {
        String::new()
    } else {
        format!(", on the thread {}", for_terminal(&usual.threads[0].1.name))
    };
    if others.is_empty() {
        return match all {
            1 => format!("{} {}.", named(most), does(usual, false)),
            _ => format!("All {all} {noun} {}. None differs.", does(usual, true)),
        };
    }
    let mut text = format!("{count} of {all} {noun} {}{thread}.", does(usual, count > 1));
    for (group, whose) in others.iter().take(MOST_TOLD) {
        let is_plural = whose.len() > 1;
        let [verb, pronoun] = if is_plural { ["do", "they"] } else { ["does", "it"] };
        text += &match does(group, false) == does(usual, false) {
            true => format!(" {} {verb} too, but by other calls.", named(whose)),
            false => format!(" {} {verb} not: {pronoun} {}.", named(whose), does(group, is_plural)),
        };
    }
    text + if others.len() > MOST_TOLD { " More differ." } else { "" }
}

/// A line for each frame. Unless all are wanted, the interpreter's and a library's unnamed ones are folded.
fn lines(frames: &[Frame], is_verbose: bool, width: usize) -> Vec<String> {
    let line = |left: String, right: &str| {
        let right = clipped(&for_terminal(right), 36);
        let room = width - 4 - right.chars().count();
        format!("  {:room$}  {right}", clipped(&left, room)).trim_end().to_owned()
    };
    let library = |frame: &Frame| frame.library.clone().unwrap_or_default();
    if is_verbose {
        let whole = |it: &Frame| {
            format!(
                "  {}  {}+{:#x}",
                for_terminal(it.function.as_deref().or(it.name()).unwrap_or("?")),
                for_terminal(library(it)),
                it.offset
            )
        };
        return frames.iter().map(whole).collect();
    }
    // Every stack starts with these.
    let is_start = |frame: &&Frame| frame.is_system() || frame.function.as_deref() == Some("_start");
    let unnamed_start = usize::from(frames.len() > 2 && frames[frames.len() - 2].is_system());
    let end = frames.len() - unnamed_start;
    let frames = &frames[..(end - frames[..end].iter().rev().take_while(is_start).count()).max(end.min(1))];
    let are_folded = |a: &Frame, b: &Frame| {
        (a.is_python() && b.is_python())
            || (a.library == b.library && a.name().is_none() && b.name().is_none())
    };
    let shown = |run: &[Frame]| match run {
        [only] if !only.is_python() => line(name(only), &library(only)),
        _ if run[0].is_python() => line(format!("({} of the interpreter)", counted(run.len(), "frame")), ""),
        _ => line(format!("({} without names)", counted(run.len(), "frame")), &library(&run[0])),
    };
    frames.chunk_by(are_folded).map(shown).collect()
}

fn title(processes: &[Process], group: &Group<'_>) -> String {
    let (index, first) = group.threads[0];
    let threads = match (group.is_main, group.threads.len() > group.processes.len()) {
        (true, _) => "main thread".into(),
        (false, false) => format!("thread {}", for_terminal(&first.name)),
        (false, true) => format!("{} threads such as {}", group.threads.len(), for_terminal(&first.name)),
    };
    let when = match (group.doing, processes[index].samples) {
        (_, 1) => "in one sample".into(),
        (Doing::Busy, _) => "busy within these calls".into(),
        (_, samples) => format!("in all {samples} samples"),
    };
    format!("{BOLD}{}{BOLD:#}  {threads}, {when}\n", who(processes, group.processes.iter().copied()))
}

/// Who differs, and where each group stands. Unless all is wanted, that fits one screen.
pub fn text(processes: &[Process], comparison: &Comparison<'_>, is_verbose: bool, width: usize) -> String {
    let (width, style) = (width.clamp(60, 120), if comparison.odd.is_empty() { BOLD } else { WARNING });
    let sentence = paragraph("", Style::new(), &sentence(processes, comparison), Some(width));
    let mut text = format!("{style}{}{style:#}\n", sentence.trim_end());
    let is_python =
        |index: &&usize| processes[**index].threads.iter().flat_map(|it| &it.frames).any(Frame::is_python);
    let python = comparison
        .odd
        .iter()
        .chain(&comparison.compared)
        .find(is_python)
        .map(|index| &processes[*index].identity);
    let mut end = python.map_or(String::new(), |it| {
        let has_hosts =
            processes.iter().any(|other| other.identity.host != attach_lib::internal::host_name());
        format!(
            "For its Python frames{}: py-spy dump --pid {}\n",
            if has_hosts { format!(", on {}", for_terminal(&it.host)) } else { String::new() },
            it.pid
        )
    });
    if is_verbose {
        for (index, process) in processes.iter().enumerate() {
            for thread in &process.threads {
                let (who, name, steady) =
                    (who(processes, [index]), for_terminal(&thread.name), thread.steady_frames);
                text += &format!(
                    "\n{BOLD}{who}{BOLD:#}  thread {} {name}, state {}, {steady} frames in all samples\n",
                    thread.tid, thread.state
                );
                text.extend(lines(&thread.frames, true, width).into_iter().map(|line| line + "\n"));
            }
        }
        return text + &end;
    }
    // A pool's threads sleep in the C library until there is work.
    let telling: Vec<_> = comparison.telling.iter().map(|(place, _)| *place).collect();
    let is_idle = |it: &Group<'_>| {
        !it.is_main && matches!(it.doing, Doing::Sleeping | Doing::Polling) && it.threads[0].1.state != 'D'
    };
    let rest = (0..comparison.groups.len())
        .filter(|place| !telling.contains(place) && !is_idle(&comparison.groups[*place]));
    let mut room = SCREEN.saturating_sub(text.lines().count() + end.lines().count() + 1);
    let (share, mut shown) = ((room / comparison.telling.len().clamp(1, MOST_TOLD + 1)).max(4), 0);
    for group in telling.iter().copied().chain(rest).map(|place| &comparison.groups[place]) {
        let mut lines = lines(group.frames, false, width);
        let Some(most) = room.min(share).checked_sub(2).filter(|most| *most >= lines.len().min(2)) else {
            break;
        };
        if lines.len() > most {
            lines.splice(most - 1.., ["  ...".to_owned()]);
        }
        text += &format!(
            "\n{}{}",
            title(processes, group),
            lines.iter().map(|line| format!("{line}\n")).collect::<String>()
        );
        (room, shown) = (room - 2 - lines.len(), shown + group.threads.len());
    }
    let hidden = processes.iter().map(|process| process.threads.len()).sum::<usize>() - shown;
    if hidden > 0 {
        end.insert_str(
            0,
            &format!("-v also shows {}, such as those of idle pools.\n", counted(hidden, "other thread")),
        );
    }
    text + &end
}
