//! Writes to the terminal: results on stdout; messages and progress on stderr.
//!
//! A closed pipe is no error: there may still be a job to detach from.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use attach_lib::Problem;
use attach_lib::text::clipped;
use nix::unistd::{getpgrp, tcgetpgrp};

use crate::spelling;

pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BOLD: Style = Style::new().bold();
/// Progress appears only for waits that are longer than this.
const NOTICEABLE: Duration = Duration::from_millis(400);
/// Without a terminal, a wait is mentioned after this long, and then ever more rarely.
const FIRST_REMINDER: Duration = Duration::from_secs(5);
const BETWEEN_REMINDERS: Duration = Duration::from_secs(120);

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

/// Whether stderr is a terminal on which a line can be drawn over.
fn can_draw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Whether stderr is our terminal, and another job has it.
fn is_in_background() -> bool {
    tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp())
}

/// Runs `work`. If it takes a while, a terminal shows what `line` says of the time so far.
pub fn with_progress<T>(line: impl Fn(Duration) -> String + Send, work: impl FnOnce() -> T) -> T {
    if !can_draw() {
        return work();
    }
    let start = Instant::now();
    let draw = move |waiting: Receiver<()>| {
        let mut drawn = false;
        while waiting.recv_timeout(NOTICEABLE) == Err(RecvTimeoutError::Timeout) {
            let text = clipped(&line(start.elapsed()), width(io::stderr()).unwrap_or(80).saturating_sub(3));
            drawn = !is_in_background() && write!(io::stderr(), "\r{text}\x1b[K").is_ok();
        }
        if drawn && !is_in_background() {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    };
    beside(draw, work)
}

/// The same for work whose length nobody knows. Without a terminal, it is mentioned now and then.
pub fn with_reminders<T>(line: impl Fn(Duration) -> String + Send, work: impl FnOnce() -> T) -> T {
    if can_draw() {
        return with_progress(line, work);
    }
    let start = Instant::now();
    let remind = move |waiting: Receiver<()>| {
        let mut pause = FIRST_REMINDER;
        while waiting.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            if !is_in_background() {
                status(&line(start.elapsed()));
            }
            pause = (pause * 2).min(BETWEEN_REMINDERS);
        }
    };
    beside(remind, work)
}

/// Runs `work`, and `watch` on another thread if there is one to be had. Its channel closes when the work is done.
fn beside<T>(watch: impl FnOnce(Receiver<()>) + Send, work: impl FnOnce() -> T) -> T {
    let (done, waiting) = channel();
    std::thread::scope(|scope| {
        let _ = std::thread::Builder::new().spawn_scoped(scope, || watch(waiting));
        let result = work();
        drop(done);
        result
    })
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
