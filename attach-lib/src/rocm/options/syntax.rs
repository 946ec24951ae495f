//! Reads a value as people type it, and spells it as the tool needs it.

use std::ffi::{OsStr, OsString};

use super::regex;

/// The tool lists every launch of a range in the job's memory.
const MOST_LAUNCHES: u64 = 10_000_000;
const GROUP_SEPARATOR: &str = "##@@##";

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
    /// A YAML document.
    Yaml,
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
    let pieces: Vec<_> = text.split('-').map(str::trim).collect();
    let text = pieces.join("-").replace(|c: char| c.is_whitespace(), " ");
    let mut launches = 0;
    for item in text.split(['[', ']', ',', ' ']).filter(|item| !item.is_empty()) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        // Older tools count in 32 bits, and never reach the end of a range that ends at the last.
        let bound = |text: &str| text.parse::<u32>().ok().filter(|n| *n < u32::MAX && !text.starts_with('+'));
        match bound(first).zip(bound(last)) {
            Some((first, last)) if first <= last => launches += u64::from(last - first) + 1,
            Some(_) => return Err(format!("{item} runs backwards")),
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
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_:[]=".contains(c))
}

fn counters(text: &str) -> Result<String, String> {
    let text = text.split('#').next().unwrap_or_default().trim();
    let names: Vec<_> = items(text.strip_prefix("pmc:").unwrap_or(text)).collect();
    match names.iter().find(|name| !is_name(name) || name.starts_with("pmc:")) {
        Some(odd) => Err(format!("{odd} is not a counter's name")),
        None if names.is_empty() => Err("no counter is named".into()),
        None => Ok(format!("pmc: {}", names.join(" "))),
    }
}

fn masked_counters(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_uppercase();
    let is_mask =
        |mask: &str| u8::from_str_radix(mask.trim_start_matches("0X"), 16).is_ok_and(|mask| mask <= 0xf);
    let is_valid = |item: &str| {
        let (name, mask) = item.split_once(':').unwrap_or((item, "F"));
        is_name(name) && is_mask(mask) && !mask.starts_with('+')
    };
    let odd = items(&text).find(|item| !is_valid(item)).map(str::to_owned);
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
        let each = |parts: Vec<&str>, read: &dyn Fn(&str) -> Result<String, String>, separator: &str| {
            let mut all: Vec<String> = parts.into_iter().map(read).collect::<Result<_, _>>()?;
            all.dedup();
            Ok::<_, String>(all.join(separator))
        };
        let read: String = match self {
            Self::Text => text.into(),
            Self::Boolean if text.parse::<u16>().is_ok() && !text.starts_with('+') => text.into(),
            Self::Boolean => boolean(text).map(|_| text.trim())?.into(),
            Self::Stream => word(text, &["stdout", "stderr"]).unwrap_or(text).into(),
            Self::Word(words) => word(text, words)?.into(),
            Self::Words(words) => each(
                items(&text.replace(':', " ")).collect(),
                &|item| word(item, words).map(Into::into),
                ",",
            )?,
            Self::Number(least, most) => number(text, least, most)?.to_string(),
            Self::Numbers => each(items(text).collect(), &|item| Ok(number(item, 0, 999)?.to_string()), ",")?,
            Self::Size => size(text)?.to_string(),
            Self::Ranges => ranges(text)?,
            Self::Regex => regex::check(text).map(|()| text)?.into(),
            Self::Regexes => text.split(GROUP_SEPARATOR).try_for_each(regex::check).map(|()| text)?.into(),
            Self::Counters => counters(text)?,
            Self::CounterGroups => {
                text.trim_matches('\n').split('\n').map(counters).collect::<Result<Vec<_>, _>>()?.join("\n")
            }
            Self::MaskedCounters => masked_counters(text)?,
            Self::Yaml => match serde_norway::from_str(text) {
                Ok(serde_norway::Value::Mapping(_)) => text.into(),
                Ok(_) => return Err("it defines no counters: it is not a YAML mapping".into()),
                Err(error) => return Err(format!("it is not YAML: {error}")),
            },
        };
        Ok(read.into())
    }
}
