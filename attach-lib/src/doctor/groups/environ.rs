//! The variables of the job, or of this login. Only ROCm's and the loader's are ever shown.

use std::ffi::OsStr;

use super::prelude::*;
use crate::doctor::facts::{CUDA_MASK, HIP_MASK, PROFILERS, ROCR_MASK, hiding_mask};
use crate::doctor::finding::Origin;
use crate::doctor::viewpoint::kernel_file;
use crate::problem::{Control, fix};
use crate::rocm::{Settings, ToolOptions, is_true, names, options};

pub(super) const CHECKS: &[Check] = &[
    Check::new("environ.user", "the checks describe the user who runs jobs", user),
    Check::new("environ.preload", "LD_PRELOAD holds no profiler", preload),
    Check::new("environ.hsa-tools", "HSA_TOOLS_LIB names no tool", hsa_tools),
    Check::new("environ.tool-libraries", "ROCP_TOOL_LIBRARIES names no start-up tool", tool_libraries),
    Check::new("environ.beta", "each beta feature in use is switched on", beta),
    Check::new("environ.settings", "the ROCPROF_* settings are valid", settings),
    Check::new("environ.visibility", "no mask hides every GPU", visibility),
];

/// Each beta feature: its name, the variable that asks for it, and the one that allows it.
const GATES: [(&str, &str, &str); 2] = [
    ("PC sampling", "ROCPROF_PC_SAMPLING_METHOD", "ROCPROFILER_PC_SAMPLING_BETA_ENABLED"),
    ("SPM", "ROCPROF_SPM_COUNTER_COLLECTION", "ROCPROFILER_SPM_BETA_ENABLED"),
];

fn assignment(name: &str, value: &OsStr) -> String {
    format!("{name}={}", clipped(&for_terminal(value), 200))
}

/// Adds to a finding the command that changes the variables, and when to run it.
fn with_shell_fix(cx: &Context<'_>, finding: Finding, command: String) -> Finding {
    let when =
        if cx.viewpoint.is_ours { "in the shell that starts the job:" } else { "start the job again after:" };
    finding.fix(when).command(command)
}

fn user(cx: &Context<'_>) -> CheckResult {
    if !cx.viewpoint.is_ours {
        return Ok(pass(format!("they describe the job's user, uid {}", cx.viewpoint.status.uids[1])));
    }
    let uid = cx.us.status.uids[1];
    let login = || {
        let login: u32 = kernel_file(cx.options, "/proc/self/loginuid", 32)?.parse().ok()?;
        (login != 0 && login != u32::MAX).then(|| (format!("uid {login}"), format!("'#{login}'")))
    };
    let by_pid = fix!["name the job with ", Control::Pid, ", or ask as its user:"];
    let sudo = cx.us.variables.filled("SUDO_USER").filter(|name| *name != "root");
    Ok(match sudo.map(|name| (clipped(&for_terminal(name), 64), quoted(name))).or_else(login) {
        Some((who, word)) if uid == 0 => warn(format!("the device checks describe root, not {who}"))
            .detail("Root needs no group, and sudo drops variables such as LD_LIBRARY_PATH.")
            .fix(cx.worded(by_pid.or("ask as the job's user:")))
            .command(format!("sudo -u {word} rocattach doctor")),
        _ => pass(format!("they describe uid {uid}")),
    })
}

fn preload(cx: &Context<'_>) -> CheckResult {
    let list = cx.viewpoint.variables.get("LD_PRELOAD").unwrap_or_default().to_string_lossy();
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
    let kept = format!("export LD_PRELOAD={}", quoted(others.join(":")));
    Ok(with_shell_fix(cx, finding, if others.is_empty() { "unset LD_PRELOAD".into() } else { kept }))
}

fn unwanted(cx: &Context<'_>, name: &str, effect: &str) -> CheckResult {
    let Some(value) = cx.viewpoint.variables.filled(name) else {
        return Ok(pass(format!("{name} is not set")));
    };
    let finding = warn(format!("{name} {effect}")).detail(assignment(name, value));
    Ok(with_shell_fix(cx, finding, format!("unset {name}")))
}

fn hsa_tools(cx: &Context<'_>) -> CheckResult {
    unwanted(cx, "HSA_TOOLS_LIB", "loads a tool that may compete for the GPU's queues")
}

fn tool_libraries(cx: &Context<'_>) -> CheckResult {
    if cx.job().is_some_and(|job| job.first_tool.is_some()) {
        return Ok(pass(format!("an earlier attach set {}", names::TOOL_LIBRARIES)));
    }
    unwanted(cx, names::TOOL_LIBRARIES, "names a start-up tool, which rules out attaching")
}

fn beta(cx: &Context<'_>) -> CheckResult {
    // What an attach sends replaces what the job has.
    let value = |name| cx.options.plan.tool_options.settings.get(name).or(cx.viewpoint.variables.get(name));
    let on = |name| is_true(value(name).filter(|value| *value != "none"));
    if let Some((feature, setting, gate)) = GATES.iter().find(|(_, setting, gate)| on(setting) && !on(gate)) {
        let mut finding = fail(format!("ROCm keeps {feature} off while it is in beta"));
        // A refusal of an attach's that opening the gate removes is this same failure.
        let mut settings = cx.options.plan.tool_options.settings.clone();
        if let Err(problem) = options::vet(&mut settings) {
            settings.set(gate, "1");
            if options::vet(&mut settings).as_ref() != Err(&problem) {
                finding.origin = Origin::Attach(problem);
            }
        }
        return Ok(finding
            .detail(format!("{setting} asks for it, and {gate} is not set."))
            .fix("if you accept AMD's warning that it can make the machine unstable:")
            .command(format!("export {gate}=1")));
    }
    let open: Vec<_> = GATES.iter().filter(|(_, _, gate)| on(gate)).map(|(feature, ..)| *feature).collect();
    let switched_on = format!("switched on: {}", open.join(", "));
    Ok(pass(if open.is_empty() { "none is in use" } else { &switched_on }))
}

fn settings(cx: &Context<'_>) -> CheckResult {
    let sent = &cx.options.plan.tool_options.settings;
    options::vet(&mut sent.clone())?;
    let (_, mut warnings) = ToolOptions::from_environment();
    if cx.viewpoint.is_ours {
        // environ.tool-libraries reports this variable.
        let (_, reported) = Settings::forwarded([(names::TOOL_LIBRARIES.into(), "".into())]);
        warnings.retain(|warning| !reported.contains(warning));
    }
    if let Some((first, rest)) = warnings.split_first() {
        return Ok(
            Finding::of(Warn, first).details(rest.iter().map(|other| format!("Also, {}.", other.message)))
        );
    }
    Ok(pass(format!("an attach would forward {}", counted(sent.iter().count(), "variable"))))
}

fn visibility(cx: &Context<'_>) -> CheckResult {
    let variables = &cx.viewpoint.variables;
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
    let finding = fail(format!("{mask} hides every GPU")).details(lines);
    Ok(with_shell_fix(cx, finding, format!("unset {}", names.join(" "))))
}
