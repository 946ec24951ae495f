//! From variables back to the options that set them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use super::syntax::{GROUP_SEPARATOR, Syntax, counters_in, items};
use super::table::{Definition, Effect, Takes};
use super::{is_unset, rows, switched_by, variable};
use crate::rocm::settings::kinds::{is_frozen, short};
use crate::rocm::{is_true, names};
use crate::text::quoted;

/// The two ways to name every trace: from one set, or from a smaller set and the rest.
const ALL_TRACES: [&[&str]; 2] = [&["runtime-trace", "hip-compiler-trace", "hsa-trace"], &["sys-trace"]];
/// The options that are better known by their letter.
const BY_LETTER: [&str; 2] = ["output-format", "output-file"];

type Variables<'a> = BTreeMap<&'a OsStr, &'a OsStr>;
/// The variables that are true, as the table names them.
type On<'a> = BTreeSet<&'a str>;
/// An option that is a switch, and whether it is turned on.
type Switch = (&'static str, bool);

/// The fewest of rocprofv3's options that say what `variables` say, each with its values and quoted for a
/// shell. A variable without an option follows as `NAME=VALUE`. One that is off or empty is left out.
pub fn in_option_words<'a>(variables: impl IntoIterator<Item = (&'a OsStr, &'a OsStr)>) -> Vec<String> {
    let mut left: Variables<'_> =
        variables.into_iter().filter(|(name, value)| !is_unset(name, value)).collect();
    if left.is_empty() {
        return Vec::new();
    }
    let on: On<'_> =
        left.iter().filter(|(_, value)| is_true(Some(value))).map(|(name, _)| short(name)).collect();
    let ways =
        ALL_TRACES.map(|sets| sets.iter().flat_map(|set| switches(set, &on, false)).collect::<Vec<_>>());
    let mut words: Vec<_> =
        ways.into_iter().min_by_key(Vec::len).unwrap_or_default().into_iter().map(word).collect();
    remove(&mut left, switched_by("sys-trace"));
    for row in rows() {
        if left.is_empty() {
            break;
        }
        let is_idle = row.needs_att() && !on.contains(short(names::THREAD_TRACE.as_ref()));
        match row.effect {
            Effect::On(own) | Effect::Off(own) if row.takes == Takes::Switch && !is_idle => {
                if left.remove(OsStr::new(&variable(own))).is_some() {
                    words.push(format!("--{}", row.name));
                    words.extend(row.members().flat_map(|member| switches(member, &on, true)).map(word));
                    remove(&mut left, switched_by(row.name));
                }
            }
            Effect::Sets(own, syntax) if !is_idle => {
                let name = variable(own);
                let value = left.get(OsStr::new(&name)).and_then(|value| value.to_str());
                if let Some(values) = value.and_then(|value| values_of(row, syntax, value, &on)) {
                    words.push(spelled(row, &values));
                    remove(&mut left, [name]);
                    remove(&mut left, switched_by(row.name));
                }
            }
            _ => words.extend(special(row, is_idle, &mut left)),
        }
    }
    drop_implied(&mut words, "--ompt-trace", |word| word.starts_with("--ompt-trace "));
    drop_implied(&mut words, "--summary-output-file stderr", |word| word == "--summary");
    words.extend(left.into_iter().map(|(name, value)| format!("{}={}", quoted(name), quoted(value))));
    words
}

/// The options for what is frozen among `variables`. Of two values the later counts, but counters add up,
/// in one list, since an attach divides that into groups by itself.
pub fn in_frozen_words<'a>(variables: impl IntoIterator<Item = (&'a OsStr, &'a OsStr)>) -> Vec<String> {
    let (mut frozen, mut counters) = (Variables::new(), Vec::new());
    for (name, value) in
        variables.into_iter().filter(|(name, value)| is_frozen(name) && !is_unset(name, value))
    {
        match short(name) {
            "COUNTERS" | "COUNTER_GROUPS" => {
                counters.extend(value.to_str().unwrap_or_default().lines().flat_map(counters_in));
            }
            "COUNTER_GROUPS_INTERVAL" if value == "1" => {}
            "ATT_LIBRARY_PATH" => {}
            _ => drop(frozen.insert(name, value)),
        }
    }
    let mut seen = BTreeSet::new();
    counters.retain(|name| seen.insert(*name));
    let list = format!("pmc: {}", counters.join(" "));
    let list = (!counters.is_empty()).then(|| ("ROCPROF_COUNTERS".as_ref(), list.as_ref()));
    let frozen = frozen.into_iter().map(|(name, value): (&OsStr, &OsStr)| (name, value));
    in_option_words(frozen.chain(list))
}

