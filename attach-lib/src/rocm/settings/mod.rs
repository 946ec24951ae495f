//! The variables that steer the tool: what the user asks, and what a job can take.

pub mod buffers;
pub mod collection;
pub mod exec_room;
pub mod frozen;
pub mod kinds;
pub mod tool_options;
pub mod variables;
