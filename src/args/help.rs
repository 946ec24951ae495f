//! The three lengths of the help: one screen, a line for each option, and the options that only tune.

use std::ffi::OsString;

use clap::{Arg, Command};

/// `-h` leaves out the headings and the rarer commands, to fit one screen.
const SHORT_HELP: &str = "{about}\n{usage-heading} {usage}\nCommands:\n{subcommands}\nOptions:\n{options}";
const SHORT_HELP_OF_START: &str = "{about}\n{usage-heading} {usage}\n\n{options}";

/// The topic of `rocattach help` for the options whose names start so.
const TUNING: &str = "tuning";
const TUNING_OPTIONS: [&str; 3] = ["att-", "pc-sampling-", "perfetto-"];

fn only_tunes(option: &Arg) -> bool {
    let name = option.get_long().unwrap_or_default();
    name != "pc-sampling-beta-enabled" && TUNING_OPTIONS.iter().any(|start| name.starts_with(start))
}

/// Shows an option with all that there is to say of it, beside its name where clap would put that below.
fn on_one_line(option: Arg) -> Arg {
    let help = option.get_long_help().or(option.get_help()).map(|help| help.to_string().replace("\n\n", " "));
    option.help(help.unwrap_or_default()).long_help(None).hide_short_help(false)
}

fn compact(command: Command) -> Command {
    let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
    let mut end = command.get_after_long_help().map(ToString::to_string).unwrap_or_default();
    if command.get_arguments().any(only_tunes) {
        end.insert_str(
            0,
            &format!(
                "`rocattach help {TUNING}` has the options of thread trace, PC sampling and Perfetto.\n\n"
            ),
        );
    }
    let command = command
        .mut_args(|option| if only_tunes(&option) { option.hide(true) } else { option })
        .mut_args(on_one_line);
    let command = command.about(about).long_about(None).after_long_help(None);
    if end.is_empty() { command } else { command.after_help(end.trim_end().to_owned()) }
}

/// Fits the command to the help that `words` ask for, if they ask for any.
pub fn shaped_for(mut command: Command, words: &mut Vec<OsString>) -> Command {
    let has = |flag: &str| words.iter().take_while(|word| *word != "--").any(|word| word == flag);
    if words.len() == 3 && words[1].eq_ignore_ascii_case(TUNING) && has("--help") {
        words.remove(1);
        let options = command.get_arguments().filter(|option| only_tunes(option)).cloned().map(on_one_line);
        let about = "The options that tune --att, --pc-sampling-beta-enabled and -f pftrace, for a capture or `start`.";
        return Command::new("rocattach")
            .max_term_width(100)
            .help_template("{about}\n\n{all-args}")
            .about(about)
            .args(options);
    }
    if words.len() < 2 || has("-h") {
        command = command.help_template(SHORT_HELP).disable_version_flag(true);
        command = command.mut_subcommand("start", |start| start.help_template(SHORT_HELP_OF_START));
        for name in ["counters", "resolve", "completions"] {
            command = command.mut_subcommand(name, |rare| rare.hide(true));
        }
    } else if has("--help") {
        command = compact(command).mut_subcommands(compact);
    }
    command
}
