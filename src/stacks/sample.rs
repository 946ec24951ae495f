//! Takes a few samples of this machine's selected processes, and keeps what they have in common.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use attach_lib::internal::{Diagnostics, Subject, ThreadCopy, subjects};
use attach_lib::{Cause, Problem, Selection};
use nix::libc;

use super::child::{MOST_FILES, frames_of};
use super::model::{Frame, Process, Thread};
use crate::confined::on_all_cores;
use crate::interrupts::Interrupts;

/// The time from the first sample to the last.
const SPREAD: Duration = Duration::from_secs(1);
/// How long one sample of one process may take. A read of its memory or its files can hang with it.
const PATIENCE: Duration = Duration::from_secs(15);
/// The calls in which a thread that polls passes its time.
const NAPS: [i64; 3] = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_sched_yield];

/// A process, and a hash of each thread's latest copy. One that has not changed need not be unwound again.
type Progress = (Process, HashMap<i32, u64>);

/// Samples the selected processes so many times.
pub fn sample(selection: &Selection, samples: u32, interrupts: &Interrupts) -> (Vec<Process>, Diagnostics) {
    let (subjects, mut unseen) = subjects(selection);
    let begin = |it: Subject| {
        let process = Process { identity: it.identity.clone(), parent: it.parent(), ..Process::default() };
        (Ok((process, HashMap::new())), it)
    };
    let (mut all, start): (Vec<(Result<Progress, Problem>, _)>, _) =
        (subjects.into_iter().map(begin).collect(), Instant::now());
    for round in 0..samples {
        std::thread::sleep((SPREAD * round / (samples - 1).max(1)).saturating_sub(start.elapsed()));
        if all.is_empty() || (round > 0 && interrupts.must_finish()) {
            break;
        }
        all =
            on_all_cores(all, |(progress, subject)| (progress.and_then(|it| in_time(&subject, it)), subject));
    }
    let read = all.into_iter().filter_map(|(progress, _)| progress.map_err(|it| unseen.errors.push(it)).ok());
    (read.map(|(process, _)| process).collect(), unseen)
}

/// Takes one more sample, on a thread that is left behind if it hangs.
fn in_time(subject: &Subject, progress: Progress) -> Result<Progress, Problem> {
    let (pid, subject, (sender, receiver)) = (subject.identity.pid, subject.clone(), mpsc::channel());
    std::thread::Builder::new()
        .spawn(move || sender.send(once_more(&subject, progress)).is_ok())
        .map_err(|error| Problem::new(Cause::System, format!("cannot start a thread: {error}")))?;
    receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        let problem =
            Problem::new(Cause::Busy, format!("the memory or the files of pid {pid} did not answer"));
        Err(problem
            .detail("It may hang on a file system or in a driver.")
            .fix(format!("see `sudo cat /proc/{pid}/task/*/stack`.")))
    })
}

fn once_more(subject: &Subject, (mut process, mut hashes): Progress) -> Result<Progress, Problem> {
    let (copies, maps) = subject.copy_threads()?;
    let is_new = |copy: &&ThreadCopy| {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(copy);
        hashes.insert(copy.tid, hash) != Some(hash)
    };
    let changed: Vec<_> = copies.iter().filter(is_new).collect();
    let mut unwound = HashMap::new();
    if !changed.is_empty() {
        let code = maps.code_of(&changed, MOST_FILES).map_err(|error| maps.process().explain(error))?;
        let frames =
            frames_of(&changed, &code, maps.process().status().uids[1], Instant::now() + PATIENCE / 2)
                .map_err(|why| {
                    Problem::new(
                        Cause::System,
                        format!("the reader of the stacks of pid {} {why}", subject.identity.pid),
                    )
                })?;
        unwound.extend(changed.iter().map(|copy| copy.tid).zip(frames));
    }
    let mut earlier: HashMap<_, _> = process.threads.drain(..).map(|thread| (thread.tid, thread)).collect();
    hashes.retain(|tid, _| unwound.contains_key(tid) || earlier.contains_key(tid));
    for ThreadCopy { tid, name, state, system_call, sleeps, .. } in copies {
        let earlier = earlier.remove(&tid);
        // A sample that could not be taken changes nothing.
        let frames = unwound.remove(&tid).filter(|frames| !frames.is_empty());
        let frames = frames.or_else(|| Some(earlier.as_ref()?.frames.clone())).unwrap_or_default();
        let (is_blocked, steady_frames) = match earlier {
            Some(earlier) if earlier.frames.is_empty() => (false, frames.len()),
            Some(earlier) => {
                let has_slept_on = earlier.state != 'R'
                    && earlier.sleeps == sleeps
                    && (earlier.is_blocked || process.samples == 1);
                (has_slept_on, in_common(&earlier.frames, &frames).min(earlier.steady_frames))
            }
            None if process.samples == 0 => {
                (system_call.is_none_or(|call| !NAPS.contains(&(call as i64))), frames.len())
            }
            // One that has only just started is not stuck.
            None => (false, 0),
        };
        process.threads.push(Thread {
            tid,
            name,
            state,
            sleeps,
            is_blocked: is_blocked && state != 'R',
            frames,
            steady_frames,
        });
    }
    process.samples += 1;
    Ok((process, hashes))
}

/// How many of the outermost frames two stacks share. The last of them may have moved on within its function.
fn in_common(a: &[Frame], b: &[Frame]) -> usize {
    let pairs = || a.iter().rev().zip(b.iter().rev());
    let same = pairs().take_while(|(a, b)| a == b).count();
    same + usize::from(
        pairs()
            .nth(same)
            .is_some_and(|(a, b)| (&a.library, a.function_offset) == (&b.library, b.function_offset)),
    )
}
