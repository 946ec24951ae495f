//! The parsers, from the bytes of one file to the figures of its processes.
//!
//! This folder opens no file and uses nothing else of the command, so a fuzz target can include it
//! with `#[path]` and call [`Format::of`] and the `read` of each format.
//!
//! The release is optimised for size, so what runs for each record is inlined by hand.

mod cells;
pub mod clean;
mod collector;
mod communication;
pub mod csv;
mod database;
mod environment;
mod gpu;
mod header;
mod histogram;
mod intervals;
pub mod json;
mod model;
pub mod rocpd;
pub mod varint;

pub use histogram::Histogram;
pub use model::{
    Activity, Agent, Ask, Counter, Fault, Focus, Gap, GpuTime, GpuTrace, Kind, MOST_SLICES, ProcessTrace,
    Slice, Task, Timing,
};

/// How many of a file's first bytes [`Format::of`] needs.
pub const HEAD: usize = 100;

/// Which parser a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Rocpd,
    Csv,
    Json,
}

impl Format {
    /// The format of a file of `length` bytes that starts with `head`.
    pub fn of(head: &[u8], length: u64) -> Result<Self, Fault> {
        const SQLITE: &[u8] = b"SQLite format 3\0";
        if head.len() < HEAD && (SQLITE.starts_with(head) || head.starts_with(SQLITE)) {
            return Err(Fault::Stub);
        }
        if head.starts_with(b"\x1f\x8b") {
            return Err(Fault::Foreign("it is compressed: unpack it with gunzip first".into()));
        }
        if head.starts_with(b"PK\x03\x04") {
            return Err(Fault::Foreign(
                "it is a zip archive or a workbook: unpack it, or save it as CSV".into(),
            ));
        }
        if !head.starts_with(SQLITE) {
            return Ok(if head.trim_ascii_start().starts_with(b"{") { Self::Json } else { Self::Csv });
        }
        if let Some(whole) = attach_lib::internal::database_length(head).filter(|whole| length < *whole) {
            return Err(Fault::unreadable(format!("it is cut short, at {length} of {whole} bytes"))
                .fix("copy it again, or see whether the disk was full during the capture."));
        }
        Ok(Self::Rocpd)
    }
}
