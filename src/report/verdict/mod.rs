//! Finds the ranks that the others wait for, and those that fell silent.

mod collectives;
mod kernels;
mod member;
mod rule;
mod silence;
mod skew;

pub use collectives::by_behaviour;
pub use silence::{Silence, silences};
pub use skew::{Delay, Finding, Skew, compare};
