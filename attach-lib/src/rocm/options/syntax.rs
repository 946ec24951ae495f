//! Reads a value as people type it, and spells it as the tool needs it.

use std::ffi::{OsStr, OsString};

use super::counter_file::defined_counters;
use super::regex;
use crate::text::clipped;

/// The tool lists every launch of a range in the job's memory.
const MOST_LAUNCHES: u64 = 10_000_000;
/// No longer variable can be passed to a program.
const LONGEST_RANGES: usize = 128 << 10;
/// More than any GPU has.
const MOST_COUNTERS: usize = 1024;
/// What binds a counter to one GPU, whose index follows.
pub const DEVICE_SUFFIX: &str = ":device=";
pub(super) const GROUP_SEPARATOR: &str = "##@@##";
pub(super) const LOG_LEVELS: [&str; 5] = ["fatal", "error", "warning", "info", "trace"];

/// The form of a variable's value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Syntax {
    /// Anything.
    Text,
    /// True or false.
    Boolean,
    /// `stdout`, `stderr` or a file's name.
    Stream,
    /// One of these.
    Word(&'static [&'static str]),
    /// Some of these.
    Words(&'static [&'static str]),
    /// Some of these. The tool takes no list for `all`, and aborts at the word.
    Categories(&'static [&'static str]),
    /// A log level, by name or number.
    LogLevel,
    /// A whole number from the first to the second.
    Number(u64, u64),
    /// Whole numbers.
    Numbers,
    /// A count of bytes.
    Size,
    /// Numbers and ranges.
    Ranges,
    /// A regular expression.
    Regex,
    /// Several of them.
    Regexes,
    /// The counters of one pass.
    Counters,
    /// A line of counters for each group.
    CounterGroups,
    /// Counters, each with an optional mask.
    MaskedCounters,
    /// Counter definitions in YAML.
    CounterFile,
}

/// Reads true or false in any of the spellings that AMD's tools take.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" | "y" | "t" => Ok(true),
        "0" | "false" | "no" | "off" | "n" | "f" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

/// The items of a list, with commas, semicolons or spaces between them.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",;".contains(c)).filter(|item| !item.is_empty())
}

pub(super) fn number(text: &str, least: u64, most: u64) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.ok().filter(|number| (least..=most).contains(number)).ok_or_else(|| match most {
        0..1000 => format!("write a whole number from {least} to {most}"),
        _ => format!("write a whole number from {least} up, as in 16 or 0x10"),
    })
}

pub(super) fn word(text: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let plain = |word: &str| word.trim().to_ascii_lowercase().replace('_', "-");
    let found = words.iter().find(|word| plain(word) == plain(text));
    found.copied().ok_or_else(|| format!("the choices are {}", words.join(", ")))
}

/// The items of a list, each as `read` spells it and only once, with commas between.
fn list(text: &str, read: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut all = Vec::new();
    for item in items(text) {
        let item = read(item)?;
        if !all.contains(&item) {
            all.push(item);
        }
    }
    Ok(all.join(","))
}

fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let scaled = || {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let power = ["k", "m", "g"].iter().position(|prefix| {
            unit.trim().strip_prefix(prefix).is_some_and(|rest| ["", "b", "ib"].contains(&rest))
        })?;
        digits.parse::<u64>().ok()?.checked_mul(1024 << (10 * power))
    };
    let bytes = number(&text, 0, u64::MAX).ok().or_else(scaled);
    bytes
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or_else(|| "write a size of 1M or more, as in 96M or 0x6000000".into())
}

fn ranges(text: &str) -> Result<String, String> {
    if text.len() > LONGEST_RANGES {
        return Err(format!("it is longer than {LONGEST_RANGES} bytes"));
    }
    let pieces: Vec<_> = text.split('-').map(str::trim).collect();
    let text = pieces.join("-").replace(|c: char| c.is_whitespace(), " ");
    let mut launches = 0;
    for item in text.split(['[', ']', ',', ' ']).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        // Older tools count in 32 bits, and never reach the end of a range that ends at the last.
        let bound = |text: &str| text.parse::<u32>().ok().filter(|n| *n < u32::MAX && !text.starts_with('+'));
        match bound(first).zip(bound(last)) {
            Some((first, last)) if first <= last => launches += u64::from(last - first) + 1,
            Some(_) => return Err(format!("{} runs backwards", clipped(item, 60))),
            None => return Err("write numbers and ranges, as in 1,5-8".into()),
        }
    }
    if launches > MOST_LAUNCHES {
        return Err(format!(
            "the job would have to list {launches} launches, and the limit is {MOST_LAUNCHES}"
        ));
    }
    Ok(text)
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// One counter: a name, for every GPU or for one.
fn counter(item: &str) -> Result<String, String> {
    let (name, suffix) = item.split_at(item.find([':', '[']).unwrap_or(item.len()));
    let (item, short) = (clipped(item, 60), clipped(name, 60));
    if !is_name(name) || (name == "pmc" && !suffix.is_empty()) {
        return Err(format!("{item} is not a counter's name"));
    }
    if suffix.is_empty() {
        return Ok(name.into());
    }
    if suffix.starts_with('[') {
        return Err(format!("{item} would collect nothing: write {short}, which counts in every instance"));
    }
    let suffix = suffix.to_ascii_lowercase();
    match suffix.strip_prefix(DEVICE_SUFFIX).and_then(|index| index.parse::<u16>().ok()) {
        Some(index) => Ok(format!("{name}{DEVICE_SUFFIX}{index}")),
        None => {
            Err(format!("{item} has a bad suffix: write {short}, or {short}{DEVICE_SUFFIX}0 for one GPU"))
        }
    }
}

