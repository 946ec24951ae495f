//! rocprofv3's options on our command line, made from the library's table of them.

use std::ffi::OsString;

use attach_lib::Options;
use attach_lib::internal::rocprofv3::{Definition, Takes, definitions};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The options that `-h` lists.
const IN_SHORT_HELP: [&str; 3] = ["runtime-trace", "pmc", "output-format"];

/// Each use of one of rocprofv3's options, with its values.
#[derive(Clone, Debug, Default)]
pub struct CollectArgs(Vec<(&'static str, Vec<OsString>)>);

impl CollectArgs {
    /// Adds them to `options`.
    pub fn add_to(&self, options: Options) -> Options {
        self.0.iter().fold(options, |options, (name, values)| options.option(name, values))
    }
}

fn argument(heading: &'static str, definition: &Definition) -> Option<Arg> {
    let arg = Arg::new(definition.name);
    let arg = match definition.takes {
        Takes::Switch => arg.value_name("BOOL").num_args(0..=1),
        Takes::One(name) => arg.value_name(name).allow_negative_numbers(true),
        Takes::Many(name) => arg.value_name(name).num_args(1..).action(ArgAction::Append),
        Takes::Any(name) => arg.value_name(name).num_args(0..),
        _ => return None,
    };
    Some(
        arg.long(definition.name)
            .short(definition.short)
            .visible_aliases(definition.alias)
            .value_parser(clap::builder::ValueParser::os_string())
            .help(definition.help)
            .help_heading(heading)
            .hide(definition.help.is_empty())
            .hide_short_help(!IN_SHORT_HELP.contains(&definition.name)),
    )
}

fn may_name(word: &str, definition: &Definition) -> bool {
    match word.strip_prefix("--") {
        Some(long) => {
            long.starts_with(definition.name) || definition.alias.is_some_and(|alias| long.starts_with(alias))
        }
        None => word.starts_with('-') && definition.short.is_some_and(|letter| word.contains(letter)),
    }
}

impl Args for CollectArgs {
    fn augment_args(command: Command) -> Command {
        // In the help they come after rocattach's own.
        let mut wanted: Vec<_> = definitions().collect();
        // A command that has no help to give needs only those that are used, and there are a hundred.
        if command.is_disable_help_flag_set() {
            let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
            wanted.retain(|(_, definition)| words.iter().any(|word| may_name(word, definition)));
        }
        let arguments = wanted.into_iter().filter_map(|(heading, definition)| argument(heading, definition));
        command.args(arguments.zip(500..).map(|(argument, order)| argument.display_order(order)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for CollectArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for (_, Definition { name, .. }) in definitions() {
            let Ok(Some(occurrences)) = matches.try_get_raw_occurrences(name) else { continue };
            let before = uses.len();
            uses.extend(occurrences.map(|values| (*name, values.map(Into::into).collect())));
            if uses.len() == before {
                uses.push((*name, Vec::new()));
            }
        }
        Ok(Self(uses))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
