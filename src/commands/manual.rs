//! Shell completions and the man page, both from the definition of the command line.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::args::Cli;
use crate::console;
use crate::exit::Exit;

pub fn completions(shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rocattach", &mut script);
    console::print(&String::from_utf8_lossy(&script));
    Exit::Done
}

/// One page: the main command, then each subcommand with the options that it does not share with that.
pub fn man_page() -> Exit {
    let mut page = Vec::new();
    let written = write_man_page(&mut page);
    console::print(&String::from_utf8_lossy(&page));
    written.map_or(Exit::Failed, |()| Exit::Done)
}

fn write_man_page(out: &mut impl Write) -> io::Result<()> {
    let mut command = Cli::command();
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    writeln!(out, ".SH SYNOPSIS")?;
    for line in command.clone().render_usage().to_string().trim_start_matches("Usage:").lines() {
        writeln!(out, "{}\n.br", line.trim().replace('-', r"\-"))?;
    }
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        let is_shared = |arg: &clap::Arg| {
            command
                .get_arguments()
                .any(|main| main.get_id() == arg.get_id() && main.get_help() == arg.get_help())
        };
        let own = subcommand
            .get_arguments()
            .filter(|arg| !is_shared(arg))
            .map(|arg| arg.clone().help_heading(None));
        let part = clap::Command::new("").disable_help_flag(true).args(own);
        writeln!(
            out,
            ".SH ROCATTACH {}\n{}.",
            subcommand.get_name().to_uppercase(),
            subcommand.get_about().unwrap_or_default()
        )?;
        if subcommand.get_arguments().any(|arg| is_shared(arg) && arg.get_id() == "pid") {
            writeln!(
                out,
                "It selects processes as the main command does; see \\fBrocattach {} \\-\\-help\\fR.",
                subcommand.get_name()
            )?;
        }
        let mut options = Vec::new();
        Man::new(part).render_options_section(&mut options)?;
        for line in String::from_utf8_lossy(&options).lines().filter(|line| !line.starts_with(".SH")) {
            writeln!(out, "{line}")?;
        }
    }
    page.render_extra_section(out)?;
    page.render_version_section(out)
}
