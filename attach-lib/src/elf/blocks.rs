//! Sources of bytes for which each read is a system call.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::Source;

/// How much is fetched for a small read. A look-up makes many, close together, and a system call
/// costs as much as copying this.
const BLOCK: usize = 4096;
const BLOCKS_KEPT: usize = 8;

/// A source, with the blocks that were read from it last.
pub struct Buffered<S> {
    source: S,
    /// The latest comes first, and each has its position.
    recent: Mutex<VecDeque<(u64, Box<[u8; BLOCK]>)>>,
}

impl<S: Source> Buffered<S> {
    /// Reads `source` in blocks.
    pub fn new(source: S) -> Self {
        Self { source, recent: Mutex::default() }
    }
}

impl<S: Source> Source for Buffered<S> {
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> bool {
        let offset = position as usize % BLOCK;
        let start = position - offset as u64;
        let (true, Ok(mut recent)) = (offset + buffer.len() <= BLOCK, self.recent.lock()) else {
            return self.source.read_at(position, buffer);
        };
        let known = recent.iter().position(|(at, _)| *at == start).and_then(|index| recent.remove(index));
        let fetch = || {
            let oldest =
                (recent.len() >= BLOCKS_KEPT).then(|| recent.pop_back()).flatten().map(|(_, block)| block);
            let mut block = oldest.unwrap_or_else(|| Box::new([0; BLOCK]));
            self.source.read_at(start, &mut block[..]).then_some((start, block))
        };
        // A file's last block is seldom whole.
        let Some((_, block)) = known.or_else(fetch) else { return self.source.read_at(position, buffer) };
        buffer.copy_from_slice(&block[offset..offset + buffer.len()]);
        recent.push_front((start, block));
        true
    }
}
