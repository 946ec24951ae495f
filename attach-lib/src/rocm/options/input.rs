//! Reads rocprofv3's input files: JSON or YAML with a list of jobs, or text with `pmc:` lines.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::problem::{Cause, Problem};
use crate::text::{clipped, shown};

const LONGEST_FILE: u64 = 4 << 20;

/// Options by the names that a file gives them, with their values.
pub(super) type Entries = Vec<(String, Vec<OsString>)>;

/// The refusal of more than one pass.
pub(super) fn several_passes(seen: &str) -> Problem {
    Problem::new(Cause::Settings, "an attach cannot collect counters in several passes")
        .detail(format!("{seen}, and each pass would have to run the program again."))
        .fix("attach once for each pass, or rotate the counters with pmc_groups in an input file.")
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::new(Cause::Settings, format!("{} cannot be used: {why}", shown(path)))
}

/// The text of a file, in UTF-8 or, behind a byte-order mark, in UTF-16.
pub(super) fn text_of(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unusable(path, error))? as u64 > LONGEST_FILE {
        return Err(unusable(path, format!("it is longer than {LONGEST_FILE} bytes")));
    }
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    if text.contains('\0') {
        return Err(unusable(path, "it is not text in UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The options in an input file.
pub(super) fn read(path: &Path) -> Result<Entries, Problem> {
    let text = text_of(path)?;
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let jobs = match extension.to_str() {
        Some("txt" | "text") => passes(&text),
        Some("json") => {
            serde_json::from_str(&text).map_err(|error| format!("it is not JSON: {error}")).and_then(jobs)
        }
        Some("yaml" | "yml") => {
            serde_norway::from_str(&text).map_err(|error| format!("it is not YAML: {error}")).and_then(jobs)
        }
        _ => Err("its name ends in none of .json, .yaml, .yml and .txt".into()),
    };
    match <[Entries; 1]>::try_from(jobs.map_err(|why| unusable(path, why))?) {
        Ok([job]) => Ok(job),
        Err(jobs) if jobs.is_empty() => Err(unusable(path, "it holds no job and no pmc: line")),
        Err(jobs) => Err(several_passes(&format!("{} holds {}", shown(path), jobs.len()))),
    }
}

fn passes(text: &str) -> Result<Vec<Entries>, String> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).enumerate();
    let pass = |(index, line): (usize, &str)| match line.split_once(':') {
        Some((key, counters)) if key.trim().eq_ignore_ascii_case("pmc") => {
            Ok(vec![("pmc".into(), vec![counters.into()])])
        }
        _ => Err(format!("line {} does not begin with pmc: or #: {}", index + 1, clipped(line, 60))),
    };
    lines.filter(|(_, line)| !line.is_empty()).map(pass).collect()
}

fn jobs(document: Value) -> Result<Vec<Entries>, String> {
    let list = document.get("jobs").and_then(Value::as_array).ok_or("it has no list named jobs")?;
    let job = |job: &Value| {
        let options = job.as_object().ok_or("a job is not a mapping from options to values")?;
        let entry = |(name, value): (&String, &Value)| {
            let values = values(value).ok_or_else(|| format!("{name} is neither a value nor a list"))?;
            let is_nested = value.as_array().is_some_and(|list| list.iter().any(Value::is_array));
            if name == "pmc" && is_nested && values.len() > 1 {
                return Err("pmc holds several passes; name it pmc_groups, and they take turns".to_owned());
            }
            Ok((name.clone(), values.into_iter().map(Into::into).collect()))
        };
        options.iter().filter(|(_, value)| !value.is_null()).map(entry).collect()
    };
    list.iter().map(job).collect()
}

/// A value or a list, as words of a command line. A list in a list is one word.
fn values(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::String(text) => Some(vec![text.clone()]),
        Value::Bool(_) | Value::Number(_) => Some(vec![value.to_string().trim_end_matches(".0").into()]),
        Value::Array(list) => list.iter().map(|item| Some(values(item)?.join(" "))).collect(),
        Value::Null | Value::Object(_) => None,
    }
}