fn remove(left: &mut Variables<'_>, names: impl IntoIterator<Item = String>) {
    for name in names {
        left.remove(OsStr::new(&name));
    }
}

fn drop_implied(words: &mut Vec<String>, implied: &str, implies_it: impl Fn(&str) -> bool) {
    if words.iter().any(|word| implies_it(word)) {
        words.retain(|word| word != implied);
    }
}

/// The fewest switches that turn on what is `on` of `name` and its members. `implied` says that a set
/// above it is given.
fn switches(name: &str, on: &On<'_>, implied: bool) -> Vec<Switch> {
    let Some(row) = super::row(name) else { return Vec::new() };
    let when = |is_given: bool| {
        let mut all = Vec::from_iter((is_given != implied).then_some((row.name, is_given)));
        all.extend(row.members().flat_map(|member| switches(member, on, is_given)));
        all
    };
    if let Effect::On(own) = row.effect {
        return when(on.contains(own));
    }
    let without = when(false);
    if without.is_empty() {
        return without;
    }
    std::cmp::min_by_key(without, when(true), Vec::len)
}

fn word((name, is_on): Switch) -> String {
    format!("--{name}{}", if is_on { "" } else { "=false" })
}

/// The values with which `row` gives its variable exactly `value`, if there are any.
fn values_of(row: &Definition, syntax: Syntax, value: &str, on: &On<'_>) -> Option<Vec<String>> {
    let is_option = match row.name {
        "ompt-trace-operations" => on.contains("OMPT_TRACE"),
        "pmc" => on.contains("COUNTER_COLLECTION"),
        "extra-counters" => false,
        _ => row.takes != Takes::NoOption,
    };
    if !is_option {
        return None;
    }
    let read = syntax.read(value.as_ref()).ok()?.into_string().ok().filter(|read| !read.trim().is_empty())?;
    if row.name == "minimum-output-data" {
        let bytes: u64 = read.parse().ok()?;
        return bytes.is_multiple_of(1024).then(|| vec![(bytes / 1024).to_string()]);
    }
    let values: Vec<String> = match syntax {
        Syntax::Counters => items(&read).skip(1).map(String::from).collect(),
        Syntax::Words(_) | Syntax::Categories(_) => items(&read).map(String::from).collect(),
        Syntax::Ranges => read.split(", ").map(String::from).collect(),
        Syntax::Regexes => read.split(GROUP_SEPARATOR).map(String::from).collect(),
        _ => vec![read],
    };
    // A command line would take such a value for an option.
    (!values.iter().any(|value| value.starts_with('-'))).then_some(values)
}

fn spelled(row: &Definition, values: &[impl AsRef<OsStr>]) -> String {
    let values = values.iter().map(quoted).collect::<Vec<_>>().join(" ");
    match row.short {
        Some(letter) if BY_LETTER.contains(&row.name) => format!("-{letter} {values}"),
        _ => format!("--{} {values}", row.name.trim_end_matches("-operations")),
    }
}

