//! The end of every stream of updates: folds them into results, and shows them as they come and at the end.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use attach_lib::internal::text::{counted, for_terminal};
use attach_lib::internal::{WindowId, WindowPlan, host_name};

use super::messages::MessagePrinter;
use super::summary;
use crate::console;
use crate::exit::Exit;
use crate::interrupts::Interrupts;
use crate::results::{
    Envelope, Format, Line, Outcome, Peers, Results, SCHEMA_VERSION, Sink, Start, Update, Versioned,
};
use crate::workload::Workload;

/// The user's end of a run.
#[derive(Default)]
pub struct Terminal {
    pub format: Format,
    /// Whether each window is shown as it ends.
    pub streams: bool,
    /// When the user wants the attach.
    pub start_at: Option<SystemTime>,
    /// The command to run while all are attached.
    pub command: Option<(Workload, Arc<Interrupts>)>,
    /// What has become of every process so far.
    pub results: Results,
    /// The same for the window of each host that is not over yet.
    windows: HashMap<String, Results>,
    peers: Peers,
    /// The captures of each host's newest window that holds traces.
    latest: HashMap<String, Vec<PathBuf>>,
    messages: MessagePrinter,
}

impl Terminal {
    /// From now on, the processes are on other machines.
    pub fn name_hosts(&mut self) {
        self.messages.names_hosts = true;
    }

    /// Takes in an update from a host. Its message is printed with the next [`Self::print_new`].
    pub fn apply(&mut self, host: &str, update: &Update) {
        self.results.apply(update);
        match update {
            Update::Event(process, event) => self.messages.add(process.as_ref(), event),
            Update::WindowEnded(cycle) => return self.end_window(host, *cycle),
            Update::Removed(directories) => {
                self.line(Line::Removed { host, directories });
                let place = if self.messages.names_hosts {
                    format!(" on {}", for_terminal(host))
                } else {
                    String::new()
                };
                return console::status(&format!(
                    "Removed the oldest window{place}: {}.",
                    counted(directories.len(), "capture")
                ));
            }
            _ => {}
        }
        self.windows.entry(host.into()).or_default().apply(update);
        if let Update::WindowBegan(cycle) = *update {
            let open = self.windows[host].processes.iter().filter(|row| row.outcome == Outcome::Attached);
            self.line(Line::Attached { cycle, host, processes: open.map(|row| &row.who).collect() });
        }
    }

    fn end_window(&mut self, host: &str, cycle: u64) {
        let mut window = self.windows.remove(host).unwrap_or_default();
        for failure in self.peers.judge(host, cycle, &window) {
            let Update::Event(Some(process), event) = &failure else { continue };
            self.results.apply(&failure);
            self.messages.add(Some(process), event);
            if process.host == host {
                window.apply(&failure);
            }
        }
        let traces = summary::with_traces(&window);
        if !traces.is_empty() {
            self.latest.insert(host.into(), traces);
        }
        if self.streams {
            self.print_new();
            self.line(Line::Window { cycle, host, results: &window });
            if self.format == Format::Text {
                console::print(&summary::files(&window));
            }
            summary::counts(&window, self.messages.names_hosts);
            console::catch_up();
        }
        self.results.trim(host, &window);
        self.messages.trim(self.results.processes.len());
    }

    fn line(&self, line: Line<'_>) {
        if self.format == Format::Lines && self.streams {
            console::print_json_line(&Versioned { schema_version: SCHEMA_VERSION, line });
        }
    }

    /// Whether a message waits to be printed.
    pub fn has_new(&self) -> bool {
        self.messages.has_new()
    }

    /// Prints the messages that wait.
    pub fn print_new(&mut self) {
        self.messages.print_new();
    }

    /// Starts the command after `--`, if there is one. If it cannot run, or is not `wanted`, the capture ends.
    pub fn start_command(&mut self, wanted: bool) {
        let Some((workload, interrupts)) = &self.command else { return };
        let started = (wanted && !interrupts.must_finish()).then(|| workload.start(interrupts));
        if !matches!(started, Some(Ok(()))) {
            interrupts.finish();
        }
        if let Some(Err(problem)) = started {
            self.send(vec![Update::warning(problem)]);
        }
    }

    /// The results of a run that is over. A process that has only been checked is no part of them, but for a dry run.
    pub fn close(&mut self) -> &Results {
        self.print_new();
        self.results
            .edit_rows(|rows| rows.retain(|row| row.outcome != Outcome::Checked || row.plan.is_some()));
        &self.results
    }

    /// Prints the results as JSON, if that is asked for.
    pub fn print_json(&self, command: &str, exit: Exit) {
        let envelope = Envelope::new(command, exit, &self.results);
        match self.format {
            Format::Text => {}
            Format::Json => console::print_json(&envelope),
            Format::Lines => console::print_json_line(&envelope.into_event()),
        }
    }

    /// Waits for the command after `--`, and prints the results. With `reads`, it may read the traces for that.
    pub fn finish(mut self, name: &str, reads: impl Fn() -> bool) -> Exit {
        self.close();
        self.results.ran =
            self.command.as_ref().map(|(workload, interrupts)| workload.finish(interrupts).into());
        let results = &self.results;
        self.print_json(name, results.exit());
        if self.format == Format::Text {
            summary::summary(results, self.streams);
        }
        if !self.streams {
            summary::counts(results, self.messages.names_hosts);
        }
        if reads() {
            let latest = if self.streams {
                self.latest.into_values().flatten().collect()
            } else {
                summary::with_traces(results)
            };
            summary::first_lines(&latest);
        }
        summary::hint(results);
        if let Some(problem) = results.ran.as_ref().and_then(|ran| ran.error.as_ref()) {
            console::error(problem);
        }
        results.exit()
    }
}

impl Sink for Terminal {
    fn send(&mut self, updates: Vec<Update>) {
        let host = host_name();
        for update in &updates {
            self.apply(&host, update);
        }
        self.print_new();
        if updates.iter().any(|update| matches!(update, Update::WindowBegan(_))) {
            self.start_command(true);
        }
    }

    /// Hosts that are given one start time know of each other by that alone.
    fn ready(&mut self, _: bool, _: u32) -> Option<Start> {
        let time = self.start_at?;
        let run = time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
        Some(Start {
            time,
            window: WindowPlan { id: WindowId { run, cycle: 1 }, is_shared: true, ..WindowPlan::default() },
        })
    }
}
