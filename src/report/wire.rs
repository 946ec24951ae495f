//! What passes between rocattach and the child that parses a file for it.
//!
//! The child is sent one line of JSON. The answer is a line of JSON. The slices of each table follow it, if they were asked for.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use super::read::{Fault, MOST_SLICES, ProcessTrace, Slice, Task};
use crate::confined::Allowance;

const LONGEST_JSON: u64 = 512 << 20;

/// The processes of a file, or why there are none.
pub type Answer = Result<Vec<ProcessTrace>, Fault>;

/// What the child may do with a file of this size. It gets ten seconds, and one for each 5 MB up to an hour.
pub fn allowance(task: Task, bytes: u64) -> Allowance {
    let cpu_time = Duration::from_secs((10 + bytes / 5_000_000).min(3600));
    Allowance { cpu_time, file_size: task.writes().then(|| bytes.saturating_add(1 << 20)) }
}

/// Sends an answer.
pub fn send(answer: &Answer, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, answer)?;
    out.write_all(b"\n")?;
    for table in answer.iter().flatten().flat_map(|part| &part.tables) {
        for slice in &table.slices {
            let ids = u64::from(slice.name) << 32 | u64::from(slice.place);
            out.write_all(
                [slice.start, slice.end, slice.correlation, ids].map(u64::to_le_bytes).as_flattened(),
            )?;
        }
    }
    out.flush()
}

/// Receives an answer, which is checked as if the file had written it.
pub fn receive(task: Task, input: &mut impl BufRead) -> io::Result<Answer> {
    let mut line = Vec::new();
    input.take(LONGEST_JSON).read_until(b'\n', &mut line)?;
    let mut answer: Answer = serde_json::from_slice(&line)?;
    for table in answer.iter_mut().flatten().flat_map(|part| &mut part.tables) {
        let histograms = std::mem::take(&mut table.histograms);
        table.rows.iter_mut().zip(histograms).for_each(|(row, histogram)| row.histogram = histogram);
    }
    if task < Task::Sample {
        return Ok(answer);
    }
    let mut room = MOST_SLICES;
    for table in answer.iter_mut().flatten().flat_map(|part| &mut part.tables) {
        let Some(rest) = room.checked_sub(table.count) else {
            return Ok(Err(Fault::unreadable(format!("it has more than {MOST_SLICES} records"))));
        };
        room = rest;
        table.slices.reserve_exact(table.count as usize);
        for _ in 0..table.count {
            let mut words = [[0; 8]; 4];
            input.read_exact(words.as_flattened_mut())?;
            let [start, end, correlation, ids] = words.map(u64::from_le_bytes);
            if end < start || (ids >> 32) as usize >= table.rows.len() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            table.slices.push(Slice { start, end, correlation, name: (ids >> 32) as u32, place: ids as u32 });
        }
    }
    Ok(answer)
}
