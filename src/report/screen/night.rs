//! All windows of a long run on one screen: a chart, and a row for each stretch of like windows.

use std::time::SystemTime;

use anstyle::Style;
use attach_lib::internal::text::{clipped, counted, for_terminal, some_of};

use super::Layout;
use super::gpus::{COMMUNICATION, COMPUTE, IDLE};
use crate::console::{BOLD, SCREEN, WARNING};
use crate::report::summary::Summary;
use crate::report::verdict::Finding;

const HEIGHT: usize = 10;
/// The most columns of one window.
const WIDEST: usize = 6;
/// Windows are alike if none of their shares differs by this much.
const UNLIKE: f64 = 0.1;

fn local(time: Option<SystemTime>, format: &str) -> String {
    let time = time.and_then(|time| jiff::ZonedDateTime::try_from(time).ok());
    time.map_or("?".into(), |time| time.strftime(format).to_string())
}

fn is_bad(summary: &Summary) -> bool {
    !summary.suspects.is_empty() || summary.first_silent.is_some() || summary.shares.gpus == 0
}

fn shares(summary: &Summary) -> [f64; 3] {
    [summary.shares.compute_share, summary.shares.communication_share, summary.shares.idle_share]
}

fn mean_shares(windows: &[Summary]) -> [f64; 3] {
    [0, 1, 2]
        .map(|kind| windows.iter().map(|window| shares(window)[kind]).sum::<f64>() / windows.len() as f64)
}

/// Time runs to the right. A column is a window, or the mean of several, and is marked if any of them is bad.
fn chart(all: &[Summary], layout: Layout) -> String {
    let room = layout.width() - 5;
    let columns: Vec<_> = all.chunks(all.len().div_ceil(room)).collect();
    let width = (room / columns.len()).min(WIDEST);
    let mut text = String::new();
    for row in (0..HEIGHT).rev() {
        text += match row {
            0 => "  0% ",
            _ if row + 1 == HEIGHT => "100% ",
            _ => "     ",
        };
        let signs = columns.iter().map(|windows| {
            let ([compute, communication, _], level) =
                (mean_shares(windows), (row as f64 + 0.5) / HEIGHT as f64);
            [(COMPUTE, compute), (COMMUNICATION, compute + communication)]
                .into_iter()
                .find(|(_, top)| level < *top)
                .map_or(IDLE, |it| it.0)
        });
        for run in Vec::from_iter(signs).chunk_by(|a, b| a == b) {
            let (sign, style) = run[0];
            text += &format!("{style}{}{style:#}", sign.repeat(run.len() * width));
        }
        text.push('\n');
    }
    let marks: String = columns
        .iter()
        .map(|windows| if windows.iter().any(is_bad) { "▲" } else { " " }.repeat(width))
        .collect();
    if !marks.trim().is_empty() {
        text += &format!("     {WARNING}{}{WARNING:#}\n", marks.trim_end());
    }
    let every = 12_usize.div_ceil(width);
    let labelled = columns.iter().enumerate().step_by(every).filter(|(place, _)| place * width + 5 <= room);
    let labels: String = labelled
        .map(|(_, windows)| format!("{:1$}", local(windows[0].attached_at, "%H:%M"), every * width))
        .collect();
    text + &format!("     {}\n", labels.trim_end())
}

/// What a window has in common with those that are like it.
fn verdict(summary: &Summary) -> String {
    let mut suspects = Vec::from_iter(&summary.suspects);
    suspects.sort();
    let verdict = match (&summary.first_silent, summary.finding) {
        (Some(first), _) => format!("{first} falls silent"),
        _ if !suspects.is_empty() => format!("slow: {}", some_of(suspects, 3)),
        _ if summary.shares.gpus == 0 => "no kernels".into(),
        (_, Some(Finding::Even | Finding::NobodyWaits)) => "no slow rank".into(),
        (_, Some(Finding::TooShort)) => "too short to judge".into(),
        (_, Some(_)) => "not comparable".into(),
        (_, None) => "one GPU".into(),
    };
    for_terminal(if summary.lacks.is_empty() { verdict } else { verdict + ", not whole" })
}

