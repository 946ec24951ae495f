//! Reads counter definitions: the file of an install, or the text of `--extra-counters`.

use super::document::Node;
use crate::text::clipped;

const LONGEST_NAME: usize = 128;

/// A counter, as one file defines it.
#[derive(Debug)]
pub struct Defined {
    /// Its name.
    pub name: String,
    /// What it counts.
    pub description: String,
    /// Its rules, each with the architectures for which it holds.
    pub rules: Vec<(Vec<String>, Rule)>,
}

/// Where a counter's value comes from.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// A register of a hardware block counts an event.
    Hardware {
        /// The block.
        block: String,
        /// The event's number.
        event: String,
    },
    /// An expression over other counters.
    Derived(String),
}

/// The counters that a YAML text defines, or why ROCm could not use it.
pub fn defined_counters(text: &str) -> Result<Vec<Defined>, String> {
    let document = Node::from_yaml(text)?;
    let list = document.get("rocprofiler-sdk").and_then(|top| top.get("counters")?.list());
    let list = list.ok_or("it defines no counters: it has no list named counters below rocprofiler-sdk")?;
    list.iter().enumerate().map(|(index, node)| counter(index + 1, node)).collect()
}

fn counter(number: usize, node: &Node) -> Result<Defined, String> {
    let name =
        node.get("name").and_then(Node::text).ok_or_else(|| format!("counter {number} has no name"))?;
    let lacks = |what: &str| format!("{} has no {what}", clipped(name, 60));
    if name.len() > LONGEST_NAME {
        return Err(format!("the name of counter {number} is longer than {LONGEST_NAME} bytes"));
    }
    // ROCm throws at a counter without this key.
    let description = node.get("description").ok_or_else(|| lacks("description"))?.text().unwrap_or_default();
    let mut rules = Vec::new();
    for definition in node.get("definitions").and_then(Node::list).unwrap_or_default() {
        let field = |key| definition.get(key).and_then(Node::text).filter(|text| !text.is_empty());
        let rule = match (field("expression"), field("block"), field("event")) {
            (Some(expression), ..) => Rule::Derived(expression.into()),
            (None, Some(block), Some(event)) => Rule::Hardware { block: block.into(), event: event.into() },
            _ => return Err(lacks("expression, nor a block and an event")),
        };
        let architectures = definition.get("architectures").and_then(Node::list).unwrap_or_default();
        rules.push((architectures.iter().filter_map(Node::text).map(String::from).collect(), rule));
    }
    Ok(Defined { name: name.into(), description: description.trim().into(), rules })
}
