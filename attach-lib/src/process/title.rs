//! What a user knows a process by.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Process;
use crate::text::{clipped, for_json};

/// The most characters in a title.
const LONGEST: usize = 128;
/// Programs, less their versions, whose first argument is a script.
const INTERPRETERS: [&str; 9] = ["bash", "dash", "sh", "julia", "lua", "node", "perl", "ruby", "Rscript"];

impl Process {
    /// The title that it has given itself, or else its program and that one's script or module. Further
    /// arguments are left out, since they may hold secrets.
    pub fn title(&self) -> String {
        let words = self.arguments().unwrap_or_default();
        let words: Vec<_> = words.iter().map(|word| for_json(OsStr::from_bytes(word))).collect();
        let title = title_of(&words).filter(|title| !title.is_empty());
        clipped(&title.unwrap_or_else(|| for_json(&self.status.name)), LONGEST)
    }
}

/// The program of a command line, and that one's script or module.
pub fn without_arguments(words: &[String]) -> Vec<String> {
    let Some((title, first)) = title_of(words).zip(words.first()) else { return Vec::new() };
    let mut kept: Vec<_> = title.split(' ').map(String::from).collect();
    if file_name(first) == kept[0] {
        kept[0].clone_from(first);
    }
    kept
}

fn title_of(words: &[String]) -> Option<String> {
    let (first, arguments) = words.split_first()?;
    let is_path = first.split_once('/').is_some_and(|(start, _)| !start.contains([' ', ':']));
    // A title may be a whole command line in one word.
    let first = first.split(" -").next()?.trim();
    if !is_path && first.contains([' ', ':']) {
        return Some(first.into());
    }
    let program = file_name(if arguments.is_empty() { first.split(' ').next()? } else { first });
    let family = program.split(|c: char| c.is_ascii_digit()).next()?;
    let script = if ["python", "pypy", "platform-python"].contains(&family) {
        python_script(arguments)
    } else if INTERPRETERS.contains(&family) {
        arguments.first().filter(|word| !word.starts_with('-')).map(|word| file_name(word).into())
    } else {
        None
    };
    Some(script.map_or(program.into(), |script| format!("{program} {script}")))
}

fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// `train.py`, `-m vllm` or a bare `-c`.
fn python_script(arguments: &[String]) -> Option<String> {
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let letters = match word.strip_prefix('-') {
            None => return Some(file_name(word).into()),
            Some("") => return None,
            Some("-check-hash-based-pycs") => {
                words.next();
                continue;
            }
            Some(long) if long.starts_with('-') => continue,
            Some(letters) => letters,
        };
        // These take a value: the rest of the word, or else the next word.
        let Some(at) = letters.find(['c', 'm', 'W', 'X']) else { continue };
        let (letter, rest) = letters[at..].split_at(1);
        let value = if rest.is_empty() { words.next()? } else { rest };
        match letter {
            "c" => return Some("-c".into()),
            "m" => return Some(format!("-m {value}")),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_whole_and_arguments_are_left_out() {
        for (command, title) in [
            ("VLLM::Worker_TP0", "VLLM::Worker_TP0"),
            ("ray::Actor.method()   ", "ray::Actor.method()"),
            ("gunicorn: worker [app/a]", "gunicorn: worker [app/a]"),
            ("sglang::scheduler|stale|secret", "sglang::scheduler"),
            ("python serve.py --api-key secret", "python serve.py"),
            ("/usr/bin/server https://user:secret@host/secret", "server"),
            ("./lmp|-in|secret", "lmp"),
            ("/my env/bin/python3.12|-u|-W|ignore|-Xdev|/work/train.py|secret", "python3.12 train.py"),
            ("python3|/usr/local/bin/vllm|serve|--api-key|secret", "python3 vllm"),
            ("python|-um|vllm.entrypoints.api_server|secret", "python -m vllm.entrypoints.api_server"),
            ("python|-mray|secret", "python -m ray"),
            ("python|-c|token = 'secret'|secret", "python -c"),
            ("python|-|secret", "python"),
            ("python|-m", "python"),
            ("julia|run.jl|secret", "julia run.jl"),
            ("bash|-c|secret", "bash"),
        ] {
            let words: Vec<_> = command.split('|').map(String::from).collect();
            assert_eq!(title_of(&words).unwrap(), title, "{command}");
        }
    }
}
