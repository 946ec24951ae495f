//! What is said of a run while it goes on.

use attach_lib::text::shown;

use super::summary::{counts, files};
use crate::console;
use crate::results::{Format, Line, Update};

/// Shows an update. `with_host` is for one that comes from another machine.
pub fn update(update: &Update, format: Format, with_host: bool) {
    if format == Format::Lines {
        console::print_json_line(&Line::new(update));
    }
    match update {
        Update::Attached { .. } => {}
        Update::Window { results, .. } => {
            if format == Format::Text {
                console::print(&files(results));
            }
            counts(results, with_host);
        }
        Update::Removed { host, directories } => {
            let place = if with_host { format!(" on {}", shown(host)) } else { String::new() };
            let plural = if directories.len() == 1 { "" } else { "s" };
            console::status(&format!(
                "Removed the oldest window{place}: {} capture{plural}.",
                directories.len()
            ));
        }
    }
}
