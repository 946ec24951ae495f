//! Carries the nodes' JSON in short lines, which stay whole where `srun` mixes those of many nodes.

use std::collections::HashMap;

use attach_lib::internal::text::for_terminal;
use serde_json::Value;

/// `srun` keeps only lines of up to 1,024 bytes whole.
const PIECE_CHARACTERS: usize = 160;
const TAG: &str = "rocattach2";
const MOST_NODES: usize = 1 << 16;

/// The lines that carry `json` from `node`.
pub fn lines(node: &str, json: &str) -> Vec<String> {
    let characters: Vec<_> = json.chars().collect();
    let count = characters.len().div_ceil(PIECE_CHARACTERS);
    let line = |(number, piece)| {
        format!(
            "{TAG} {node} {} {}\n",
            if number == count { "last" } else { "more" },
            String::from_iter(piece)
        )
    };
    (1..).zip(characters.chunks(PIECE_CHARACTERS)).map(line).collect()
}

/// Puts the lines of one stream together again.
pub struct Decoder {
    pieces: HashMap<String, String>,
    /// How many more bytes the pieces may take.
    room: usize,
}

impl Decoder {
    /// A decoder that holds at most so many bytes. A longer message is lost.
    pub fn new(room: usize) -> Self {
        Self { pieces: HashMap::new(), room }
    }

    /// The node and the JSON that a line completes. A site's task prolog may print other lines.
    pub fn take(&mut self, line: &str) -> Option<(String, String)> {
        let [TAG, node, kind, piece] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let mut json = self.pieces.remove(node).unwrap_or_default();
        self.room += json.len();
        json += piece;
        match kind {
            "last" => return Some((node.into(), json)),
            "more" if json.len() <= self.room && self.pieces.len() < MOST_NODES && node.len() < 256 => {
                self.room -= json.len();
                self.pieces.insert(node.into(), json);
            }
            _ => {}
        }
        None
    }
}

/// Makes every text in an untrusted value safe to show.
pub fn make_safe(value: &mut Value) {
    match value {
        Value::String(text) => *text = for_terminal(&*text),
        Value::Array(items) => items.iter_mut().for_each(make_safe),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                make_safe(&mut field);
                fields.insert(for_terminal(name), field);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mixed_lines_come_apart_and_an_endless_message_takes_no_more_than_its_room() {
        let (one, two) = ("é 1".repeat(200), "2".repeat(600));
        let mixed =
            lines("a", &one).into_iter().zip(lines("b", &two)).flat_map(|(a, b)| [a, "noise\n".into(), b]);
        let mut decoder = Decoder::new(2000);
        let heard: Vec<_> = mixed.filter_map(|line| decoder.take(&line[..line.len() - 1])).collect();
        assert_eq!(heard, [("a".into(), one), ("b".into(), two)]);
        for _ in 0..1000 {
            decoder.take(&format!("{TAG} a more 0123456789"));
            assert!(decoder.pieces.values().map(String::len).sum::<usize>() <= 2000);
        }
    }
}