/// What happened to the workers just before a window.
fn events(summary: &Summary) -> String {
    let said = |(names, what): (&Vec<String>, _)| match &names[..] {
        [] => None,
        [only] => Some(format!("; {only} {what}")),
        _ => Some(format!("; {} {what}", counted(names.len(), "worker"))),
    };
    [(&summary.lost, "lost"), (&summary.restarted, "restarted")].into_iter().filter_map(said).collect()
}

fn stretches(mut rest: &[Summary]) -> Vec<&[Summary]> {
    let mut stretches = Vec::new();
    while let Some(first) = rest.first() {
        let is_alike = |other: &&Summary| {
            let is_near = shares(first).iter().zip(shares(other)).all(|(a, b)| (a - b).abs() < UNLIKE);
            is_near
                && first.shares.gpus == other.shares.gpus
                && verdict(first) == verdict(other)
                && events(other).is_empty()
        };
        let stretch;
        (stretch, rest) = rest.split_at(1 + rest[1..].iter().take_while(is_alike).count());
        stretches.push(stretch);
    }
    stretches
}

/// The summary of two or more windows, oldest first.
pub fn night_text(all: &[Summary], layout: Layout) -> String {
    let (first, last) =
        (all.iter().find_map(|it| it.attached_at), all.iter().rev().find_map(|it| it.attached_at));
    let mut headline = counted(all.len(), "window");
    if first.is_some() {
        headline +=
            &format!(" from {} to {}", local(first, "%Y-%m-%d %H:%M"), local(last, "%Y-%m-%d %H:%M %Z"));
    }
    let bad = all.iter().filter(|summary| is_bad(summary)).count();
    let finding = if bad == 0 {
        "None has a slow rank.".into()
    } else {
        format!("{bad} of them, marked ▲, had a slow rank, a silent one, or no kernels.")
    };
    let has_ranks = bad > 0 || all.iter().any(|summary| summary.finding.is_some());
    let mut text = layout.styled(BOLD, &headline)
        + &layout.styled(if bad > 0 { WARNING } else { Style::new() }, if has_ranks { &finding } else { "" });
    text += &chart(all, layout);
    let mut rows: Vec<_> = stretches(all).into_iter().enumerate().collect();
    let (count, most) = (rows.len(), layout.top.unwrap_or(SCREEN.saturating_sub(3 + text.lines().count())));
    rows.sort_by_key(|(_, windows)| {
        (!is_bad(&windows[0]), events(&windows[0]).is_empty(), std::cmp::Reverse(windows.len()))
    });
    rows.truncate(most);
    rows.sort_by_key(|(place, _)| *place);
    let is_days = first
        .zip(last)
        .and_then(|(first, last)| last.duration_since(first).ok())
        .is_some_and(|it| it.as_secs() > 86_400);
    let (format, width) = if is_days { ("%d %H:%M", 17) } else { ("%H:%M", 11) };
    let titles = format!("{:9} {:width$}   █%  ▒%  ·%  VERDICT", "WINDOWS", "TIME");
    text += &format!("\n{BOLD}{titles}{BOLD:#}\n");
    for (_, windows) in &rows {
        let (first, last) = (&windows[0], &windows[windows.len() - 1]);
        let range = |name: &dyn Fn(&Summary) -> String| {
            if windows.len() == 1 { name(first) } else { format!("{}-{}", name(first), name(last)) }
        };
        let (numbers, times) =
            (range(&|it| it.window.unwrap_or(0).to_string()), range(&|it| local(it.attached_at, format)));
        let [compute, communication, idle] = mean_shares(windows).map(|share| 100.0 * share);
        let row = format!(
            "{numbers:9} {times:width$}  {compute:3.0} {communication:3.0} {idle:3.0}  {}{}",
            verdict(first),
            events(first)
        );
        let style = if is_bad(first) { WARNING } else { Style::new() };
        text += &format!("{style}{}{style:#}\n", clipped(&row, layout.width()));
    }
    if count > rows.len() {
        text += &format!("and {} more stretches; `--top all` shows them\n", count - rows.len());
    }
    text
}
