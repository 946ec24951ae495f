//! The Rust front end: one session, and one look-up.

pub mod counters;
pub mod launch;
mod resolution;
mod session;

pub use resolution::{Layout, Resolution, Symbol, resolve};
pub use session::Session;
