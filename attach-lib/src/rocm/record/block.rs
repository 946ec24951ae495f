//! The part of format 2 that holds the variables which we set: the very strings that `environ` points to.
//!
//! A block is its length, then slots. A slot is its room, then `NAME=VALUE` padded with zeros to that room, so
//! that a value can change in place.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// By how much a value can grow in place.
const SLACK: usize = 128;

/// One variable in a block.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The address of its string.
    pub address: u64,
    room: usize,
    /// Its name.
    pub name: OsString,
    /// Its value.
    pub value: OsString,
}

impl Slot {
    /// The length of the value that it was laid out for.
    pub fn planned_length(&self) -> usize {
        self.room.saturating_sub(self.name.len() + SLACK)
    }

    /// The bytes that give it `value`, if that fits.
    pub fn with(&self, value: &OsStr) -> Option<Vec<u8>> {
        let mut bytes = [self.name.as_bytes(), b"=", value.as_bytes()].concat();
        (bytes.len() < self.room).then(|| {
            bytes.resize(self.room, 0);
            bytes
        })
    }
}

/// The variables that we have set, or may set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Its variables.
    pub slots: Vec<Slot>,
}

impl Block {
    /// Lays out variables from `address` on. Each is a name, a value, and the length of another value to make room for.
    pub fn lay_out<'a>(
        address: u64,
        variables: impl IntoIterator<Item = (&'a OsStr, &'a OsStr, usize)>,
    ) -> Self {
        let (mut slots, mut next) = (Vec::new(), address + 8);
        for (name, value, other) in variables {
            let room = (name.len() + value.len().max(other) + SLACK).next_multiple_of(8);
            slots.push(Slot { address: next + 8, room, name: name.into(), value: value.into() });
            next += 8 + room as u64;
        }
        Self { slots }
    }

    /// The block as it is stored.
    pub fn bytes(&self) -> Vec<u8> {
        let length: usize = self.slots.iter().map(|slot| 8 + slot.room).sum();
        let mut bytes = (length as u64).to_le_bytes().to_vec();
        for slot in &self.slots {
            bytes.extend((slot.room as u64).to_le_bytes());
            bytes.extend(slot.with(&slot.value).unwrap_or_default());
        }
        bytes
    }

    /// Reads the slots of the block at `address`, which are `bytes`.
    pub fn parse(address: u64, mut bytes: &[u8]) -> Option<Self> {
        let (mut slots, mut next) = (Vec::new(), address + 8);
        while let Some((room, rest)) = bytes.split_first_chunk() {
            let (text, rest) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*room)).ok()?)?;
            let mut parts = text[..memchr::memchr(0, text)?].splitn(2, |b| *b == b'=').map(OsStr::from_bytes);
            let (name, value) = (parts.next()?.into(), parts.next()?.into());
            slots.push(Slot { address: next + 8, room: text.len(), name, value });
            next += 8 + text.len() as u64;
            bytes = rest;
        }
        Some(Self { slots })
    }

    /// The slot of a variable.
    pub fn slot(&self, name: impl AsRef<OsStr>) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let block = Block::lay_out(0x1000, [("A".as_ref(), "b=c".as_ref(), 0)]);
        let words = [144, 136, u64::from_le_bytes(*b"A=b=c\0\0\0")].into_iter().chain([0; 16]);
        let bytes = block.bytes();
        assert_eq!(bytes, words.flat_map(u64::to_le_bytes).collect::<Vec<_>>());
        assert_eq!(Block::parse(0x1000, &bytes[8..152]), Some(block));
        assert_eq!(Block::parse(0x1000, &bytes[8..100]), None);
    }
}