/// The counters on one line of `ROCPROF_COUNTERS` or `ROCPROF_COUNTER_GROUPS`.
pub fn counters_in(line: &str) -> impl Iterator<Item = &str> {
    let line = line.split('#').next().unwrap_or_default().trim();
    items(line.strip_prefix("pmc:").unwrap_or(line))
}

/// The counters of each line, as the tool needs them.
fn counter_lines<'a>(lines: impl Iterator<Item = &'a str>) -> Result<String, String> {
    let (mut read, mut count) = (Vec::new(), 0);
    for line in lines {
        let names: Vec<_> =
            counters_in(line).take(MOST_COUNTERS + 1).map(counter).collect::<Result<_, _>>()?;
        count += names.len();
        if names.is_empty() {
            return Err("no counter is named".into());
        } else if count > MOST_COUNTERS {
            return Err(format!("it names more than {MOST_COUNTERS} counters"));
        }
        read.push(format!("pmc: {}", names.join(" ")));
    }
    Ok(read.join("\n"))
}

fn masked_counters(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_uppercase();
    let is_mask =
        |mask: &str| u8::from_str_radix(mask.trim_start_matches("0X"), 16).is_ok_and(|mask| mask <= 0xf);
    let is_valid = |item: &str| {
        let (name, mask) = item.split_once(':').unwrap_or((item, "F"));
        is_name(name) && is_mask(mask) && !mask.starts_with('+')
    };
    let odd = items(&text).find(|item| !is_valid(item)).map(|odd| clipped(odd, 60));
    odd.map_or(Ok(text), |odd| Err(format!("{odd} is neither NAME nor NAME:MASK with a mask up to 0xF")))
}

impl Syntax {
    /// What stands between the values of an option that takes several.
    pub fn separator(self) -> &'static str {
        match self {
            Self::Ranges => ", ",
            Self::Regexes => GROUP_SEPARATOR,
            Self::CounterGroups => "\n",
            _ => " ",
        }
    }

    /// Whether the tool takes an empty value for none.
    pub fn may_be_empty(self) -> bool {
        !matches!(self, Self::Boolean | Self::Word(_) | Self::Number(..) | Self::Size)
    }

    /// The value for the tool, or what is wrong with it. What rocprofv3 would send stays as it is.
    pub fn read(self, value: &OsStr) -> Result<OsString, String> {
        let text = match (self, value.to_str()) {
            (Self::Text, _) | (Self::Stream, None) => return Ok(value.into()),
            (_, text) => text.ok_or("it is not UTF-8")?,
        };
        let read: String = match self {
            Self::Text => text.into(),
            Self::Boolean if text.parse::<u16>().is_ok() && !text.starts_with('+') => text.into(),
            Self::Boolean => boolean(text).map(|_| text.trim())?.into(),
            Self::Stream => word(text, &["stdout", "stderr"]).unwrap_or(text).into(),
            Self::Word(words) => word(text, words)?.into(),
            Self::Words(words) => list(&text.replace(':', " "), |item| word(item, words).map(Into::into))?,
            Self::Categories(words) => {
                let listed = list(&text.replace(':', " "), |item| word(item, words).map(Into::into))?;
                if items(&listed).any(|item| item == "all") { String::new() } else { listed }
            }
            Self::LogLevel if text.parse::<i16>().is_ok() && !text.starts_with('+') => text.into(),
            Self::LogLevel => word(text, &LOG_LEVELS)?.into(),
            Self::Number(least, most) => number(text, least, most)?.to_string(),
            Self::Numbers => list(text, |item| Ok(number(item, 0, 999)?.to_string()))?,
            Self::Size => size(text)?.to_string(),
            Self::Ranges => ranges(text)?,
            Self::Regex => regex::check(text).map(|()| text)?.into(),
            Self::Regexes => text.split(GROUP_SEPARATOR).try_for_each(regex::check).map(|()| text)?.into(),
            Self::Counters => counter_lines(std::iter::once(text))?,
            Self::CounterGroups => counter_lines(text.trim_matches('\n').split('\n'))?,
            Self::MaskedCounters => masked_counters(text)?,
            Self::CounterFile => defined_counters(text).map(|_| text)?.into(),
        };
        Ok(read.into())
    }
}
