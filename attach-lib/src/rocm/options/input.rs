//! Reads rocprofv3's input files: JSON or YAML with a list of jobs, or text with `pmc:` lines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use super::document::Node;
use super::option;
use super::syntax::DEVICE_SUFFIX;
use crate::problem::{Cause, Problem, fix};
use crate::text::{clipped, for_terminal};

const LONGEST_FILE: u64 = 4 << 20;
/// Twice as many as there are options.
const MOST_KEYS: usize = 256;
/// The keys at which an empty value is an error, or means all. At any other it means nothing.
const NEVER_IDLE: [&str; 3] = ["pmc", "pmc_groups", "ompt_trace"];

/// Options by the names that a file gives them, with their values.
pub(super) type Entries = Vec<(String, Vec<OsString>)>;

/// The refusal of more than one pass.
pub(super) fn several_passes(seen: &str) -> Problem {
    Problem::new(Cause::Settings, "an attach cannot collect counters in several passes")
        .detail(format!("{seen}, and each pass would have to run the program again."))
        .fix(fix![
            "name all of the counters in one list, as with ",
            option("pmc"),
            ". Those that exceed a pass then take turns."
        ])
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::new(Cause::Settings, format!("{} cannot be used: {why}", for_terminal(path)))
}

/// The text of a file, in UTF-8 or, behind a byte-order mark, in UTF-16.
pub(super) fn text_of(path: &Path) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unusable(path, error))? as u64 > LONGEST_FILE {
        return Err(unusable(path, format!("it is longer than {LONGEST_FILE} bytes")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(unusable(path, "it is not text in UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The options in an input file.
pub(super) fn read(path: &Path) -> Result<Entries, Problem> {
    parse(path, &text_of(path)?)
}

/// The options in the text of an input file, whose name says its format.
pub fn parse(path: &Path, text: &str) -> Result<Entries, Problem> {
    let document = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("txt" | "text") => return pmc_line(path, text),
        Some("json") => Node::from_json(text),
        Some("yaml" | "yml") => Node::from_yaml(text),
        _ => Err("its name ends in none of .json, .yaml, .yml and .txt".into()),
    };
    let document = document.map_err(|why| unusable(path, why))?;
    let jobs = document.get("jobs").and_then(Node::list);
    let jobs = jobs.ok_or_else(|| unusable(path, "it has no list named jobs"))?;
    entries(only(path, jobs.iter())?).map_err(|why| unusable(path, why))
}

/// The one job, or the one `pmc:` line, of a file.
fn only<T>(path: &Path, mut jobs: impl Iterator<Item = T>) -> Result<T, Problem> {
    let first = jobs.next().ok_or_else(|| unusable(path, "it holds no job and no pmc: line"))?;
    match jobs.count() {
        0 => Ok(first),
        more => Err(several_passes(&format!("{} holds {}", for_terminal(path), more + 1))),
    }
}

/// The counters of a text file. The other lines of rocprof's old format must be empty.
fn pmc_line(path: &Path, text: &str) -> Result<Entries, Problem> {
    let mut passes = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        let (key, value) = line.split_once(':').unwrap_or_default();
        let instead = match (key.trim().to_ascii_lowercase().as_str(), value) {
            ("pmc", counters) => {
                passes.push(counters);
                continue;
            }
            ("gpu" | "range" | "kernel", "") => continue,
            ("gpu", _) => fix![format!("choose a GPU after each counter, as in NAME{DEVICE_SUFFIX}0.")],
            ("range", _) => {
                fix!["choose each kernel's launches with ", option("kernel-iteration-range"), "."]
            }
            ("kernel", _) => fix!["choose kernels with ", option("kernel-include-regex"), "."],
            _ => {
                let line = clipped(line, 60);
                return Err(unusable(path, format!("line {number} does not begin with pmc: or #: {line}")));
            }
        };
        return Err(unusable(path, format!("line {number} would have no effect: {}", clipped(line, 60)))
            .detail("rocprofv3 reads only the pmc: lines, and would count in every kernel on every GPU.")
            .fix(fix!["remove the line, and "].then(instead)));
    }
    Ok(vec![("pmc".into(), vec![only(path, passes.into_iter())?.into()])])
}

fn entries(job: &Node) -> Result<Entries, String> {
    let Node::Map(pairs) = job else { return Err("a job is not a mapping from options to values".into()) };
    if pairs.len() > MOST_KEYS {
        return Err(format!("a job has more than {MOST_KEYS} keys"));
    }
    let mut entries = BTreeMap::new();
    for (name, value) in pairs.iter().filter(|(_, value)| *value != Node::Null) {
        let name = name.text().ok_or("a job has a key that is no name")?;
        let values =
            values(value).ok_or_else(|| format!("{} is neither a value nor a list", clipped(name, 60)))?;
        let is_nested = value.list().is_some_and(|list| list.iter().any(|item| item.list().is_some()));
        if name == "pmc" && is_nested && values.len() > 1 {
            return Err("pmc holds several passes; name it pmc_groups, and they take turns".into());
        }
        if NEVER_IDLE.contains(&name) || values.iter().any(|value| !value.is_empty()) {
            entries.insert(name.to_owned(), values.into_iter().map(Into::into).collect());
        }
    }
    Ok(entries.into_iter().collect())
}

/// A value or a list, as words of a command line. A list in a list is one word.
fn values(value: &Node) -> Option<Vec<String>> {
    match value {
        Node::Text(text) => Some(vec![text.to_string()]),
        Node::List(list) => list.iter().map(|item| Some(values(item)?.join(" "))).collect(),
        Node::Null | Node::Map(_) => None,
    }
}
