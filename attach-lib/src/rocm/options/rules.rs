//! Refuses variables at which the tool would abort the job, wherever they came from.

use std::ffi::{OsStr, OsString};

use super::table::{Effect, use_cycles};
use super::{LOG_VARIABLES, PC_SAMPLING, Syntax, invalid, option, rows, variable};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::Environment;
use crate::rocm::{Settings, is_true, names};
use crate::text::{clipped, for_terminal};

/// The switches that no option sets, besides those that end in `_TRACE`.
const OTHER_SWITCHES: [&str; 8] = [
    "ROCPROF_SPM_COUNTER_COLLECTION",
    "ROCPROFILER_LIBRARY_CTOR",
    "ROCPROFILER_ONDEMAND_QUEUE",
    "ROCPROFILER_SPM_BETA_ENABLED",
    "ROCPROFILER_REGISTER_SECURE",
    names::REGISTER_ENABLED,
    names::REGISTER_FORCE_LOAD,
    names::OPT_IN,
];
/// The intervals of stochastic PC sampling, of which the powers of two are valid.
const STOCHASTIC_INTERVALS: (u64, u64) = (1 << 8, 1 << 31);

/// The syntax of one of the tool's variables.
pub(super) fn syntax_of(name: &OsStr) -> Option<Syntax> {
    let name = name.to_str().filter(|name| name.starts_with("ROCP"))?;
    if OTHER_SWITCHES.contains(&name) {
        return Some(Syntax::Boolean);
    } else if LOG_VARIABLES.contains(&name) {
        return Some(Syntax::LogLevel);
    }
    let short = name.strip_prefix("ROCPROF_").unwrap_or(name);
    let listed = rows().find_map(|definition| match definition.effect {
        Effect::On(own) | Effect::Off(own) if own == short => Some(Syntax::Boolean),
        Effect::Sets(own, syntax) if own == short => Some(syntax),
        _ => None,
    });
    listed.or((short != name && (short.ends_with("_TRACE") || short.starts_with("KFD_")))
        .then_some(Syntax::Boolean))
}

/// A variable's value as the tool needs it, if that differs.
fn respelled(name: &OsStr, value: &OsStr) -> Result<Option<OsString>, Problem> {
    if name == "ROCPROF_COLLECTION_PERIOD" && !value.is_empty() {
        return Err(Problem::new(Cause::Settings, "ROCPROF_COLLECTION_PERIOD cannot be used on an attach")
            .fix(use_cycles()));
    }
    let is_off = value == "none" && PC_SAMPLING.iter().any(|own| name == variable(own).as_str());
    match syntax_of(name) {
        Some(syntax) if !(is_off || (value.is_empty() && syntax.may_be_empty())) => {
            let read = syntax.read(value).map_err(|why| invalid(&for_terminal(name), value, &why))?;
            Ok(Some(read).filter(|read| read != value))
        }
        _ => Ok(None),
    }
}

/// Checks the variables to send, singly and together, and respells them for the tool.
pub fn vet(settings: &mut Settings) -> Result<(), Problem> {
    settings.check()?;
    for (name, value) in settings.clone().iter() {
        if let Some(value) = respelled(name, value)? {
            settings.set(name, value);
        }
    }
    if has(settings, "COUNTERS") && has(settings, "COUNTER_GROUPS") {
        return refuse(
            "--pmc and pmc_groups exclude each other",
            fix!["make the counters of ", option("pmc"), " one of the groups."],
        );
    }
    vet_pc_sampling(settings)?;
    vet_thread_trace(settings)
}

/// Checks the variables together that a job will have: `settings`, over its own.
pub(in crate::rocm) fn vet_in_force(own: &Environment, settings: &Settings) -> Result<(), Problem> {
    let mut in_force = Settings::default();
    for (name, value) in own.iter().chain(settings.iter()) {
        if name.as_encoded_bytes().starts_with(b"ROCPROF") {
            in_force.set(name, value);
        }
    }
    // The tool reads nothing else of PC sampling without a method.
    let sampling = if has(&in_force, "PC_SAMPLING_METHOD") { vet_pc_sampling(&in_force) } else { Ok(()) };
    sampling.and_then(|()| vet_thread_trace(&in_force)).map_err(|problem| {
        let is_part = |name: &OsStr| {
            let name = name.to_string_lossy();
            ["PC_SAMPLING", "ATT_", "THREAD_TRACE", "REGIONS", "COUNTER_COLLECTION"]
                .iter()
                .any(|part| name.contains(part))
        };
        let inherited = in_force.iter().filter(|(name, _)| is_part(name) && settings.get(name).is_none());
        let inherited: Vec<_> = inherited
            .map(|(name, value)| format!("{}={}", for_terminal(name), for_terminal(value)))
            .collect();
        let fix = problem.fix.clone().map(|fix| fix.then(" Send the job's other values again with it."));
        let mut problem = problem
            .detail(format!("The job has in its own environment: {}", clipped(&inherited.join(" "), 400)));
        problem.fix = fix;
        problem
    })
}

