//! Cleans a Perfetto trace. Perfetto's own library puts the whole command line into each process's track.

use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use attach_lib::internal::without_arguments;

use super::super::model::Fault;

/// The fields that lead there: a packet, its track descriptor, that one's process, and a word of its command line.
const PATH: [u64; 4] = [1, 60, 3, 2];
/// The tag of a field that a process does not have, and that readers pass over.
const UNUSED_TAG: u8 = 15 << 3 | 2;
const LONGEST_WORD: u64 = 1 << 20;

struct Reader<'a> {
    input: BufReader<&'a File>,
    position: u64,
}

/// Cleans every process's command line in a file.
pub fn clean(file: &File) -> Result<(), Fault> {
    Reader { input: BufReader::with_capacity(1 << 16, file), position: 0 }
        .message(file.metadata()?.len(), &PATH)
}

fn damaged() -> Fault {
    Fault::unreadable("it is no whole Perfetto trace")
}

impl Reader<'_> {
    fn varint(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.input.by_ref().bytes().next().ok_or_else(damaged)??;
            self.position += 1;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged())
    }

    /// Goes through the fields up to `end`, and into those that `path` names.
    fn message(&mut self, end: u64, path: &[u64]) -> Result<(), Fault> {
        let mut words = Vec::new();
        while self.position < end {
            let (start, tag) = (self.position, self.varint()?);
            let length = match tag & 7 {
                0 => self.varint().map(|_| 0)?,
                1 => 8,
                2 => self.varint()?,
                5 => 4,
                _ => return Err(damaged()),
            };
            let next = self.position.checked_add(length).filter(|next| *next <= end).ok_or_else(damaged)?;
            match path {
                [field, rest @ ..] if tag == field << 3 | 2 && !rest.is_empty() => {
                    self.message(next, rest)?
                }
                [field] if tag == field << 3 | 2 => {
                    words.push((start, self.position..next));
                    self.input.seek_relative(length as i64)?;
                }
                _ => self.input.seek_relative(length as i64)?,
            }
            self.position = next;
        }
        self.blank(&words)
    }

    /// Blanks the arguments among these words, each of which is given by the place of its tag and of its text.
    fn blank(&self, words: &[(u64, Range<u64>)]) -> Result<(), Fault> {
        let (file, mut texts) = (self.input.get_ref(), Vec::new());
        for (_, place) in words {
            let mut text = vec![
                0;
                Some(place.end - place.start).filter(|it| *it <= LONGEST_WORD).ok_or_else(damaged)?
                    as usize
            ];
            file.read_exact_at(&mut text, place.start)?;
            texts.push(String::from_utf8_lossy(&text).into_owned());
        }
        let kept = without_arguments(&texts);
        for (index, ((tag, place), text)) in words.iter().zip(&texts).enumerate() {
            if kept.get(index).is_none_or(|own| own != text && !text.ends_with(&format!("/{own}"))) {
                file.write_all_at(&vec![0; (place.end - place.start) as usize], place.start)?;
                file.write_all_at(&[UNUSED_TAG], *tag)?;
            }
        }
        Ok(())
    }
}
