//! The driver, the GPUs, and what counters, thread trace and PC sampling need of them.

pub mod decoder;
pub mod devices;
pub mod needs;
