//! The confined child that maps a job's files and unwinds its stacks, and how it is asked.
//!
//! It is sent one byte with the files' descriptors, a line of JSON, and the bytes of the stacks.

use std::io::{self, BufRead, BufReader, BufWriter, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use attach_lib::internal::{Code, Registers, ThreadCopy, map_file};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::{Deserialize, Serialize};

use super::image::Image;
use super::model::Frame;
use super::unwind::{Loaded, Stack, unwind};
use crate::confined::{self, Allowance, Unconfined};

/// One message carries 253 descriptors.
pub const MOST_FILES: usize = 200;
const ROOM: usize = rustix::cmsg_space!(ScmRights(MOST_FILES + 1));
const ALLOWANCE: Allowance = Allowance { cpu_time: Duration::from_secs(10), file_size: None };
const LONGEST_ANSWER: u64 = 256 << 20;

type Mappings = Vec<(Range<u64>, u64)>;
type Answer = Result<Vec<Vec<Frame>>, String>;

#[derive(Serialize, Deserialize)]
struct Request {
    /// The job's user.
    owner: u32,
    files: Vec<(String, Mappings)>,
    /// Each thread's registers, and the start and the length of its stack.
    threads: Vec<(Registers, u64, usize)>,
}

/// The frames of each thread, or what has become of the child.
pub fn frames_of(threads: &[&ThreadCopy], code: &[Code], owner: u32, deadline: Instant) -> Answer {
    let file = |code: &Code| {
        let name = code.path.rsplit('/').next().unwrap_or_default().to_owned();
        (name, code.mappings.iter().map(|it| (it.start..it.end, it.offset)).collect())
    };
    let stacks =
        threads.iter().map(|thread| (thread.registers, thread.stack_start, thread.stack.len())).collect();
    let request = Request { owner, files: code.iter().map(file).collect(), threads: stacks };
    let send = |socket: &mut UnixStream| {
        let (descriptors, mut room) =
            (Vec::from_iter(code.iter().map(|it| it.file.as_fd())), [MaybeUninit::uninit(); ROOM]);
        let mut control = SendAncillaryBuffer::new(&mut room);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        net::sendmsg(&socket, &[IoSlice::new(b"\n")], &mut control, SendFlags::NOSIGNAL)?;
        socket.write_all(&[serde_json::to_vec(&request)?, vec![b'\n']].concat())?;
        threads.iter().try_for_each(|thread| socket.write_all(&thread.stack))
    };
    confined::ask(("stacks", Stdio::null()), (ALLOWANCE, deadline), send, |answer| {
        let mut line = Vec::new();
        answer.take(LONGEST_ANSWER).read_until(b'\n', &mut line)?;
        Ok(serde_json::from_slice::<Answer>(&line)?)
    })?
}

/// Answers the request that comes on standard output, which is a socket.
pub fn serve() -> io::Result<()> {
    let (socket, mut room) = (confined::parent()?, [MaybeUninit::uninit(); ROOM]);
    let mut control = RecvAncillaryBuffer::new(&mut room);
    net::recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let rights =
        |message| if let RecvAncillaryMessage::ScmRights(files) = message { Some(files) } else { None };
    let files: Vec<_> = control.drain().filter_map(rights).flatten().collect();
    let (mut input, mut line) = (BufReader::new(&socket), Vec::new());
    input.read_until(b'\n', &mut line)?;
    let request: Request = serde_json::from_slice(&line)?;
    let mut bytes = vec![0; request.threads.iter().map(|thread| thread.2).sum()];
    input.read_exact(&mut bytes)?;
    let answer: Answer = match confined::confine(ALLOWANCE, request.owner) {
        Err(Unconfined::StaysRoot(error)) => {
            Err(format!("cannot give up root's rights ({error}): run rocattach as the job's user"))
        }
        Err(Unconfined::Failed(error)) => Err(format!("cannot be confined: {error}")),
        Ok(()) => {
            let maps: Vec<_> = files.into_iter().map(|file| map_file(&file.into()).ok()).collect();
            let files = request.files.iter().zip(&maps);
            let files = files.map(|((name, mappings), map)| Loaded {
                name,
                mappings,
                image: map.as_deref().and_then(Image::parse),
            });
            let mut rest = &bytes[..];
            let stacks = request.threads.iter().map(|(registers, start, length)| Stack {
                registers: *registers,
                start: *start,
                bytes: rest.split_off(..*length).unwrap_or_default(),
            });
            Ok(unwind(&Vec::from_iter(files), &Vec::from_iter(stacks)))
        }
    };
    let mut output = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    serde_json::to_writer(&mut output, &answer)?;
    output.write_all(b"\n")?;
    output.flush()
}
