//! AMD's own programs. An attach needs none of them, so nothing here fails.

use std::path::PathBuf;
use std::process::Command;

use super::prelude::*;

const SDK: &[&str] = &["install.sdk"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("tools.rocprofv3", "rocprofv3 is installed", |cx| installed(cx, &["rocprofv3"])).after(SDK),
    Check::new("tools.rocprofv3-avail", "rocprofv3-avail is installed", |cx| installed(cx, &[AVAIL]))
        .after(SDK),
    Check::new("tools.avail-runs", "rocprofv3-avail runs", avail_runs)
        .after(&["tools.rocprofv3-avail"])
        .probing(Probe::Process),
    // ROCm 7.1 and 7.2 have the second name.
    Check::new("tools.rocprof-attach", "rocprof-attach is installed", |cx| {
        installed(cx, &["rocprof-attach", "rocprofv3-attach"])
    })
    .after(SDK),
    Check::new("tools.rocpd", "rocpd is installed", |cx| installed(cx, &["rocpd"])).after(SDK),
];

const AVAIL: &str = "rocprofv3-avail";
/// The programs of an install that load its libraries.
pub(super) const LAUNCHERS: [&str; 5] = ["rocprofv3", AVAIL, "rocprof-attach", "rocprofv3-attach", "rocpd"];

/// The program that has one of `names`.
pub(super) fn program(rocm: &Rocm<'_>, names: &[&str]) -> Result<PathBuf, Box<Finding>> {
    let (path, file) = names.iter().find_map(|name| rocm.program(name)).ok_or_else(|| {
        let missing = warn(format!("{} is missing", names[0]))
            .detail(format!("It is not in {}.", for_terminal(rocm.install.root.join("bin"))));
        rocm.repair("rocprofiler-sdk", missing).blocking()
    })?;
    if file.stat.st_mode & 0o111 == 0 {
        let finding = warn(format!("{} is not executable", for_terminal(&path)));
        let command = format!("chmod +x {}", quoted(&path));
        return Err(finding.fix("make it so:").command(command).blocking().into());
    }
    Ok(path)
}

fn installed(cx: &Context<'_>, names: &[&str]) -> CheckResult {
    Ok(pass(for_terminal(program(cx.rocm()?, names)?)))
}

/// `rocprofv3-avail`, ready for its arguments.
pub(super) fn avail(cx: &Context<'_>) -> Result<Command, Box<Finding>> {
    Ok(children::command(cx, program(cx.runnable_rocm()?, &[AVAIL])?))
}

/// How many GPUs `rocprofv3-avail` has listed: each begins with a line such as `GPU : 0`.
pub(super) fn gpus_listed(output: &str) -> usize {
    let is_heading = |(key, value): (&str, &str)| key.trim() == "GPU" && value.trim().parse::<u32>().is_ok();
    output.lines().filter(|line| line.split_once(':').is_some_and(is_heading)).count()
}

fn avail_runs(cx: &Context<'_>) -> CheckResult {
    children::run_ok(cx, avail(cx)?.arg("--help"), "`rocprofv3-avail --help`", Warn)?;
    Ok(pass("it prints its help"))
}
