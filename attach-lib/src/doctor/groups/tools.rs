//! AMD's own programs. An attach needs none of them, so nothing here fails.

use std::path::PathBuf;
use std::process::Command;

use crate::doctor::check::{Check, Finding, Probe, Status, Verdict, pass, warn};
use crate::doctor::children;
use crate::doctor::rocm::Rocm;
use crate::doctor::site::Site;
use crate::text::{quoted, shown};

const SDK: &[&str] = &["install.sdk"];

pub(super) const CHECKS: &[Check] = &[
    Check::new("tools.rocprofv3", "rocprofv3 is installed", |site| installed(site, &["rocprofv3"]))
        .after(SDK),
    Check::new("tools.rocprofv3-avail", "rocprofv3-avail is installed", |site| installed(site, &[AVAIL]))
        .after(SDK),
    Check::new("tools.avail-runs", "rocprofv3-avail runs", avail_runs)
        .after(&["tools.rocprofv3-avail"])
        .probing(Probe::Process),
    // ROCm 7.1 and 7.2 have the second name.
    Check::new("tools.rocprof-attach", "rocprof-attach is installed", |site| {
        installed(site, &["rocprof-attach", "rocprofv3-attach"])
    })
    .after(SDK),
    Check::new("tools.rocpd", "rocpd is installed", |site| installed(site, &["rocpd"])).after(SDK),
];

const AVAIL: &str = "rocprofv3-avail";
/// The programs of an install that load its libraries.
pub(super) const LAUNCHERS: [&str; 5] = ["rocprofv3", AVAIL, "rocprof-attach", "rocprofv3-attach", "rocpd"];

/// The program that has one of `names`.
pub(super) fn program(rocm: &Rocm<'_>, names: &[&str]) -> Result<PathBuf, Box<Finding>> {
    let (path, file) = names.iter().find_map(|name| rocm.program(name)).ok_or_else(|| {
        let missing = warn(format!("{} is missing", names[0]))
            .detail(format!("It is not in {}.", shown(rocm.install.root.join("bin"))));
        rocm.repair("rocprofiler-sdk", missing).blocking()
    })?;
    if file.stat.st_mode & 0o111 == 0 {
        let finding = warn(format!("{} is not executable", shown(&path)));
        return Err(finding
            .fix("make it so:")
            .command(format!("chmod +x {}", quoted(&path)))
            .blocking()
            .into());
    }
    Ok(path)
}

fn installed(site: &Site<'_>, names: &[&str]) -> Verdict {
    Ok(pass(shown(program(site.rocm()?, names)?)))
}

/// `rocprofv3-avail`, ready for its arguments.
pub(super) fn avail(site: &Site<'_>) -> Result<Command, Box<Finding>> {
    Ok(children::command(site, program(site.runnable_rocm()?, &[AVAIL])?))
}

/// How many GPUs `rocprofv3-avail` has listed: each begins with a line such as `GPU : 0`.
pub(super) fn gpus_listed(output: &str) -> usize {
    let is_heading = |(key, value): (&str, &str)| key.trim() == "GPU" && value.trim().parse::<u32>().is_ok();
    output.lines().filter(|line| line.split_once(':').is_some_and(is_heading)).count()
}

fn avail_runs(site: &Site<'_>) -> Verdict {
    children::succeed(site, avail(site)?.arg("--help"), "`rocprofv3-avail --help`", Status::Warn)?;
    Ok(pass("it prints its help"))
}
