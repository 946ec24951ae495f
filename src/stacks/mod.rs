//! Says who is stuck in a hung job, and where.
//!
//! `sample` has the library copy the stacks. A confined `child` maps the job's files, `unwind`s each stack by
//! their tables and takes names from each `image`. `groups` merges like stacks, and `text` shows them.

mod child;
mod groups;
mod image;
mod model;
mod sample;
mod text;
mod unwind;

pub use child::serve;
pub use groups::Comparison;
pub use model::Process;
pub use sample::sample;
pub use text::text;
