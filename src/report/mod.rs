//! Reads traces, and says what is slow.
//!
//! `find` lists the files, and `sandbox` has each parsed by `read` in a confined `child`. `process`
//! joins the files of one process, `skew` compares the ranks, and `text` and `timeline` show them.
//!
//! A capture ends with [`contents`], [`secrets_warning`] and [`first_lines`].

mod after_capture;
mod child;
mod explain;
mod find;
mod load;
mod messages;
mod names;
mod process;
mod read;
mod sandbox;
mod scrub;
mod skew;
mod text;
mod timeline;
mod units;
mod windows;
mod wire;

pub use after_capture::{Contents, contents, first_lines, may_be_trace, secrets_warning};
pub use child::serve;
pub use load::{Report, Window, WindowChoice};
pub use read::Task;
pub use scrub::{Scrubbed, clean, scrub};
pub use text::{Layout, text};
pub use timeline::check_timeline_path;
