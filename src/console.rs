//! Writes to the terminal: results on stdout; messages on stderr.
//!
//! A closed pipe is no error: there may still be a job to detach from.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use attach_lib::Problem;

use crate::spelling;

pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BOLD: Style = Style::new().bold();

/// The width of a stream, if it is a terminal.
pub fn width(stream: impl std::os::fd::AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0))
}

/// Writes part of the result.
pub fn print(text: &str) {
    let _ = anstream::stdout().write_all(text.as_bytes());
}

/// Writes the result as one JSON document.
pub fn print_json(value: &impl serde::Serialize) {
    let _ = writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Writes one JSON object on one line.
pub fn print_json_line(value: &impl serde::Serialize) {
    let _ = io::stdout().write_all((serde_json::to_string(value).unwrap_or_default() + "\n").as_bytes());
}

/// Writes lines to stderr as they are.
pub fn aside(text: &str) {
    write_message(text);
}

fn write_message(text: &str) {
    // Made plain first, so that it goes out in one write.
    let plain = anstream::AutoStream::choice(&io::stderr()) == anstream::ColorChoice::Never;
    let _ = io::stderr().write_all(
        if plain { anstream::adapter::strip_str(text).to_string() } else { text.into() }.as_bytes(),
    );
}

/// `text` after `label`, broken at spaces to fit `width` if there is one. A command in backticks stays whole.
pub fn paragraph(label: &str, style: Style, text: &str, width: Option<usize>) -> String {
    let indent = if label.trim().is_empty() { label.len() + 2 } else { 2 };
    let mut out = format!("{style}{label}{style:#}");
    let mut column = label.chars().count();
    let mut in_command = false;
    let words = text.split(|c| {
        in_command ^= c == '`';
        c == ' ' && !in_command
    });
    for (n, word) in words.enumerate() {
        let length = word.chars().count();
        if n > 0 && width.is_some_and(|width| column + 1 + length > width) {
            out += &format!("\n{:indent$}", "");
            column = indent;
        } else if n > 0 {
            out.push(' ');
            column += 1;
        }
        out += word;
        column += length;
    }
    out + "\n"
}

fn tell(label: &str, style: Style, problem: &Problem) {
    let (problem, width) = (problem.worded(spelling::rocattach), width(io::stderr()));
    let mut text = paragraph(label, style, &problem.message, width);
    text.extend(problem.details.iter().map(|line| paragraph("  ", Style::new(), line, width)));
    if let Some(fix) = problem.fix.and_then(|fix| fix.worded(spelling::rocattach)) {
        text += &paragraph("fix: ", GOOD, &fix, width);
    }
    write_message(&text);
}

/// Reports an error.
pub fn error(problem: &Problem) {
    tell("error: ", ERROR, problem);
}

/// Reports something that may go wrong.
pub fn warning(problem: &Problem) {
    tell("warning: ", WARNING, problem);
}

/// Reports a choice made on the user's behalf.
pub fn note(text: &str) {
    write_message(&paragraph("note: ", BOLD, text, width(io::stderr())));
}

/// Says what is going on.
pub fn status(text: &str) {
    write_message(&paragraph("", Style::new(), text, width(io::stderr())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_between_words_and_not_inside_commands() {
        let text =
            paragraph("fix: ", Style::new(), "end it with `rocattach stop --pid 7` and go on", Some(28));
        assert_eq!(text, "fix: end it with\n  `rocattach stop --pid 7`\n  and go on\n");
    }
}
