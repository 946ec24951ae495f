//! rocprofv3's options on our command line, made from the library's table of them.

use std::ffi::OsString;

use attach_lib::problem::Problem;
use attach_lib::rocm::options::{Choices, Definition, TABLE, Takes, definitions};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// The options that `-h` lists.
const IN_SHORT_HELP: [&str; 3] = ["runtime-trace", "pmc", "output-format"];

/// Each use of one of rocprofv3's options, with its values.
#[derive(Debug, Default)]
pub struct CollectArgs(Vec<(&'static str, Vec<OsString>)>);

impl CollectArgs {
    /// The options as the library takes them.
    pub fn choices(&self) -> Result<Choices, Problem> {
        let mut choices = Choices::default();
        self.0.iter().try_for_each(|(name, values)| choices.add(name, values.clone()))?;
        Ok(choices)
    }
}

fn argument(heading: &'static str, definition: &Definition) -> Option<Arg> {
    let arg = Arg::new(definition.name);
    let arg = match definition.takes {
        Takes::Switch => arg.value_name("BOOL").num_args(0..=1),
        Takes::One(name) => arg.value_name(name).allow_negative_numbers(true),
        Takes::Many(name) => arg.value_name(name).num_args(1..).action(ArgAction::Append),
        Takes::Any(name) => arg.value_name(name).num_args(0..),
        Takes::NoOption => return None,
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

/// Adds the options to a command that has [`CollectArgs`].
pub fn with_options(command: Command) -> Command {
    command
        .args(TABLE.iter().flat_map(|(heading, rows)| rows.iter().filter_map(|row| argument(heading, row))))
}

/// Declares nothing itself, so that a command line without these options need not pay for them.
impl Args for CollectArgs {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for CollectArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut uses = Vec::new();
        for name in matches.ids().filter_map(|id| definitions().map(|it| it.name).find(|name| id == name)) {
            let occurrences = matches.get_raw_occurrences(name).into_iter().flatten();
            let before = uses.len();
            uses.extend(occurrences.map(|values| (name, values.map(Into::into).collect())));
            uses.extend((uses.len() == before).then(|| (name, Vec::new())));
        }
        Ok(Self(uses))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