fn has(settings: &Settings, short: &str) -> bool {
    let value = settings.get(variable(short));
    is_true(value) && value != Some("none".as_ref())
}

fn refuse(message: &str, fix: Fix) -> Result<(), Problem> {
    Err(Problem::new(Cause::Settings, message).fix(fix))
}

/// At PC sampling that no GPU has, the tool calls `exit` in the job.
fn vet_pc_sampling(settings: &Settings) -> Result<(), Problem> {
    let has = |short| has(settings, short);
    if PC_SAMPLING.into_iter().any(has) {
        if !PC_SAMPLING.into_iter().all(has) {
            return refuse(
                "PC sampling needs a method, a unit and an interval",
                fix![
                    "give all of ",
                    option("pc-sampling-method"),
                    ", ",
                    option("pc-sampling-unit"),
                    " and ",
                    option("pc-sampling-interval"),
                    "."
                ],
            );
        }
        if !has("ROCPROFILER_PC_SAMPLING_BETA_ENABLED") {
            return refuse(
                "ROCm keeps PC sampling off while it is in beta",
                fix!["add ", option("pc-sampling-beta-enabled"), "."],
            );
        }
    }
    let [method, unit, interval] =
        PC_SAMPLING.map(|short| settings.get(variable(short)).and_then(OsStr::to_str).unwrap_or_default());
    let needed = match method {
        "host_trap" => "time",
        "stochastic" => "cycles",
        _ => return Ok(()),
    };
    if unit != needed {
        return refuse(
            &format!("{method} PC sampling counts its interval in {needed} only"),
            fix!["set ", option("pc-sampling-unit"), format!(" to {needed}.")],
        );
    }
    let (least, most) = STOCHASTIC_INTERVALS;
    let interval: u64 = interval.parse().unwrap_or_default();
    let valid = interval.clamp(least, most).next_power_of_two();
    if method == "stochastic" && interval != valid {
        return refuse(
            &format!("the interval of stochastic PC sampling is a power of two from {least} to {most}"),
            fix!["set ", option("pc-sampling-interval"), format!(" to {valid}.")],
        );
    }
    Ok(())
}

fn vet_thread_trace(settings: &Settings) -> Result<(), Problem> {
    let has = |short| has(settings, short);
    if has("SELECTED_REGIONS") && has("ATT_CONSECUTIVE_KERNELS") {
        return refuse(
            "--selected-regions and --att-consecutive-kernels exclude each other",
            fix!["set ", option("att-consecutive-kernels"), " to 0."],
        );
    }
    if !has("ADVANCED_THREAD_TRACE") {
        return Ok(());
    }
    let (counters, period) = (has("ATT_PARAM_PERFCOUNTERS"), has("ATT_PARAM_PERFCOUNTER_CTRL"));
    if (counters || period) && has("COUNTER_COLLECTION") {
        return refuse(
            "thread trace cannot stream counters while --pmc collects some",
            fix!["leave out either ", option("pmc"), ", or the counters of the thread trace."],
        );
    }
    if counters && !period {
        return refuse(
            "the counters that thread trace streams need a period",
            fix!["set ", option("att-perfcounter-ctrl"), " to 8, or another period from 1 to 32."],
        );
    }
    if period && !counters {
        return refuse(
            "thread trace has a period for streamed counters, and no counter",
            fix![
                "set ",
                option("att-perfcounter-ctrl"),
                " to 0, or name counters with ",
                option("att-perfcounters"),
                "."
            ],
        );
    }
    if has("ATT_PARAM_SERIALIZE_ALL") && (has("ATT_CONSECUTIVE_KERNELS") || has("SELECTED_REGIONS")) {
        return refuse(
            "--att-serialize-all excludes --att-consecutive-kernels and --selected-regions",
            fix!["give ", Control::ToolOption, "att-serialize-all=false."]
                .or(format!("set {} to 0.", variable("ATT_PARAM_SERIALIZE_ALL"))),
        );
    }
    Ok(())
}

/// Checks the variables that a job has of its own and that `settings` leaves in force.
pub(in crate::rocm) fn vet_inherited(
    own: &Environment,
    settings: &mut Settings,
    diagnostics: &mut Diagnostics,
) -> Result<(), Problem> {
    for (name, value) in own.iter() {
        if settings.get(name).is_some() {
            continue;
        }
        match respelled(name, value) {
            Ok(None) => {}
            Ok(Some(better)) => settings.set(name, better),
            Err(problem) => {
                let setting =
                    fix![Control::Variable, " "].or("").then(format!("{}=VALUE.", for_terminal(name)));
                diagnostics.guess(
                    problem
                        .detail(
                            "The job has this variable in its own environment, and the tool may abort at it.",
                        )
                        .fix(Fix::from("send another value with ").then(setting)),
                )?;
            }
        }
    }
    Ok(())
}
