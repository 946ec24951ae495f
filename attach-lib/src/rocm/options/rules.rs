//! Refuses variables at which the tool would abort the job, wherever they came from.

use std::ffi::{OsStr, OsString};

use super::table::{Effect, use_cycles};
use super::{Syntax, invalid, option, rows, variable};
use crate::problem::{Cause, Control, Diagnostics, Fix, Problem, fix};
use crate::process::Environment;
use crate::rocm::{Settings, is_true};
use crate::text::shown;

const PC_SAMPLING: [&str; 3] = ["PC_SAMPLING_METHOD", "PC_SAMPLING_UNIT", "PC_SAMPLING_INTERVAL"];

/// The syntax of one of the tool's variables.
fn syntax_of(name: &OsStr) -> Option<Syntax> {
    let name = name.to_str().filter(|name| name.starts_with("ROCPROF"))?;
    let short = name.strip_prefix("ROCPROF_").unwrap_or(name);
    let listed = rows().find_map(|definition| match definition.effect {
        Effect::On(own) | Effect::Off(own) if own == short => Some(Syntax::Boolean),
        Effect::Sets(own, syntax) if own == short => Some(syntax),
        _ => None,
    });
    listed.or((short != name && short.ends_with("_TRACE")).then_some(Syntax::Boolean))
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
            let read = syntax.read(value).map_err(|why| invalid(&shown(name), value, &why))?;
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
    let has = |name: &str| {
        let value = settings.get(variable(name));
        is_true(value) && value != Some("none".as_ref())
    };
    let refuse = |message: &str, fix: Fix| Err(Problem::new(Cause::Settings, message).fix(fix));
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
    if has("COUNTERS") && has("COUNTER_GROUPS") {
        return refuse(
            "--pmc and pmc_groups exclude each other",
            fix!["make the counters of ", option("pmc"), " one of the groups."],
        );
    }
    let streams = has("ATT_PARAM_PERFCOUNTERS") || has("ATT_PARAM_PERFCOUNTER_CTRL");
    if has("ADVANCED_THREAD_TRACE") && streams && has("COUNTER_COLLECTION") {
        return refuse(
            "thread trace cannot stream counters while --pmc collects some",
            fix!["leave out either ", option("pmc"), ", or the counters of the thread trace."],
        );
    }
    if has("SELECTED_REGIONS") && has("ATT_CONSECUTIVE_KERNELS") {
        return refuse(
            "--selected-regions and --att-consecutive-kernels exclude each other",
            "leave out one.".into(),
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
                let setting = fix![Control::Variable, " "].or("").then(format!("{}=VALUE.", shown(name)));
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
