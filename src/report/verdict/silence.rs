//! Finds the GPUs that stopped running kernels, as those of a job that hangs do.

use serde::Serialize;

use super::member::{Member, median};
use crate::report::process::Process;

/// A silence counts if it is this share of the window, this long, and half again as long as the GPU's longest gap.
const SHARE: f64 = 0.2;
const SHORTEST_NS: f64 = 50e6;

/// A GPU that ran no kernel from some moment to the window's end.
#[derive(Debug, Serialize)]
pub struct Silence {
    /// An index into the window's processes.
    pub process: usize,
    pub agent: u32,
    pub since_ns: u64,
}

/// The GPUs that fell silent, the first one first.
pub fn silences(processes: &[Process]) -> Vec<Silence> {
    let mut members = Member::all(processes);
    // A process may have touched other GPUs than those on which it works.
    members.retain(|it| it.gpu.time.busy_ns >= it.process.time.busy_ns / 20);
    // Where the window is not known, only a peer in collectives shows that it went on.
    members.retain(|it| it.process.window.is_some() || it.gpu.collectives > 0);
    // What goes on after the part that was asked for has not fallen silent.
    members.retain(|it| {
        it.process.part.as_ref().zip(it.process.extent).is_none_or(|(part, (_, last))| part.end >= last)
    });
    let usual_end = median(members.iter().map(|member| member.span().end)).unwrap_or(0.0);
    let mut silent = Vec::new();
    for member in members {
        let since = member.span().end;
        let (start, end) = member.process.window.as_ref().map_or((0.0, usual_end), |window| {
            (member.process.since_origin(window.start) as f64, member.process.since_origin(window.end) as f64)
        });
        let longest_gap = member.gpu.idle.gaps.first().map_or(0.0, |gap| gap.duration_ns as f64);
        if end - since >= (SHARE * (end - start)).max(SHORTEST_NS).max(1.5 * longest_gap) {
            silent.push(Silence { process: member.index, agent: member.gpu.agent, since_ns: since as u64 });
        }
    }
    silent.sort_by_key(|silence| silence.since_ns);
    silent
}
