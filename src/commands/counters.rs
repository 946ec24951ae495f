//! `rocattach counters`: the hardware counters of a job's GPUs. It never traces.

use anstyle::Style;
use attach_lib::internal::counters::{Counter, list};
use attach_lib::internal::text::for_terminal;
use attach_lib::{Cause, Control, Problem};

use crate::args::CountersArgs;
use crate::console::{self, BOLD};
use crate::exit::Exit;
use crate::results::Envelope;
use crate::spelling;

#[derive(serde::Serialize)]
struct Listing {
    counters: Vec<Counter>,
    errors: Vec<Problem>,
}

pub fn run(args: &CountersArgs) -> Exit {
    let (listing, exit) = match list(args.pid.map(i32::unsigned_abs), args.pattern.as_deref()) {
        Ok(counters) => (Listing { counters, errors: Vec::new() }, Exit::Done),
        Err(problem) => {
            let exit = if problem.cause == Cause::Settings { Exit::Usage } else { Exit::Refused };
            (Listing { counters: Vec::new(), errors: vec![problem.worded(pid_only)] }, exit)
        }
    };
    if args.json {
        console::print_json(&Envelope::new("counters", exit, &listing));
    } else if listing.counters.is_empty() && exit == Exit::Done {
        console::status("No counter has such a name.");
    } else {
        console::print(&listing.counters.iter().map(text).collect::<String>());
    }
    listing.errors.iter().for_each(console::error);
    exit
}

/// This command has none of the other controls.
fn pid_only(control: Control) -> Option<&'static str> {
    if control == Control::Pid { spelling::rocattach(control) } else { None }
}

/// A counter's name and origin, then its description.
fn text(counter: &Counter) -> String {
    let one_line = |text: &str| for_terminal(text.split_whitespace().collect::<Vec<_>>().join(" "));
    let origin = match (&counter.block, &counter.expression) {
        (Some(block), _) => format!("block {}", one_line(block)),
        (None, expression) => format!("= {}", one_line(expression.as_deref().unwrap_or_default())),
    };
    let width = console::width(std::io::stdout());
    let description = console::paragraph("    ", Style::new(), &one_line(&counter.description), width);
    format!("{BOLD}{}{BOLD:#}  {}  {origin}\n{description}", for_terminal(&counter.name), counter.gpu)
}
