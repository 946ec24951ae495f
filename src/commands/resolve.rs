//! `rocattach resolve`: the addresses of functions in a process. It never traces.

use attach_lib::internal::Resolution;
use attach_lib::internal::text::for_terminal;

use crate::args::ResolveArgs;
use crate::exit::Exit;
use crate::results::Envelope;
use crate::{console, spelling};

pub fn run(args: &ResolveArgs) -> Exit {
    let mut found =
        Resolution::of(args.pid.unsigned_abs(), args.library.as_deref(), &args.symbols, args.verbose);
    for problem in &mut found.errors {
        *problem = problem.worded(spelling::rocattach);
    }
    let exit = if found.errors.is_empty() { Exit::Done } else { Exit::Refused };
    if args.json {
        console::print_json(&Envelope::new("resolve", exit, &found));
    } else {
        console::print(&text(&found));
    }
    found.errors.iter().for_each(console::error);
    exit
}

fn text(found: &Resolution) -> String {
    let mut text = String::new();
    if let Some(layout) = &found.layout {
        for (title, lines) in [
            ("segments", &layout.segments),
            ("mappings", &layout.mappings),
            ("candidates", &layout.candidates),
        ] {
            text += &format!("{title}:\n  {}\n", lines.join("\n  "));
        }
    }
    let path = for_terminal(found.library.as_deref().unwrap_or_default());
    for symbol in &found.symbols {
        text += &format!("{} {} {path}\n", symbol.address, for_terminal(&symbol.name));
    }
    text
}
