//! Keeps the variables that stay in a job from breaking its `exec`.

use std::ffi::OsStr;

use crate::problem::{Cause, Problem};
use crate::rocm::{Job, Settings};
use crate::text::for_terminal;

/// The kernel's limit on one variable, with its name and the zero at its end.
const LONGEST: usize = 128 << 10;
/// The kernel's limit on all arguments and variables, however large the stack may grow.
const MOST: usize = 6 << 20;

/// Refuses `settings` if they would take more than half of the room that the job has left for a program's
/// arguments and variables, or if one of them is too long by itself.
pub fn check(job: &Job, settings: &Settings) -> Result<(), Problem> {
    let (process, pid) = (job.process(), job.process().pid());
    let refusal = |message: String| {
        Problem::new(Cause::Settings, message)
            .detail(format!("Variables stay in the job, and pid {pid} could then no longer start programs."))
    };
    if let Some((name, value)) = settings.iter().find(|(name, value)| name.len() + value.len() + 2 > LONGEST)
    {
        let most = LONGEST.saturating_sub(name.len() + 2);
        return Err(refusal(format!(
            "{} has {} bytes, and the limit is {most}",
            for_terminal(name),
            value.len()
        ))
        .fix("shorten it; of a file of counter definitions, keep those that are collected."));
    }

    let size = |(name, value): (&OsStr, &OsStr)| name.len() + value.len() + 2 + size_of::<usize>();
    let stack = process.stack_limit().map_err(|error| process.explain(error))?;
    let room = (stack.map_or(usize::MAX, |bytes| bytes as usize) / 4).clamp(LONGEST, MOST);
    let own: usize = job.environment.iter().filter(|(name, _)| !job.was_sent(name)).map(size).sum();
    let earlier = settings.untouched(&job.environment).filter(|(name, _)| job.was_sent(name));
    let (ours, most) =
        (earlier.chain(settings.iter()).map(size).sum::<usize>(), room.saturating_sub(own) / 2);
    if ours > most {
        return Err(refusal(format!(
            "the profiler's variables come to {ours} bytes, and the limit is {most}"
        ))
        .detail("That is half of what the job's own variables leave of a quarter of its stack limit.")
        .fix("send fewer or shorter variables."));
    }
    Ok(())
}
