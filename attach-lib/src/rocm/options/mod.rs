//! From rocprofv3's options to the variables that its tool reads.

mod counter_file;
mod document;
mod input;
mod regex;
mod rules;
mod syntax;
mod table;
mod words;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use counter_file::{Defined, Rule, defined_counters};
#[cfg(feature = "fuzzing")]
pub use input::parse as parse_input;
pub use rules::vet;
pub(super) use rules::{vet_in_force, vet_inherited};
pub use syntax::boolean;
pub(super) use syntax::{DEVICE_SUFFIX, counters_in};
pub use table::{Definition, Takes};
pub use words::{in_frozen_words, in_option_words};

use super::{Settings, Tool, ToolOptions, is_true, names};
use crate::problem::{Cause, Control, Fix, Part, Problem, fix};
use crate::process::Environment;
use crate::text::{clipped, for_terminal};
use syntax::Syntax;
use table::{ACTIVITY, Effect, TABLE};

/// The variables that `--log-level` sets.
const LOG_VARIABLES: [&str; 2] = ["ROCPROF_LOG_LEVEL", "ROCPROFILER_LOG_LEVEL"];
/// The values of `--log-level` that only make rocprofv3 itself print what it sets.
const OWN_LOG_LEVELS: [&str; 2] = ["env", "config"];
/// The variables that choose PC sampling. `none` or 0 in them turns it off.
const PC_SAMPLING: [&str; 3] = ["PC_SAMPLING_METHOD", "PC_SAMPLING_UNIT", "PC_SAMPLING_INTERVAL"];
/// The options that also mean something to ROCm Systems Profiler.
const FOR_ANY_TOOL: [&str; 5] = ["input", "output-directory", "rocm-root", "log-level", "attach-sync-output"];

/// Every option, with its heading in a help text.
pub fn definitions() -> impl Iterator<Item = (&'static str, &'static Definition)> {
    TABLE.iter().flat_map(|(heading, rows)| rows.iter().map(move |row| (*heading, row)))
}

fn rows() -> impl Iterator<Item = &'static Definition> {
    definitions().map(|(_, row)| row)
}

/// An option as a part of a fix. A front end that takes only variables is told the variable.
pub fn option(name: &'static str) -> Part {
    let variable = match row(name).map(|definition| definition.effect) {
        Some(Effect::On(short)) => Some(variable(short) + "=1"),
        Some(Effect::Sets(short, _)) => Some(variable(short)),
        _ => (name == "att-library-path").then(|| names::ATT_LIBRARY_PATH.into()),
    };
    Part::ToolOption { name, variable }
}

/// The option with exactly this name.
fn row(name: &str) -> Option<&'static Definition> {
    TABLE.iter().find_map(|(_, rows)| rows.iter().find(|row| row.name == name))
}

/// The option that `name` means: with or without dashes, or as an input file spells it.
fn definition(name: &str) -> Option<&'static Definition> {
    let name = name.trim().trim_start_matches('-');
    let long = name.to_ascii_lowercase().replace('_', "-");
    rows().find(|it| {
        it.name == long || it.alias == Some(&long) || it.short.is_some_and(|c| name.chars().eq([c]))
    })
}

/// The full name of a variable of the table.
fn variable(short: &str) -> String {
    if short.starts_with("ROCP") { short.into() } else { ["ROCPROF_", short].concat() }
}

fn invalid(what: &str, value: &OsStr, why: &str) -> Problem {
    Problem::new(
        Cause::Settings,
        format!("invalid value '{}' for {what}: {why}", clipped(&for_terminal(value), 60)),
    )
}

/// The variables that a switch turns on, with those of all that it implies.
pub(super) fn switched_by(name: &str) -> Vec<String> {
    let Some(definition) = row(name) else { return Vec::new() };
    let own = if let Effect::On(own) = definition.effect { Some(variable(own)) } else { None };
    own.into_iter().chain(definition.members().flat_map(switched_by)).collect()
}

