//! `rocattach report`, and what is said after a capture.

mod care;
mod figures;
mod fixtures;
mod glance;
mod ranks;
mod real;
mod spreadsheets;
mod timeline;
