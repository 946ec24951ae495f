//! The variables of the job, or of this login. Only ROCm's and the loader's are ever shown.

use std::ffi::OsStr;

use super::counters::PROFILERS;
use crate::doctor::check::{Check, Finding, Status, Verdict, counted, fail, pass, warn};
use crate::doctor::place::kernel_file;
use crate::doctor::site::Site;
use crate::process::Environment;
use crate::rocm::{FirstAttach, ToolOptions, is_true, names, options};
use crate::text::{clipped, quoted, shown};

pub(super) const CHECKS: &[Check] = &[
    Check::new("environ.user", "the checks describe the user who runs jobs", user),
    Check::new("environ.preload", "LD_PRELOAD holds no profiler", preload),
    Check::new("environ.hsa-tools", "HSA_TOOLS_LIB names no tool", hsa_tools),
    Check::new("environ.tool-libraries", "ROCP_TOOL_LIBRARIES names no start-up tool", tool_libraries),
    Check::new("environ.beta", "each beta feature in use is switched on", beta),
    Check::new("environ.settings", "the ROCPROF_* settings are valid", settings),
    Check::new("environ.visibility", "no mask hides every GPU", visibility),
];

const ROCR_MASK: &str = "ROCR_VISIBLE_DEVICES";
const HIP_MASK: &str = "HIP_VISIBLE_DEVICES";
const CUDA_MASK: &str = "CUDA_VISIBLE_DEVICES";
/// Each beta feature: its name, the variable that asks for it, and the one that allows it.
const GATES: [(&str, &str, &str); 2] = [
    ("PC sampling", "ROCPROF_PC_SAMPLING_METHOD", "ROCPROFILER_PC_SAMPLING_BETA_ENABLED"),
    ("SPM", "ROCPROF_SPM_COUNTER_COLLECTION", "ROCPROFILER_SPM_BETA_ENABLED"),
];

fn assignment(name: &str, value: &OsStr) -> String {
    format!("{name}={}", clipped(&shown(value), 200))
}

/// Adds to a finding the command that changes the variables, and when to run it.
fn mend(site: &Site<'_>, finding: Finding, command: String) -> Finding {
    finding
        .fix(if site.place.is_ours {
            "in the shell that starts the job:"
        } else {
            "start the job again after:"
        })
        .command(command)
}

fn user(site: &Site<'_>) -> Verdict {
    if !site.place.is_ours {
        return Ok(pass(format!("they describe the job's user, uid {}", site.place.status.uids[1])));
    }
    let uid = site.us.status.uids[1];
    let login = || {
        let login: u32 = kernel_file(site.options, "/proc/self/loginuid", 32)?.parse().ok()?;
        (login != 0 && login != u32::MAX).then(|| (format!("uid {login}"), format!("'#{login}'")))
    };
    let sudo = site.us.variables.filled("SUDO_USER").filter(|name| *name != "root");
    Ok(match sudo.map(|name| (clipped(&shown(name), 64), quoted(name))).or_else(login).filter(|_| uid == 0) {
        Some((who, word)) => warn(format!("the device checks describe root, not {who}"))
            .detail("Root needs no group, and sudo drops variables such as LD_LIBRARY_PATH.")
            .fix("name the job with --pid, or ask as its user:")
            .command(format!("sudo -u {word} rocattach doctor")),
        None => pass(format!("they describe uid {uid}")),
    })
}

fn preload(site: &Site<'_>) -> Verdict {
    let list = site.place.variables.get("LD_PRELOAD").unwrap_or_default().to_string_lossy();
    let tracers =
        [names::SDK_LIBRARY, names::ATTACH_LIBRARY, "libroctracer", "libomnitrace", "librocprof-sys"];
    let is_profiler = |entry: &&str| {
        let file = entry.rsplit('/').next().unwrap_or(entry);
        PROFILERS.iter().chain(&tracers).any(|name| file.starts_with(name))
    };
    let (profilers, others): (Vec<_>, Vec<_>) =
        list.split([':', ' ']).filter(|entry| !entry.is_empty()).take(64).partition(is_profiler);
    if profilers.is_empty() {
        return Ok(pass("no profiler is preloaded"));
    }
    let finding = warn("LD_PRELOAD loads a profiler at start-up, which can rule out attaching")
        .details(profilers.iter().take(8).map(|entry| clipped(entry, 200)));
    let kept = quoted(others.join(":"));
    Ok(mend(
        site,
        finding,
        if others.is_empty() { "unset LD_PRELOAD".into() } else { format!("export LD_PRELOAD={kept}") },
    ))
}