/// Whether a value says no more than the lack of the variable does.
fn is_unset(name: &OsStr, value: &OsStr) -> bool {
    let short = name.to_str().map(|name| name.strip_prefix("ROCPROF_").unwrap_or(name)).unwrap_or_default();
    if value.is_empty() {
        return true;
    }
    if PC_SAMPLING.contains(&short) || short == "MINIMUM_OUTPUT_BYTES" {
        return value == "none" || value == "0";
    }
    if rows().any(|row| matches!(row.effect, Effect::Off(own) if own == short)) {
        return is_true(Some(value));
    }
    !is_true(Some(value)) && matches!(rules::syntax_of(name), Some(Syntax::Boolean))
}

/// Drops the variables that only turn something off, where the job does not have them.
pub(super) fn drop_needless(own: &Environment, tool_options: &ToolOptions, settings: &mut Settings) {
    for name in tool_options.declined.iter().cloned().chain([variable("OMPT_TRACE_OPERATIONS")]) {
        let only_turns_off = settings.get(&name).is_some_and(|value| is_unset(name.as_ref(), value));
        if only_turns_off && own.get(&name).is_none() {
            settings.take(name);
        }
    }
}

/// Turns a switch off, with its members, so that it wins over a variable of ours or of the job's.
fn decline(definition: &Definition, tool_options: &mut ToolOptions) {
    let (names, value) = match definition.effect {
        Effect::Off(own) => (vec![variable(own)], "1"),
        // Thread trace is what it needs, and no member of it.
        Effect::On(own) if definition.implies == "att" => (vec![variable(own)], "0"),
        _ => (switched_by(definition.name), "0"),
    };
    for name in names {
        tool_options.settings.set(&name, value);
        tool_options.declined.push(name);
    }
}

