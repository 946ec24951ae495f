//! The engine: takes a group of processes through check, attach and detach.

mod attacher;
mod error;
mod explain;
mod group;
mod interrupt;
mod list;
mod options;
mod target;

pub use attacher::{Preview, Ready};
pub use error::{Error, ErrorKind, rust_spelling};
pub use explain::last_failure;
pub use group::{Event, Group};
pub use interrupt::Interrupt;
pub use list::{Listed, Standing, list};
pub use options::{Options, Plan};
pub use target::Target;
