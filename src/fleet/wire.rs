//! The lines that pass through `srun`.

use std::time::{Duration, SystemTime};

/// `srun` keeps only lines of up to 1,024 bytes whole, so longer messages are sent in pieces.
const PIECE_CHARACTERS: usize = 160;
const TAG: &str = "rocattach1";

/// From the lead to every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Attach at this time, and give the window this number unless it is 0.
    StartAt(SystemTime, u32),
    /// Finish cleanly, as for a first Ctrl-C.
    Finish,
    /// Let go, as for a second.
    LetGo,
}

impl Order {
    pub fn line(self) -> String {
        match self {
            Self::StartAt(time, window) => format!(
                "start {} {window}\n",
                time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros()
            ),
            Self::Finish => "finish\n".into(),
            Self::LetGo => "let-go\n".into(),
        }
    }

    pub fn parse(line: &str) -> Option<Self> {
        match line.trim_end() {
            "finish" => Some(Self::Finish),
            "let-go" => Some(Self::LetGo),
            line => {
                let (time, window) = line.strip_prefix("start ")?.split_once(' ')?;
                let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(time.parse().ok()?))?;
                Some(Self::StartAt(time, window.parse().ok()?))
            }
        }
    }
}

/// From a node to the lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// It has run its checks. Its next window would have this number, or 0 if it has no process.
    Ready(u32),
    /// It has attached to this many processes.
    Attached(usize),
    /// A piece of an update or of its report, which are JSON.
    Piece(String),
    /// The pieces so far are an update.
    Update,
    /// The pieces so far are its report, and it is done.
    End,
}

impl Message {
    /// The messages that carry `json`, and then `last`, which says what it is.
    pub fn carrying(json: &str, last: Self) -> Vec<Self> {
        let characters: Vec<_> = json.chars().collect();
        characters
            .chunks(PIECE_CHARACTERS)
            .map(|piece| Self::Piece(piece.iter().collect()))
            .chain([last])
            .collect()
    }

    pub fn line(&self, node: &str) -> String {
        match self {
            Self::Ready(window) => format!("{TAG} {node} ready {window}\n"),
            Self::Attached(count) => format!("{TAG} {node} attached {count}\n"),
            Self::Piece(text) => format!("{TAG} {node} piece {text}\n"),
            Self::Update => format!("{TAG} {node} update \n"),
            Self::End => format!("{TAG} {node} end \n"),
        }
    }

    /// The node and the message. A site's task prolog may print other lines.
    pub fn parse(line: &str) -> Option<(&str, Self)> {
        let [TAG, node, kind, rest] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let message = match kind {
            "ready" => Self::Ready(rest.parse().ok()?),
            "attached" => Self::Attached(rest.parse().ok()?),
            "piece" => Self::Piece(rest.into()),
            "update" => Self::Update,
            "end" => Self::End,
            _ => return None,
        };
        Some((node, message))
    }
}