/// The options that a user has given, with their values.
#[derive(Clone, Debug, Default)]
pub struct Choices(BTreeMap<&'static str, Vec<OsString>>);

impl Choices {
    /// Adds one use of an option. A later use replaces an earlier one, or adds to a list.
    pub fn add(&mut self, name: &str, values: Vec<OsString>) -> Result<(), Problem> {
        let usage = |message: String| Err(Problem::new(Cause::Settings, message));
        let Some(definition) = definition(name) else {
            return usage(format!("rocprofv3 has no option '{}'", clipped(name, 60)));
        };
        let name = definition.name;
        if name == "pmc" && self.0.contains_key(name) {
            return Err(input::several_passes("--pmc is given more than once"));
        }
        match (definition.takes, values.len()) {
            (Takes::Switch | Takes::One(_), 2..) => return usage(format!("--{name} takes one value")),
            (Takes::One(_) | Takes::Many(_), 0) => return usage(format!("--{name} needs a value")),
            (Takes::Many(_), _) => self.0.entry(name).or_default().extend(values),
            _ => _ = self.0.insert(name, values),
        }
        Ok(())
    }

    /// Adds what these options ask to `tool_options`, over the variables there, and gives warnings.
    pub fn apply(mut self, tool_options: &mut ToolOptions) -> Result<Vec<Problem>, Problem> {
        let mut warnings = Vec::new();
        if let Some(path) = self.one("input") {
            self.add_file(Path::new(&path), &mut warnings)?;
        }
        if tool_options.named_tool() == Tool::RocprofSys {
            self.apply_to_systems_profiler(&mut tool_options.settings)?;
        }
        self.split_ompt();
        for definition in rows() {
            let Some(values) = self.0.get(definition.name).cloned() else { continue };
            let (option, settings) = (format!("--{}", definition.name), &mut tool_options.settings);
            let without_effect =
                |why: &str| Problem::new(Cause::Settings, format!("{option} has no effect {why}"));
            if let Effect::Refused(fix) = definition.effect {
                return Err(
                    Problem::new(Cause::Settings, format!("{option} cannot be used on an attach")).fix(fix())
                );
            } else if let Effect::Ignored = definition.effect {
                warnings.push(without_effect("on an attach"));
            } else if definition.needs_att() && !is_true(settings.get(names::THREAD_TRACE)) {
                warnings.push(without_effect("without --att"));
            } else if self.apply_one(definition, &values, tool_options)? {
                for implied in definition.members() {
                    self.0.entry(implied).or_default();
                }
            } else {
                decline(definition, tool_options);
            }
        }
        if self.0.contains_key("summary") && is_true(tool_options.settings.get(variable("STATS_SUMMARY"))) {
            tool_options.settings.set_default(variable("STATS_SUMMARY_OUTPUT"), "stderr");
        }
        Ok(warnings)
    }

    fn one(&self, name: &str) -> Option<OsString> {
        self.0.get(name)?.last().cloned()
    }

    /// Adds the options of an input file. Those of the command line win.
    fn add_file(&mut self, path: &Path, warnings: &mut Vec<Problem>) -> Result<(), Problem> {
        for (key, values) in input::read(path)? {
            match definition(&key).map(|definition| definition.name) {
                Some("pmc") if self.0.contains_key("pmc") => {
                    return Err(input::several_passes(&format!(
                        "Both --pmc and {} name counters",
                        for_terminal(path)
                    )));
                }
                Some(name) if self.0.contains_key(name) => {}
                Some(name) => self.add(name, values)?,
                None => warnings.push(Problem::new(
                    Cause::Settings,
                    format!(
                        "'{}' in {} says nothing about what to collect, and is ignored",
                        clipped(&key, 60),
                        for_terminal(path)
                    ),
                )),
            }
        }
        Ok(())
    }

    /// `--ompt-trace` is a switch, unless it is given categories.
    fn split_ompt(&mut self) {
        let Some(values) = self.0.get_mut("ompt-trace") else { return };
        let is_switch = match &values[..] {
            [] => true,
            [only] => boolean(&only.to_string_lossy()).is_ok(),
            _ => false,
        };
        if !is_switch {
            let categories = std::mem::take(values);
            self.0.insert("ompt-trace-operations", categories);
        }
    }

    fn apply_to_systems_profiler(&mut self, settings: &mut Settings) -> Result<(), Problem> {
        if let Some(formats) = self.0.remove("output-format") {
            set_systems_formats(&formats.join(" ".as_ref()).to_string_lossy(), settings)?;
        }
        let Some(name) = self.0.keys().find(|name| !FOR_ANY_TOOL.contains(name)) else { return Ok(()) };
        let example = fix![Control::Variable, " "].or("").then("ROCPROFSYS_USE_SAMPLING=true.");
        Err(Problem::new(Cause::Settings, format!("--{name} does not apply to rocprof-sys"))
            .fix(Fix::from("choose what it collects with its own variables, as in ").then(example)))
    }

    /// Carries out one option. Gives false for a switch that is turned off.
    fn apply_one(
        &self,
        definition: &Definition,
        values: &[OsString],
        tool_options: &mut ToolOptions,
    ) -> Result<bool, Problem> {
        let separator =
            if let Effect::Sets(_, syntax) = definition.effect { syntax.separator() } else { " " };
        let mut value = values.join(separator.as_ref());
        let given = value.clone();
        let text = given.to_string_lossy();
        let wrong = |why: String| {
            let name = definition.name.trim_end_matches("-operations");
            let in_file = definition.takes == Takes::NoOption && name == definition.name;
            invalid(&if in_file { name.replace('-', "_") } else { format!("--{name}") }, &given, &why)
        };
        let is_on = || if values.is_empty() { Ok(true) } else { boolean(&text).map_err(wrong) };
        if matches!(definition.takes, Takes::One(_) | Takes::Many(_) | Takes::NoOption)
            && !matches!(definition.effect, Effect::On(_))
            && text.trim().is_empty()
        {
            return Err(wrong("it is empty".into()));
        }
        let settings = &mut tool_options.settings;
        match (definition.name, definition.effect) {
            ("attach-sync-output", _) => settings.set(names::SYNC_OUTPUT, if is_on()? { "1" } else { "0" }),
            (_, Effect::On(_) | Effect::Off(_)) if !is_on()? => return Ok(false),
            (_, Effect::On(name)) => settings.set(variable(name), "1"),
            (_, Effect::Off(name)) => settings.set(variable(name), "0"),
            (_, Effect::Other) if definition.takes == Takes::Switch => return is_on(),
            (option, Effect::Sets(name, syntax)) => {
                match option {
                    "extra-counters" => value = input::text_of(Path::new(&given))?.into(),
                    // Either wins over a forwarded variable of the other.
                    "pmc" => _ = settings.take(variable("COUNTER_GROUPS")),
                    "pmc-groups" if !self.0.contains_key("pmc") => _ = settings.take(variable("COUNTERS")),
                    "minimum-output-data" => {
                        value = (syntax::number(&text, 0, u64::MAX >> 10).map_err(wrong)? << 10)
                            .to_string()
                            .into();
                    }
                    _ => {}
                }
                settings.set(variable(name), syntax.read(&value).map_err(wrong)?);
            }
            ("att-library-path", _) => {
                tool_options.decoder_directories =
                    values.iter().flat_map(std::env::split_paths).map(Into::into).collect();
            }
            ("att-activity", _)
                if self.0.contains_key("att-perfcounters") || self.0.contains_key("att-perfcounter-ctrl") =>
            {
                return Err(Problem::new(
                    Cause::Settings,
                    "--att-activity chooses the counters and their period itself",
                )
                .fix("leave out either it, or --att-perfcounters and --att-perfcounter-ctrl."));
            }
            ("att-activity", _) => {
                let period = syntax::number(&text, 1, 16).map_err(wrong)?;
                settings.set(variable("ATT_PARAM_PERFCOUNTER_CTRL"), period.to_string());
                settings.set(variable("ATT_PARAM_PERFCOUNTERS"), ACTIVITY);
            }
            ("rocm-root", _) => tool_options.rocm_root = Some(value),
            ("log-level", _) => {
                let level = syntax::word(&text, &[&syntax::LOG_LEVELS[..], &OWN_LOG_LEVELS].concat())
                    .map_err(wrong)?;
                if !OWN_LOG_LEVELS.contains(&level) {
                    for name in LOG_VARIABLES {
                        settings.set(name, level);
                    }
                }
            }
            _ => {}
        }
        Ok(true)
    }
}

/// Chooses the formats of ROCm Systems Profiler from a list of them.
fn set_systems_formats(list: &str, settings: &mut Settings) -> Result<(), Problem> {
    let invalid =
        |why| Err(Problem::new(Cause::Settings, format!("invalid format '{}': {why}", clipped(list, 60))));
    let (mut perfetto, mut rocpd) = (false, false);
    for format in syntax::items(&list.to_ascii_lowercase()) {
        match format {
            "perfetto" | "pftrace" => perfetto = true,
            "rocpd" => rocpd = true,
            _ => return invalid("rocprof-sys writes perfetto and rocpd"),
        }
    }
    if !(perfetto || rocpd) {
        return invalid("no format is named");
    }
    settings.set("ROCPROFSYS_TRACE", perfetto.to_string());
    settings.set("ROCPROFSYS_USE_ROCPD", rocpd.to_string());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_implies_only_later_ones() {
        let names: Vec<_> = rows().map(|definition| definition.name).collect();
        for (index, definition) in rows().enumerate() {
            for implied in definition.implies.split_whitespace() {
                assert!(names[index + 1..].contains(&implied), "{} implies {implied}", definition.name);
            }
        }
    }
}
