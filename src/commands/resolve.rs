//! `rocattach resolve`: the addresses of functions in a process. It never traces.

use attach_lib::discover::open_named;
use attach_lib::problem::Problem;
use attach_lib::process::Maps;
use attach_lib::resolve::Layout;
use attach_lib::rocm::{choose_register, explain, load, names};
use attach_lib::text::{shown, unicode};
use serde::Serialize;

use crate::args::ResolveArgs;
use crate::console;
use crate::exit::Exit;
use crate::results::Envelope;

/// Addresses are strings, because many readers of JSON round numbers above 2^53.
#[derive(Default, Serialize)]
struct Resolved {
    pid: i32,
    library: Option<String>,
    bias: Option<String>,
    symbols: Vec<Symbol>,
    errors: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    layout: Option<LayoutLines>,
}

#[derive(Serialize)]
struct Symbol {
    name: String,
    address: String,
}

#[derive(Serialize)]
struct LayoutLines {
    segments: Vec<String>,
    mappings: Vec<String>,
    candidates: Vec<String>,
}

pub fn run(args: &ResolveArgs) -> Exit {
    let mut resolved = Resolved { pid: args.pid.as_raw(), ..Resolved::default() };
    if let Err(problem) = resolve(args, &mut resolved) {
        resolved.errors.push(problem);
    }
    let exit = if resolved.errors.is_empty() { Exit::Done } else { Exit::Refused };
    if args.json {
        console::print_json(&Envelope::new("resolve", exit, &resolved));
    } else {
        let path = shown(resolved.library.as_deref().unwrap_or_default());
        let sections = resolved.layout.iter().flat_map(|layout| {
            [
                ("segments", &layout.segments),
                ("mappings", &layout.mappings),
                ("candidates", &layout.candidates),
            ]
        });
        let mut text: String =
            sections.map(|(title, lines)| format!("{title}:\n  {}\n", lines.join("\n  "))).collect();
        text.extend(
            resolved
                .symbols
                .iter()
                .map(|symbol| format!("{} {} {path}\n", symbol.address, shown(&symbol.name))),
        );
        console::print(&text);
    }
    resolved.errors.iter().for_each(console::error);
    exit
}

fn resolve(args: &ResolveArgs, resolved: &mut Resolved) -> Result<(), Problem> {
    let process = open_named(args.pid)?;
    process.check_program()?;
    let maps = Maps::read(&process).map_err(|error| process.explain(error))?;
    let object = choose_register(&maps, args.library.as_deref())?;
    resolved.library = Some(unicode(&object.file.path));
    resolved.layout =
        args.verbose.then(|| Layout::whole(&maps, object).ok()).flatten().map(|layout| lines(&layout));

    let library = load(&maps, object)?;
    resolved.bias =
        Some(format!("{}{:#x}", if library.bias < 0 { "-" } else { "" }, library.bias.unsigned_abs()));
    let defaults = [names::ATTACH, names::DETACH].map(String::from);
    for name in if args.symbols.is_empty() { &defaults[..] } else { &args.symbols } {
        match library.function(name) {
            Ok(address) => {
                resolved.symbols.push(Symbol { name: name.clone(), address: format!("{address:#x}") })
            }
            Err(error) => resolved.errors.push(explain(&process, &object.file.path, error)),
        }
    }
    Ok(())
}

fn lines(layout: &Layout) -> LayoutLines {
    let segments = layout.headers.segments.iter().enumerate().map(|(n, segment)| {
        let (write, execute) =
            (if segment.writable { 'w' } else { '-' }, if segment.executable { 'x' } else { '-' });
        format!(
            "{n}: address {:#x} r{write}{execute} offset {:#x} size {:#x}",
            segment.address, segment.offset, segment.size
        )
    });
    LayoutLines {
        segments: segments.collect(),
        mappings: layout.mappings.iter().map(ToString::to_string).collect(),
        candidates: layout.candidates.iter().map(ToString::to_string).collect(),
    }
}
