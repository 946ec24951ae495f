//! `rocattach report`, and what is said after a capture.

mod accuracy;
mod after_capture;
mod care;
mod change;
mod figures;
pub mod fixtures;
mod over_time;
mod ranks;
mod real;
mod simulated;
mod spreadsheets;
mod timeline;
mod windows;
