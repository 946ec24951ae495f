//! Matches a failed child's output against known messages, and looks for a fact that agrees.
//!
//! One message can have several causes. So a cause is "likely" only where a fact agrees with it.

use std::os::unix::process::ExitStatusExt;

use super::context::Context;
use super::facts;
use super::finding::{Confidence, Diagnosis, Finding};
use crate::process::child::Finished;
use crate::text::{clipped, for_terminal};

struct KnownMessage {
    /// Any of these in a line is the message.
    messages: &'static [&'static str],
    /// The cause, if a fact on the machine agrees with the line.
    likely: fn(&Context<'_>, &str) -> Option<String>,
    /// The cause otherwise.
    possible: &'static str,
    decided_by: &'static str,
}

const MIXED: KnownMessage = KnownMessage {
    messages: &["undefined symbol"],
    likely: |cx, _| {
        let (variable, other) = facts::other_installs(cx.rocm().ok()?, cx.us)
            .into_iter()
            .find(|(name, _)| *name == "LD_LIBRARY_PATH")?;
        Some(format!("{variable} mixes in the ROCm in {}", for_terminal(other.root)))
    },
    possible: "libraries of different ROCm releases are mixed",
    decided_by: "install.versions",
};

const KNOWN: [KnownMessage; 12] = [
    KnownMessage {
        messages: &["cannot open shared object file", "=> not found"],
        likely: absent_library,
        possible: "a library that it needs is not on the loader's search path",
        decided_by: "runtime.load",
    },
    KnownMessage {
        messages: &["version `"],
        likely: older_library,
        possible: "it was built for a newer system than this one",
        decided_by: "runtime.load",
    },
    MIXED,
    KnownMessage {
        messages: &["invalid ELF header", "file too short", "wrong ELF class"],
        likely: damaged_library,
        possible: "a library is damaged, or built for another machine",
        decided_by: "runtime.load",
    },
    KnownMessage {
        messages: &["HSA_STATUS_ERROR_OUT_OF_RESOURCES"],
        likely: |cx, _| facts::gpu_obstacle(cx.us),
        possible: "the GPU is out of memory or queues, or its devices cannot be opened",
        decided_by: "driver.render-nodes",
    },
    KnownMessage {
        messages: &["Unable to open /dev/kfd", "/dev/kfd: Permission denied", "ROCk module is NOT loaded"],
        likely: |cx, _| facts::gpu_obstacle(cx.us),
        possible: "a security module or a device cgroup denies /dev/kfd",
        decided_by: "driver.access",
    },
    KnownMessage {
        messages: &["no ROCm-capable device", "hipErrorNoDevice"],
        likely: |cx, _| {
            let mask = facts::hiding_mask(&cx.us.variables).map(|name| format!("{name} hides every GPU"));
            mask.or_else(|| facts::gpu_obstacle(cx.us))
        },
        possible: "the driver offers no GPU that this ROCm supports",
        decided_by: "driver.topology",
    },
    KnownMessage {
        messages: &["could not be locked for profiling", "CAP_PERFMON"],
        likely: |cx, _| (!facts::may_lock(&cx.us.status)).then(|| "this login lacks CAP_PERFMON".into()),
        possible: "CAP_PERFMON does not reach the driver from a user namespace",
        decided_by: "counters.perfmon",
    },
    KnownMessage {
        messages: &["has a profiler attached to it"],
        likely: |cx, _| facts::profiled(cx).0.first().map(|other| format!("{other} is being profiled")),
        possible: "another profiler holds the GPU",
        decided_by: "counters.other-profiler",
    },
    KnownMessage {
        messages: &["newer version of KFD", "does not support locking device"],
        likely: |_, _| None,
        possible: "the amdgpu driver is older than this ROCm",
        decided_by: "driver.amdgpu",
    },
    KnownMessage {
        messages: &["conflict with another context"],
        likely: |_, _| None,
        possible: "another profiling tool is loaded",
        decided_by: "environ.tool-libraries",
    },
    KnownMessage {
        messages: &["No module named"],
        likely: |cx, line| facts::missing_package(cx, line.split('\'').nth(1)?),
        possible: "the module is not installed for the Python that ran",
        decided_by: "python.interpreter",
    },
];

/// The paths in a line of the loader's.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    line.split(": ").map(str::trim).filter(|part| part.starts_with('/'))
}

fn absent_library(cx: &Context<'_>, line: &str) -> Option<String> {
    let before = line.split(": cannot open shared").next()?.split(" => ").next()?;
    let name = before.rsplit([' ', '/', '\t']).next()?;
    let is_rocm = ["libroc", "libhsa", "libamd", "libhip"].iter().any(|start| name.starts_with(start));
    let rocm = cx.rocm().ok()?;
    (is_rocm && rocm.viewpoint.view.find(rocm.install.lib.join(name)).is_err())
        .then(|| format!("the install is incomplete: {} has no {name}", for_terminal(&rocm.install.lib)))
}

fn older_library(cx: &Context<'_>, line: &str) -> Option<String> {
    let file = std::path::Path::new(paths_in(line.split(": version `").next()?).last()?);
    let directory = file.parent()?;
    cx.us
        .paths("LD_LIBRARY_PATH")
        .iter()
        .any(|listed| listed == directory)
        .then(|| format!("LD_LIBRARY_PATH brings in the older {}", for_terminal(file)))
}

fn damaged_library(cx: &Context<'_>, line: &str) -> Option<String> {
    let path = paths_in(line).last()?;
    Some(format!("{path} {}", facts::damage(&cx.us.view.find(path).ok()?)?))
}

/// Adds to `finding` a diagnosis for each known message that a child wrote, or for its crash.
pub(super) fn diagnose(cx: &Context<'_>, finding: &mut Finding, finished: &Finished) {
    /// Of one kind, as when several dependencies are missing.
    const MOST_LINES: usize = 4;
    let diagnosis_of = |known: &KnownMessage, line: &str| {
        let likely = (known.likely)(cx, line);
        Diagnosis {
            observation: for_terminal(clipped(&line.split_whitespace().collect::<Vec<_>>().join(" "), 300)),
            confidence: if likely.is_some() { Confidence::Likely } else { Confidence::Possible },
            cause: for_terminal(clipped(likely.as_deref().unwrap_or(known.possible), 300)),
            decided_by: known.decided_by,
        }
    };
    for known in &KNOWN {
        let lines = finished.stderr.lines().chain(finished.stdout.lines());
        let lines = lines.filter(|line| known.messages.iter().any(|message| line.contains(message)));
        finding.diagnoses.extend(lines.take(MOST_LINES).map(|line| diagnosis_of(known, line)));
        // Without the right dependency a library has undefined symbols too, which say nothing more.
        if finding.diagnoses.iter().any(|diagnosis| diagnosis.observation.contains(" not found")) {
            break;
        }
    }
    finding.diagnoses.dedup();
    let signal = finished.status.and_then(|status| status.signal());
    if finding.diagnoses.is_empty() && matches!(signal, Some(libc::SIGSEGV | libc::SIGILL)) {
        finding.diagnoses.push(diagnosis_of(&MIXED, "it crashed without a known message"));
    }
}
