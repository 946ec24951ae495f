//! Reads YAML and JSON into one tree, in time and memory near the size of the text.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

/// Every value and every token comes with one of these, so their count bounds a parser's memory.
const MARKS: &[u8] = b",:-?[]{}&*!\"'";
/// AMD's 280 kB of counter definitions have about 20,000.
const MOST_MARKS: usize = 200_000;
const DEEPEST: usize = 32;
/// How many bytes aliases may repeat, besides four times the length of the text.
const FREE_REPEATS: usize = 64 << 10;

/// A value. Numbers and booleans are text, as on a command line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// Nothing.
    Null,
    /// A single value.
    Text(Rc<str>),
    /// A list.
    List(Rc<[Node]>),
    /// A mapping, in the order of the text.
    Map(Rc<[(Node, Node)]>),
}

/// A finished value, with the bytes and the levels that it has once its aliases are written out.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    levels: usize,
}

/// A list or a mapping that has not ended yet.
#[derive(Default)]
struct Open {
    items: Vec<Node>,
    anchor: usize,
    bytes: usize,
    levels: usize,
}

impl Node {
    /// Reads one YAML document.
    pub fn from_yaml(text: &str) -> Result<Self, String> {
        check_size(text)?;
        let too_deep = || format!("it is nested more than {DEEPEST} levels deep");
        let (mut open, mut anchors, mut document) = (Vec::<Open>::new(), HashMap::new(), None);
        let mut repeats_left = FREE_REPEATS + 4 * text.len();
        for event in Parser::new_from_str(text) {
            let (event, _) = event.map_err(|error| format!("it is not YAML: {error}"))?;
            let (value, anchor) = match event {
                Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                    if open.len() == DEEPEST {
                        return Err(too_deep());
                    }
                    open.push(Open { anchor, ..Open::default() });
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let Some(Open { items, anchor, bytes, levels }) = open.pop() else { continue };
                    let node =
                        if event == Event::SequenceEnd { Self::List(items.into()) } else { map_of(&items) };
                    (Measured { node, bytes: bytes + 1, levels: levels + 1 }, anchor)
                }
                Event::Scalar(text, style, anchor, _) => {
                    (Measured { node: scalar(&text, style), bytes: text.len() + 1, levels: 0 }, anchor)
                }
                Event::Alias(anchor) => {
                    let value: &Measured =
                        anchors.get(&anchor).ok_or("an alias lies inside its own anchor")?;
                    repeats_left = repeats_left
                        .checked_sub(value.bytes)
                        .ok_or("its aliases make it many times as long")?;
                    if open.len() + value.levels > DEEPEST {
                        return Err(too_deep());
                    }
                    (value.clone(), 0)
                }
                _ => continue,
            };
            if anchor != 0 {
                anchors.insert(anchor, value.clone());
            }
            if let Some(parent) = open.last_mut() {
                parent.items.push(value.node);
                parent.bytes += value.bytes;
                parent.levels = parent.levels.max(value.levels);
            } else if value.node != Self::Null && document.replace(value.node).is_some() {
                return Err("it holds more than one YAML document".into());
            }
        }
        Ok(document.unwrap_or(Self::Null))
    }

    /// Reads a JSON document.
    pub fn from_json(text: &str) -> Result<Self, String> {
        check_size(text)?;
        serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
    }

    /// The value of a key, if this is a mapping that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(pairs) = self else { return None };
        pairs.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// Its text, if it is a single value.
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Its items, if it is a list.
    pub fn list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }
}

fn check_size(text: &str) -> Result<(), String> {
    if text.bytes().filter(|byte| MARKS.contains(byte)).count() > MOST_MARKS {
        return Err(format!("it has over {MOST_MARKS} brackets, commas, colons and other marks"));
    }
    Ok(())
}

fn map_of(items: &[Node]) -> Node {
    Node::Map(items.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).collect())
}

fn scalar(text: &str, style: ScalarStyle) -> Node {
    if style != ScalarStyle::Plain {
        return Node::Text(text.into());
    }
    if ["", "~", "null", "Null", "NULL"].contains(&text) {
        return Node::Null;
    }
    // A whole number may be written as 2.0 or 1e3.
    match text.parse::<f64>() {
        Ok(number) if text.contains(['.', 'e', 'E']) && number.fract() == 0.0 && number.abs() < 1e15 => {
            spelled(number)
        }
        _ => Node::Text(text.into()),
    }
}

fn spelled(value: impl ToString) -> Node {
    Node::Text(value.to_string().into())
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(spelled(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(spelled(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(spelled(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(scalar(&format!("{value:?}"), ScalarStyle::Plain))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(spelled(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_and_json_give_the_same_tree() {
        let json =
            Node::from_json(r#"{"a": [1, 2.0, 1e3, true, null, "null"], "b": {"c": "x"}, "d": {"c": "x"}}"#);
        let yaml = Node::from_yaml("---\na: [1, 2.0, 1e3, true, ~, 'null']\nb: &it\n  c: x\nd: *it\n---\n");
        assert_eq!(yaml, json);
        assert_eq!(yaml.unwrap().get("a").unwrap().list().unwrap()[2].text(), Some("1000"));
    }

    #[test]
    fn what_would_grow_without_bound_is_refused() {
        let chain = |count: usize, uses: usize| {
            let link = |n: usize| format!("k{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); uses].join(","));
            format!("k0: &a0 x\n{}", (1..count).map(link).collect::<String>())
        };
        for (text, reason) in [
            (chain(30, 9), "aliases"),
            (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(50_000)), "aliases"),
            (chain(100, 1), "nested"),
            ("- ".repeat(100_000), "nested"),
            ("[".repeat(40) + &"]".repeat(40), "nested"),
            ("[".repeat(100_000), "not YAML"),
            (format!("[{}]", "a,".repeat(MOST_MARKS)), "marks"),
            ("&a [*a]".into(), "own anchor"),
            ("a\n---\nb".into(), "more than one"),
        ] {
            let why = Node::from_yaml(&text).unwrap_err();
            assert!(why.contains(reason), "{why}");
        }
        assert!(Node::from_json(&"[".repeat(100_000)).is_err());
    }
}