/// The options whose variables are not in the table.
fn special(row: &Definition, is_idle: bool, left: &mut Variables<'_>) -> Option<String> {
    let names: &[&str] = match row.name {
        "log-level" => &super::LOG_VARIABLES,
        "att-library-path" if !is_idle => &[names::ATT_LIBRARY_PATH],
        _ => return None,
    };
    let value = *left.get(OsStr::new(names[0]))?;
    let is_valid = row.name != "log-level" || super::syntax::LOG_LEVELS.iter().any(|level| value == *level);
    if !is_valid || names.iter().any(|name| left.get(OsStr::new(name)) != Some(&value)) {
        return None;
    }
    remove(left, names.iter().map(ToString::to_string));
    Some(spelled(row, &[value]))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::Choices;
    use super::*;
    use crate::rocm::{Settings, ToolOptions};

    /// What a command line sets, less what is off. A shell splits it.
    fn set_by(line: &str) -> Settings {
        let printed =
            std::process::Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {line}")).output();
        let printed = String::from_utf8(printed.unwrap().stdout).unwrap();
        let (mut uses, mut variables) = (Vec::<(&str, Vec<_>)>::new(), Vec::new());
        for word in printed.split_terminator('\0').filter(|word| !word.is_empty()) {
            match word.split_once('=') {
                Some(pair) if word.starts_with("ROCP") => variables.push(pair),
                Some((name, value)) if word.starts_with('-') => uses.push((name, vec![value.into()])),
                None if word.starts_with('-') => uses.push((word, Vec::new())),
                _ => uses.last_mut().unwrap().1.push(word.into()),
            }
        }
        let (mut choices, mut options) = (Choices::default(), ToolOptions::default());
        for (name, values) in uses {
            choices.add(name, values).unwrap();
        }
        assert_eq!(choices.apply(&mut options), Ok(vec![]));
        for (name, value) in variables {
            options.settings.set(name, value);
        }
        let mut said = Settings::default();
        for (name, value) in options.settings.iter().filter(|(name, value)| !is_unset(name, value)) {
            said.set(name, value);
        }
        said
    }

    fn words(settings: &Settings) -> String {
        in_option_words(settings.iter()).join(" ")
    }

    #[test]
    fn a_short_command_line_comes_back_as_it_was() {
        for line in [
            "",
            "--runtime-trace",
            "--sys-trace",
            "--runtime-trace --kfd-trace=false",
            "--hip-trace --kernel-trace",
            "--hip-runtime-trace --hip-event-trace=false",
            "--ompt-trace task sync",
            "--pmc A B:device=1 --kernel-include-regex 'it'\\''s .*' --kernel-iteration-range 1 5-8",
            "--stats --summary --summary-groups 'A|B' C -f csv json -o run --minimum-output-data 4",
            "--att-no-intercept --att-target-cu 0 --att-gpu-index 0,2",
            "--mangled-kernels --log-level info",
            "ROCPROF_ATT_PARAM_TARGET_CU=2 ROCPROF_MINIMUM_OUTPUT_BYTES=5 ROCPROF_OUTPUT_FILE_NAME=-x",
            "ROCPROF_COUNTER_COLLECTION=1 ROCPROF_COUNTER_GROUPS=$'pmc: A\\x0apmc: B'",
        ] {
            assert_eq!(words(&set_by(line)), line);
        }
    }

    #[test]
    fn what_is_off_or_empty_is_left_out() {
        let pairs = [
            ("ROCPROF_STATS", "0"),
            ("ROCPROF_DEMANGLE_KERNELS", "1"),
            ("ROCPROF_COUNTERS", ""),
            ("ROCPROF_PC_SAMPLING_METHOD", "none"),
            ("ROCPROF_KERNEL_TRACE", "yes"),
        ];
        assert_eq!(
            in_option_words(pairs.map(|(name, value)| (name.as_ref(), value.as_ref()))),
            ["--kernel-trace"]
        );
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_switches_come_back_the_same(dice in prop::collection::vec(0..100_u8, 200), share in 0..100_u8) {
            let mut settings = Settings::default();
            for (row, die) in rows().zip(dice) {
                match row.effect {
                    Effect::On(own) if die < share => settings.set(variable(own), "1"),
                    Effect::Off(own) if die < share => settings.set(variable(own), "0"),
                    _ => {}
                }
            }
            if settings.get("ROCPROF_STATS_SUMMARY").is_some() {
                settings.set("ROCPROF_STATS_SUMMARY_OUTPUT", "stderr");
            }
            prop_assert_eq!(set_by(&words(&settings)), settings);
        }
    }
}
