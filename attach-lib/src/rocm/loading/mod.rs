//! What a first attach makes a job load, and whether the job can.

pub mod first_tool;
pub mod libraries;
pub mod release;
