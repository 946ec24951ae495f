//! Reads the parts of an x86-64 ELF object that a loader reads, from any source of bytes.
//!
//! Section headers are never used, and only the bytes that a question needs are read.

mod blocks;
mod demands;
mod headers;
mod image;
mod references;
mod symbols;
mod versions;

pub use blocks::Buffered;
pub use demands::Demands;
pub use headers::{Headers, Segment};
pub use image::{Image, Needs};
pub use references::References;
#[cfg(feature = "fuzzing")]
pub use symbols::Symbol;
pub use versions::VersionNeed;

/// Bytes that can be read at a position: a file's contents or a process's memory.
pub trait Source {
    /// Fills `buffer` from `position`, or says that it could not.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> bool;
}

impl<T: AsRef<[u8]>> Source for T {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> bool {
        let rest = usize::try_from(position).ok().and_then(|start| self.as_ref().get(start..));
        rest.and_then(|rest| rest.get(..buffer.len())).map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

/// Why an ELF object could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ElfError {
    /// The magic number is missing.
    #[error("it is not an ELF file")]
    NotElf,
    /// It is an ELF file for another processor or word size.
    #[error("it is not a 64-bit x86-64 ELF file")]
    WrongMachine,
    /// A part lies outside the file or the loaded image.
    #[error("its {0} cannot be read")]
    Unreadable(&'static str),
    /// A part is missing or contradicts itself.
    #[error("its {0} is missing or damaged")]
    Damaged(&'static str),
    /// A count is far above any real file's.
    #[error("it has more than {limit} {what}")]
    TooMany {
        /// What was counted.
        what: &'static str,
        /// The most that is read.
        limit: u64,
    },
}

/// Decodes one of goblin's little-endian structures from the start of `bytes`.
fn decode<'a, T>(bytes: &'a [u8], part: &'static str) -> Result<T, ElfError>
where
    T: scroll::ctx::TryFromCtx<'a, scroll::Endian, Error = scroll::Error>,
{
    scroll::Pread::pread_with(bytes, 0, scroll::LE).map_err(|_| ElfError::Damaged(part))
}
