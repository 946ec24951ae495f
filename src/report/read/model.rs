//! What the parsers make of a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::histogram::PackedHistogram;

/// The most slices of one process that go into a timeline. Perfetto's viewer holds fewer.
pub const MOST_SLICES: u64 = 20_000_000;

/// The most processes in one file.
pub const MOST_PROCESSES: usize = 4096;

/// How many kernels a [`Task::Sample`] has.
pub const SAMPLE: u64 = 30_000;

/// What is wanted of a file. Each task reads what those before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    #[default]
    Figures,
    /// Its first kernels, one by one.
    Sample,
    /// Every single record.
    Slices,
}

impl Task {
    /// Whether it changes the file.
    pub fn writes(self) -> bool {
        self < Self::Identity
    }
}

/// A task, with all that it needs besides the file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ask {
    pub task: Task,
    /// When the capture began, if that is known. What began earlier counts from then on.
    pub began: u64,
    /// Kernels that communicate, though their names do not say so.
    pub collectives: Vec<Arc<str>>,
    /// By [`ProcessTrace::key`].
    pub processes: BTreeMap<String, Focus>,
}

impl From<Task> for Ask {
    fn from(task: Task) -> Self {
        Self { task, ..Self::default() }
    }
}

/// What is wanted of one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Focus {
    /// Only what lies in this time counts.
    pub part: Option<Range<u64>>,
    /// The gaps that another of its files has shown.
    pub gaps: Vec<(u32, Vec<Gap>)>,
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

    /// A file with more than [`MOST_PROCESSES`].
    pub fn too_many_processes() -> Self {
        Self::unreadable(format!("it holds more than {MOST_PROCESSES} processes"))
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
        let starts_with =
            |start: &[u8]| category.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
        // The last two are rocprof-sys's, for ROCTx and for its own regions.
        if starts_with(b"MARKER") || starts_with(b"rocm_marker") || category == b"user" {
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
    pub name: Arc<str>,
    pub calls: u64,
    pub total_ns: u64,
    pub mean_ns: f64,
    /// Within 1%.
    pub median_ns: f64,
    pub min_ns: u64,
    pub max_ns: u64,
    /// Over n-1, and 0 for one call, as in AMD's statistics.
    pub stddev_ns: f64,
    /// Whether it is a kernel that moves data between GPUs.
    pub is_communication: bool,
    #[serde(skip)]
    pub histogram: PackedHistogram,
}

/// The records of one kind.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    /// How many there are.
    pub count: u64,
    pub rows: Vec<Timing>,
    /// Those of the rows, while they are on their way from the child.
    pub histograms: Vec<PackedHistogram>,
    /// Filled only from [`Task::Sample`] on.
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

impl GpuTime {
    /// The times that follow from these.
    pub fn new(span_ns: u64, busy_ns: u64, compute_ns: u64, communication_ns: u64) -> Self {
        let (idle_ns, exposed_communication_ns) = (span_ns - busy_ns, busy_ns - compute_ns);
        Self { span_ns, busy_ns, idle_ns, compute_ns, communication_ns, exposed_communication_ns }
    }
}

/// What a GPU did in each equal part of its span, as shares of [`u16::MAX`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// The first kernel's start and the last one's end.
    pub first: u64,
    pub last: u64,
    /// The length of a part.
    pub width: u64,
    pub busy: Vec<u16>,
    pub compute: Vec<u16>,
}

/// The calls of one kernel on one GPU.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub calls: u64,
    pub total_ns: u64,
    pub max_ns: u64,
}

/// What a file says of one GPU that ran kernels.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GpuTrace {
    pub agent: u32,
    pub time: GpuTime,
    /// How many of its kernels communicate.
    pub collectives: u64,
    pub gap_count: u64,
    pub activity: Activity,
    /// One for each row of the kernels' table, if the process has other GPUs too.
    pub loads: Vec<Load>,
}

/// A time between two kernels in which a GPU ran none: one of the longest, or one of a sample of the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gap {
    pub start: u64,
    pub end: u64,
    /// The idle time for which it stands.
    pub weight: u64,
    /// The kernels on either side, if it is one of the longest.
    pub between: Option<[Arc<str>; 2]>,
    /// The call and the marker that fit it best, of those that cover half of it. The less their misfit, the better.
    pub call: Option<(u64, Arc<str>)>,
    pub marker: Option<(u64, Arc<str>)>,
    /// For how long the GPU's copies ran in it.
    pub copy_ns: u64,
    /// Whether a kernel was being launched in it.
    pub has_launch: bool,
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
    pub kernel: Arc<str>,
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
    pub gpus: Vec<GpuTrace>,
    /// Each agent's gaps, in the order of time.
    pub gaps: Vec<(u32, Vec<Gap>)>,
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
