//! Writes to the terminal: results on stdout; messages on stderr.
//!
//! A closed pipe is no error: there may still be a job to detach from.

mod outlet;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use attach_lib::internal::Diagnostics;
use attach_lib::{Cause, Problem};

use crate::exit::Exit;
use crate::spelling;
use outlet::{STDERR, STDOUT};
pub use outlet::{hurry, never_wait};

/// How far stdout may lag behind before a run waits for its reader, between two windows.
const MOST_BEHIND: usize = 16 << 20;

static IS_NODE: AtomicBool = AtomicBool::new(false);

pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BOLD: Style = Style::new().bold();

/// The lines of a terminal, less one for the prompt.
pub const SCREEN: usize = 23;

/// The width of a stream, if it is a terminal.
pub fn width(stream: impl std::os::fd::AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0))
}

/// From now on, what is going on is for the rocattach that started us to say.
pub fn become_node() {
    IS_NODE.store(true, Ordering::Relaxed);
}

/// Whether that is so.
pub fn is_node() -> bool {
    IS_NODE.load(Ordering::Relaxed)
}

/// `text` without its styles, unless `stream` takes them.
fn fitted(text: &str, stream: &impl anstream::stream::RawStream) -> Vec<u8> {
    let is_plain = anstream::AutoStream::choice(stream) == anstream::ColorChoice::Never;
    if is_plain { anstream::adapter::strip_str(text).to_string().into() } else { text.into() }
}

/// Writes part of the result.
pub fn print(text: &str) {
    STDOUT.write(fitted(text, &io::stdout()));
}

/// Stdout, for what is written piece by piece.
struct Pieces;

impl io::Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        STDOUT.write(bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the result as one JSON document, which need not fit into memory.
pub fn print_json(value: &impl serde::Serialize) {
    let written = serde_json::to_writer_pretty(io::BufWriter::with_capacity(1 << 16, Pieces), value);
    print_serialised(written.map(|()| Vec::new()));
}

/// Writes one JSON object on one line.
pub fn print_json_line(value: &impl serde::Serialize) {
    print_serialised(serde_json::to_vec(value));
}

fn print_serialised(json: serde_json::Result<Vec<u8>>) {
    match json {
        Ok(json) => STDOUT.write([json, b"\n".into()].concat()),
        Err(error) => STDOUT.fail(error.into()),
    }
}

/// Writes lines to stderr.
pub fn aside(text: &str) {
    STDERR.write(fitted(text, &io::stderr()));
}

/// Writes to a terminal's stderr, with whatever moves its cursor.
pub fn draw(text: &str) {
    STDERR.write(text.into());
}

/// Waits while stdout lags far behind.
pub fn catch_up() {
    STDOUT.drain_to(MOST_BEHIND);
}

/// Waits for all output, and gives the exit code: a result that could not be written is a failure.
pub fn finish(exit: Exit) -> Exit {
    STDOUT.drain_to(0);
    let failure = STDOUT.failure();
    if let Some(why) = &failure {
        error(&Problem::new(Cause::Output, format!("cannot write the result to stdout: {why}")));
    }
    STDERR.drain_to(0);
    if failure.is_some() && exit == Exit::Done { Exit::Failed } else { exit }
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
    aside(&text);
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
    aside(&paragraph("note: ", BOLD, text, width(io::stderr())));
}

/// Reports notes, warnings and errors, in that order.
pub fn tell_all(messages: &Diagnostics) {
    messages.notes.iter().for_each(|text| note(text));
    messages.warnings.iter().for_each(warning);
    messages.errors.iter().for_each(error);
}

/// Says what is going on.
pub fn status(text: &str) {
    if !is_node() {
        aside(&paragraph("", Style::new(), text, width(io::stderr())));
    }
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
