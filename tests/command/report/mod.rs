//! `rocattach report`, and what is said after a capture.

mod after_capture;
mod care;
mod figures;
pub mod fixtures;
mod ranks;
mod real;
mod spreadsheets;
mod timeline;
mod windows;
