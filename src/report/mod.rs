//! Reads traces, and says what is slow.
//!
//! `find` lists the files, and `sandbox` has each parsed by `read` in a confined `child`. `process`
//! joins the files of one process, `skew` compares the ranks, and `text` and `timeline` show them.
//!
//! A capture ends with [`contents`], [`secrets_warning`] and [`first_lines`].

mod child;
mod explain;
mod find;
mod glance;
mod load;
mod messages;
mod names;
mod process;
mod read;
mod record;
mod sandbox;
mod scrub;
mod skew;
mod text;
mod timeline;
mod units;
mod wire;

pub use child::serve;
pub use find::is_unfinished;
pub use glance::{Contents, contents, first_lines, may_be_trace, secrets_warning};
pub use load::{Report, Window, Windows};
pub use messages::Messages;
pub use record::RECORD;
pub use scrub::{Scrubbed, scrub};
pub use text::{Layout, text};
pub use timeline::check_timeline_path;
pub use units::grouped;
pub use wire::Task;
