//! What the parsers make of a file.

use serde::{Deserialize, Serialize};

/// The most slices of one process that go into a timeline. Perfetto's viewer holds fewer.
pub const MOST_SLICES: u64 = 20_000_000;

/// The most processes in one file.
pub const MOST_PROCESSES: usize = 4096;

/// What is wanted of a file. Each task reads what those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Task {
    /// That its secrets be removed: from any database, from one that was just written, from JSON, from a timeline.
    Scrub,
    Clean,
    CleanJson,
    CleanPerfetto,
    /// Who the processes are.
    Identity,
    /// How many kernels and calls they have.
    Counts,
    /// All figures.
    Figures,
    /// Every single record.
    Slices,
}

impl Task {
    /// Whether it changes the file.
    pub fn writes(self) -> bool {
        self < Self::Identity
    }
}

/// Why a file yields nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// It is something else than a trace; this says what.
    Foreign(String),
    /// It ends before one can tell what it is.
    Stub,
    /// It is a trace that cannot be read.
    Unreadable { why: String, fix: Option<String> },
}

impl Fault {
    /// A trace that cannot be read, with no fix yet.
    pub fn unreadable(why: impl ToString) -> Self {
        Self::Unreadable { why: why.to_string(), fix: None }
    }

    /// Names the fix for an unreadable trace.
    pub fn fix(self, fix: &str) -> Self {
        match self {
            Self::Unreadable { why, .. } => Self::Unreadable { why, fix: Some(fix.into()) },
            other => other,
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::unreadable(error)
    }
}

/// The kinds of record that have a name, a start and an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Call,
    Marker,
    Kernel,
    Copy,
}

impl Kind {
    /// All kinds, in the order of [`ProcessTrace::tables`].
    pub const ALL: [Self; 4] = [Self::Call, Self::Marker, Self::Kernel, Self::Copy];

    /// The kind of an API record, from its category or domain.
    pub fn of_category(category: &[u8]) -> Self {
        if category.len() >= 6 && category[..6].eq_ignore_ascii_case(b"MARKER") {
            Self::Marker
        } else {
            Self::Call
        }
    }
}

/// One record. Its times are nanoseconds since its host's boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub start: u64,
    pub end: u64,
    /// Equal for a call and for the work that it launched; 0 if unknown.
    pub correlation: u64,
    /// An index into [`Table::rows`].
    pub name: u32,
    /// The agent of a kernel or a copy; the thread of a call or a marker.
    pub place: u32,
}

/// The figures of all records of one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub name: String,
    pub calls: u64,
    pub total_ns: u64,
    pub mean_ns: f64,
    pub min_ns: u64,
    pub max_ns: u64,
    /// Over n-1, and 0 for one call, as in AMD's statistics.
    pub stddev_ns: f64,
}

/// The records of one kind.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// How many there are.
    pub count: u64,
    pub rows: Vec<Timing>,
    /// Filled only at [`Task::Slices`].
    #[serde(skip)]
    pub slices: Vec<Slice>,
}

/// The time in which kernels ran. Time in which several ran counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuTime {
    /// From the first kernel's start to the last one's end.
    pub span_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub compute_ns: u64,
    pub communication_ns: u64,
    /// Communication with no compute beside it.
    pub exposed_communication_ns: u64,
}

/// A GPU of the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    /// Its number in the records, which counts CPUs too.
    pub id: u32,
    /// Its number among the GPUs.
    pub index: u32,
    pub model: Option<String>,
}

/// One counter over all dispatches of one kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub kernel: String,
    pub dispatches: u64,
    pub total: f64,
}

/// What one file says of one process.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProcessTrace {
    /// Tells apart the processes of a file that has several.
    pub key: String,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// The program's name, without its arguments, which may be secret.
    pub program: Option<String>,
    /// The names in its environment that look like secrets.
    pub secrets: Vec<String>,
    pub agents: Vec<Agent>,
    /// The first start and the last end among all its records.
    pub extent: Option<(u64, u64)>,
    /// The time of all its GPUs together.
    pub time: GpuTime,
    /// The time of each agent that ran a kernel.
    pub gpus: Vec<(u32, GpuTime)>,
    /// One table for each [`Kind`].
    pub tables: [Table; 4],
    pub counters: Vec<Counter>,
    /// Whether the kernels are those of a counter file, which a kernel trace repeats.
    pub kernels_are_counted_ones: bool,
    /// Why the figures are incomplete or inexact.
    pub errors: Vec<String>,
    /// Why they may be.
    pub warnings: Vec<String>,
}

impl ProcessTrace {
    /// The records of one kind.
    pub fn table(&self, kind: Kind) -> &Table {
        &self.tables[kind as usize]
    }
}
