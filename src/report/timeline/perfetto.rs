//! Perfetto's protobuf format, as far as tracks, slices and flows need it.
//!
//! The field numbers are those of `perfetto_trace.proto`.

use std::io::{self, Write};

use crate::report::read::varint;

/// One message in the making.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, number: u64) -> &mut Self {
        varint::put(&mut self.0, number);
        self
    }

    fn number(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3).varint(value)
    }

    fn fixed(&mut self, field: u64, value: u64) -> &mut Self {
        self.varint(field << 3 | 1).0.extend(value.to_le_bytes());
        self
    }

    fn bytes(&mut self, field: u64, value: impl AsRef<[u8]>) -> &mut Self {
        self.varint(field << 3 | 2).varint(value.as_ref().len() as u64).0.extend(value.as_ref());
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

// The fields of TracePacket.
const TIMESTAMP: u64 = 8;
const SEQUENCE_ID: u64 = 10;
const TRACK_EVENT: u64 = 11;
const INTERNED_DATA: u64 = 12;
const SEQUENCE_FLAGS: u64 = 13;
const TRACK_DESCRIPTOR: u64 = 60;
// The values of its flags.
const STATE_CLEARED: u64 = 1;
const NEEDS_STATE: u64 = 2;
// The fields of TrackDescriptor.
const UUID: u64 = 1;
const TRACK_NAME: u64 = 2;
const PROCESS: u64 = 3;
const THREAD: u64 = 4;
const PARENT_UUID: u64 = 5;
// The fields of ProcessDescriptor and ThreadDescriptor.
const PID: u64 = 1;
const TID: u64 = 2;
const THREAD_NAME: u64 = 5;
const PROCESS_NAME: u64 = 6;
// The fields of InternedData, and of its entries.
const CATEGORIES: u64 = 1;
const NAMES: u64 = 2;
const IID: u64 = 1;
const TEXT: u64 = 2;
// The fields of TrackEvent.
const CATEGORY_IIDS: u64 = 3;
const TYPE: u64 = 9;
const NAME_IID: u64 = 10;
const TRACK_UUID: u64 = 11;
const FLOW_IDS: u64 = 47;
const TERMINATING_FLOW_IDS: u64 = 48;
// The values of its type.
const BEGIN: u64 = 1;
const END: u64 = 2;
const INSTANT: u64 = 3;

/// The first packet of every timeline. Perfetto's own library starts otherwise.
pub const START: [u8; 6] = [1 << 3 | 2, 4, (SEQUENCE_FLAGS << 3) as u8, 1, (SEQUENCE_ID << 3) as u8, 1];

/// A row of the timeline. Its slices must nest.
#[derive(Clone, Copy, Debug)]
pub struct Track(u64);

/// A name or a category that the trace has been told.
#[derive(Clone, Copy, Debug)]
pub struct Interned(u64);

/// The start of a slice.
pub struct Begin<'a> {
    pub time: u64,
    pub name: Interned,
    pub category: Interned,
    /// Whether it takes no time, and so needs no end.
    pub is_instant: bool,
    /// The arrows that leave it, and the one that arrives.
    pub leaving: &'a [u64],
    pub arriving: Option<u64>,
}

/// A trace that is being written.
pub struct Trace<W> {
    out: W,
    /// The last number that was given to a track or a text.
    last_id: u64,
    event: Message,
    packet: Message,
    frame: Message,
    /// How much has been written.
    pub bytes: u64,
}

impl<W: Write> Trace<W> {
    /// Starts a trace.
    pub fn new(out: W) -> io::Result<Self> {
        let [event, packet, frame] = std::array::from_fn(|_| Message::default());
        let mut trace = Self { out, last_id: 0, event, packet, frame, bytes: 0 };
        trace.packet.number(SEQUENCE_FLAGS, STATE_CLEARED);
        trace.send()?;
        Ok(trace)
    }

    fn send(&mut self) -> io::Result<()> {
        self.frame.bytes(1, self.packet.number(SEQUENCE_ID, 1));
        self.out.write_all(&self.frame.0)?;
        self.bytes += self.frame.0.len() as u64;
        for message in [&mut self.event, &mut self.packet, &mut self.frame] {
            message.0.clear();
        }
        Ok(())
    }

    fn describe(&mut self, descriptor: &mut Message) -> io::Result<Track> {
        self.last_id += 1;
        self.packet.bytes(TRACK_DESCRIPTOR, descriptor.number(UUID, self.last_id));
        self.send()?;
        Ok(Track(self.last_id))
    }

    /// Adds a process.
    pub fn process(&mut self, pid: u32, name: &str) -> io::Result<Track> {
        let mut process = Message::default();
        process.number(PID, pid.into()).bytes(PROCESS_NAME, name);
        self.describe(Message::default().bytes(PROCESS, process))
    }

    /// Adds a thread of a process.
    pub fn thread(&mut self, pid: u32, tid: u32, name: &str) -> io::Result<Track> {
        let mut thread = Message::default();
        thread.number(PID, pid.into()).number(TID, tid.into()).bytes(THREAD_NAME, name);
        self.describe(Message::default().bytes(THREAD, thread))
    }

    /// Adds a track below another. The viewer shows siblings of one name as one.
    pub fn track(&mut self, parent: Track, name: &str) -> io::Result<Track> {
        self.describe(Message::default().number(PARENT_UUID, parent.0).bytes(TRACK_NAME, name))
    }

    fn intern(&mut self, field: u64, text: &str) -> io::Result<Interned> {
        self.last_id += 1;
        let mut entry = Message::default();
        entry.number(IID, self.last_id).bytes(TEXT, text);
        self.packet
            .bytes(INTERNED_DATA, Message::default().bytes(field, entry))
            .number(SEQUENCE_FLAGS, NEEDS_STATE);
        self.send()?;
        Ok(Interned(self.last_id))
    }

    /// Adds a name for slices.
    pub fn name(&mut self, name: &str) -> io::Result<Interned> {
        self.intern(NAMES, name)
    }

    /// Adds a category for slices.
    pub fn category(&mut self, name: &str) -> io::Result<Interned> {
        self.intern(CATEGORIES, name)
    }

    /// Starts a slice.
    pub fn begin(&mut self, track: Track, slice: &Begin<'_>) -> io::Result<()> {
        self.event.number(TYPE, if slice.is_instant { INSTANT } else { BEGIN }).number(TRACK_UUID, track.0);
        self.event.number(NAME_IID, slice.name.0).number(CATEGORY_IIDS, slice.category.0);
        for flow in slice.leaving {
            self.event.fixed(FLOW_IDS, *flow);
        }
        if let Some(flow) = slice.arriving {
            self.event.fixed(TERMINATING_FLOW_IDS, flow);
        }
        self.packet
            .number(TIMESTAMP, slice.time)
            .bytes(TRACK_EVENT, &self.event)
            .number(SEQUENCE_FLAGS, NEEDS_STATE);
        self.send()
    }

    /// Ends the innermost open slice of a track.
    pub fn end(&mut self, track: Track, time: u64) -> io::Result<()> {
        self.event.number(TYPE, END).number(TRACK_UUID, track.0);
        self.packet.number(TIMESTAMP, time).bytes(TRACK_EVENT, &self.event);
        self.send()
    }

    /// Writes out what is buffered.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