fn unwanted(site: &Site<'_>, name: &str, effect: &str) -> Verdict {
    Ok(match site.place.variables.filled(name) {
        Some(value) => mend(
            site,
            warn(format!("{name} {effect}")).detail(assignment(name, value)),
            format!("unset {name}"),
        ),
        None => pass(format!("{name} is not set")),
    })
}

fn hsa_tools(site: &Site<'_>) -> Verdict {
    unwanted(site, "HSA_TOOLS_LIB", "loads a tool that may compete for the GPU's queues")
}

fn tool_libraries(site: &Site<'_>) -> Verdict {
    if site.job().and_then(FirstAttach::of).is_some() {
        return Ok(pass(format!("an earlier attach set {}", names::TOOL_LIBRARIES)));
    }
    unwanted(site, names::TOOL_LIBRARIES, "names a start-up tool, which rules out attaching")
}

fn beta(site: &Site<'_>) -> Verdict {
    // What an attach sends replaces what the job has.
    let value = |name| site.options.tool_options.settings.get(name).or(site.place.variables.get(name));
    let on = |name| is_true(value(name).filter(|value| *value != "none"));
    if let Some((feature, setting, gate)) = GATES.iter().find(|(_, setting, gate)| on(setting) && !on(gate)) {
        return Ok(fail(format!("ROCm keeps {feature} off while it is in beta"))
            .detail(format!("{setting} asks for it, and {gate} is not set."))
            .fix("if you accept AMD's warning that it can make the machine unstable:")
            .command(format!("export {gate}=1")));
    }
    let open: Vec<_> = GATES.iter().filter(|(_, _, gate)| on(gate)).map(|(feature, ..)| *feature).collect();
    Ok(pass(if open.is_empty() {
        "none is in use".into()
    } else {
        format!("switched on: {}", open.join(", "))
    }))
}

fn settings(site: &Site<'_>) -> Verdict {
    let sent = &site.options.tool_options.settings;
    options::vet(&mut sent.clone())?;
    let (_, mut warnings) = ToolOptions::from_environment();
    // That one has a check of its own.
    warnings.retain(|warning| !(site.place.is_ours && warning.message.starts_with(names::TOOL_LIBRARIES)));
    if let Some((first, rest)) = warnings.split_first() {
        return Ok(Finding::of(Status::Warn, first)
            .details(rest.iter().map(|other| format!("Also, {}.", other.message))));
    }
    Ok(pass(format!("an attach would forward {}", counted(sent.iter().count(), "variable"))))
}

/// The variable that hides every GPU, if one does.
pub(in crate::doctor) fn hiding_mask(variables: &Environment) -> Option<&'static str> {
    // A list ends at its first invalid entry.
    let starts_invalid = |name| {
        variables
            .get(name)
            .is_some_and(|list| list.to_string_lossy().split(',').next().map(str::trim) == Some("-1"))
    };
    if variables.get(ROCR_MASK).is_some_and(OsStr::is_empty) || starts_invalid(ROCR_MASK) {
        return Some(ROCR_MASK);
    }
    Some(if variables.filled(HIP_MASK).is_some() { HIP_MASK } else { CUDA_MASK })
        .filter(|name| starts_invalid(name))
}

fn visibility(site: &Site<'_>) -> Verdict {
    let variables = &site.place.variables;
    let set: Vec<_> = [ROCR_MASK, HIP_MASK, CUDA_MASK]
        .into_iter()
        .filter_map(|name| Some((name, variables.get(name)?)))
        .collect();
    let lines = set.iter().map(|(name, value)| assignment(name, value));
    let Some(mask) = hiding_mask(variables) else {
        return Ok(pass(if set.is_empty() { "no mask is set" } else { "the masks leave a GPU visible" })
            .details(lines));
    };
    let names: Vec<_> = set.iter().map(|(name, _)| *name).collect();
    Ok(mend(
        site,
        fail(format!("{mask} hides every GPU")).details(lines),
        format!("unset {}", names.join(" ")),
    ))
}
