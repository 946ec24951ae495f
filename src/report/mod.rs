//! Reads traces, and says what is slow.
//!
//! `find` lists the files, and `load` goes through them one `window` at a time. `sandbox` has each file parsed
//! by `read` in a confined `child`. `process` joins the files of one process, `frame` places it in time, `verdict`
//! compares the ranks, and `screen` and `timeline` show them.
//!
//! A capture ends with [`contents`], [`secrets_warning`] and [`first_lines`].

mod after_capture;
mod change;
mod child;
mod clocks;
mod files;
mod find;
mod frame;
mod idle;
mod load;
mod messages;
mod process;
mod read;
mod sandbox;
mod screen;
mod scrub;
mod summary;
mod timeline;
mod verdict;
mod window;
mod windows;
mod wire;

pub use after_capture::{Contents, contents, first_lines, may_be_trace, secrets_warning};
pub use change::{Change, Totals};
pub use child::serve;
pub use frame::Part;
pub use load::{Report, WindowChoice};
pub use screen::{Layout, change_text, night_text, text};
pub use scrub::{Scrubbed, clean, scrub};
pub use summary::Summary;
pub use timeline::check_timeline_path;
pub use window::Window;
