//! The engine: takes a group of processes through check, attach and detach.

mod attached;
mod call_site;
mod caller;
mod environment;
mod error;
mod event;
mod explain;
mod group;
mod guard;
mod hold;
mod interrupt;
mod leak;
mod list;
mod missed_kernels;
mod options;
mod ready;
mod sdk;
mod sleep;
mod stacks;
mod stall;
mod take_over;
mod target;

pub use error::{Error, ErrorKind, rust_spelling};
pub use event::Event;
pub use explain::last_failure;
pub use group::Group;
pub use interrupt::Interrupt;
pub use list::{ListState, Listed, list};
pub use options::{Options, Plan};
pub use ready::{Preview, Ready};
pub use stacks::{Subject, subjects};
pub use target::Target;
