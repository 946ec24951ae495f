//! A ROCm process as it looks from outside, and whether it listens for an attach.

pub mod in_use;
pub mod inspect;
pub mod late_start;
pub mod listener;
pub mod obstacles;
