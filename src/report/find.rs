//! Finds the files that may be traces, and the captures to which they belong.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use attach_lib::internal::text::{for_terminal, some_of};
use attach_lib::internal::{CaptureDir, CaptureRecord, Diagnostics, may_hold_secrets};
use attach_lib::{Cause, Problem};
use nix::fcntl::OFlag;

const DEEPEST: usize = 16;
const MOST_ENTRIES: usize = 1_000_000;
/// How far above a path its capture's directory may be.
const CAPTURE_ABOVE: usize = 4;

/// How rocprofv3's names for its traces end. The start is the same for one process.
const ENDINGS: [&str; 16] = [
    "results.db",
    "results.json",
    "results.pftrace",
    "memory_allocation_trace.csv",
    "scratch_memory_trace.csv",
    "kernel_trace.csv",
    "counter_collection.csv",
    "memory_copy_trace.csv",
    "agent_info.csv",
    "hip_api_trace.csv",
    "hsa_api_trace.csv",
    "marker_api_trace.csv",
    "rccl_api_trace.csv",
    "rocdecode_api_trace.csv",
    "rocjpeg_api_trace.csv",
    "regions_trace.csv",
];

/// The directory of one capture of one process.
#[derive(Debug)]
pub struct FoundCapture {
    pub path: PathBuf,
    pub record: CaptureRecord,
    pub is_unfinished: bool,
}

impl FoundCapture {
    /// Why it is not whole, as far as that shows without a look into its files.
    pub fn flaw(&self) -> Option<Problem> {
        if self.is_unfinished {
            return Some(
                Problem::new(Cause::Output, format!("{} is an unfinished capture", for_terminal(&self.path)))
                    .detail("It is still open, or it ended before its files were complete.")
                    .fix("if `rocattach list` shows its session, end that with `rocattach stop`."),
            );
        }
        let why = self.record.flaw()?;
        let problem = Problem::new(
            Cause::Output,
            format!("{} is not whole: {}", for_terminal(&self.path), why.message),
        );
        Some(problem.details(why.details))
    }
}

/// A file that may be a trace.
#[derive(Debug)]
pub struct Source {
    /// Its path as the user would write it.
    pub path: PathBuf,
    /// Its path without links.
    pub real: PathBuf,
    pub bytes: u64,
    /// Whether the user named this very file.
    pub is_named: bool,
    pub capture: Option<Arc<FoundCapture>>,
}

/// When a file is read. A format is read only if the process has no readable file in an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Database,
    /// CSV that may hold kernels.
    KernelCsv,
    OtherCsv,
    Json,
    /// It is never read, only named.
    Perfetto,
}

impl Source {
    /// When it is read, by its name.
    pub fn stage(&self) -> Stage {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        match name.rsplit('.').next().unwrap_or_default() {
            "db" => Stage::Database,
            "json" => Stage::Json,
            "pftrace" | "proto" => Stage::Perfetto,
            _ if self.prefix().is_some()
                && name.ends_with("_trace.csv")
                && !name.ends_with("kernel_trace.csv") =>
            {
                Stage::OtherCsv
            }
            _ => Stage::KernelCsv,
        }
    }

    /// Opens it, without following a link that has taken its place, or waiting for a pipe.
    pub fn open(&self) -> io::Result<File> {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = File::options().read(true).custom_flags(flags.bits()).open(&self.real)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(file)
    }

    /// Whether its name is that of a database.
    pub fn is_database(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("db"))
    }

    /// The start of its name, if the rest is what rocprofv3 appends.
    pub fn prefix(&self) -> Option<String> {
        prefix_of(&self.path)
    }

    /// What the files of one process have in common.
    pub fn family(&self) -> PathBuf {
        self.prefix().map_or_else(|| self.real.clone(), |prefix| self.real.with_file_name(prefix + "_"))
    }

    /// Whether SQLite has left a journal beside it, so that the file alone is not the whole database.
    pub fn has_journal(&self) -> bool {
        ["-journal", "-wal"].iter().any(|ending| {
            let mut path = self.real.clone().into_os_string();
            path.push(ending);
            fs::symlink_metadata(path).is_ok_and(|journal| journal.len() > 0)
        })
    }
}

/// The start of a file's name, if the rest is what rocprofv3 appends to that of a trace.
pub fn prefix_of(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    ENDINGS.iter().find_map(|ending| Some(name.strip_suffix(ending)?.trim_end_matches('_').to_owned()))
}

/// All that is at or below some paths.
#[derive(Default)]
pub struct Found {
    pub sources: Vec<Source>,
    pub captures: Vec<Arc<FoundCapture>>,
    /// Links and compressed traces, which a search leaves alone.
    pub passed_over: Vec<PathBuf>,
}

/// What a search is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    /// The files that a report reads.
    Traces,
    /// Those that may hold secrets, also in hidden directories.
    Secrets,
}

/// Searches `paths`. Links are followed only where the user names them.
pub fn find(paths: &[PathBuf], sought: Sought, messages: &mut Diagnostics) -> Found {
    let mut search = Search {
        sought,
        found: Found::default(),
        messages,
        captures: HashMap::new(),
        seen: HashSet::new(),
        entries: 0,
    };
    for path in paths {
        if let Err(error) = search.start_at(path) {
            search.failed(path, &error);
        }
    }
    search.found
}

struct Search<'a> {
    sought: Sought,
    found: Found,
    messages: &'a mut Diagnostics,
    /// For each directory that was looked at, its capture if it is one.
    captures: HashMap<PathBuf, Option<Arc<FoundCapture>>>,
    seen: HashSet<PathBuf>,
    entries: usize,
}

impl Search<'_> {
    fn failed(&mut self, path: &Path, error: &io::Error) {
        let message = format!("cannot read {}: {error}", for_terminal(path));
        self.messages.errors.push(match error.kind() {
            io::ErrorKind::NotFound => {
                Problem::new(Cause::NotFound, format!("{} does not exist", for_terminal(path)))
            }
            io::ErrorKind::PermissionDenied => {
                Problem::new(Cause::Permission, message).fix("run the report as its owner, or with sudo.")
            }
            _ => Problem::new(Cause::System, message),
        });
    }

    fn start_at(&mut self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(io::Error::other("it is neither a regular file nor a directory"));
        }
        let real = fs::canonicalize(path)?;
        let mut above = real.ancestors().skip(usize::from(metadata.is_file())).take(CAPTURE_ABOVE);
        let capture = above.find_map(|directory| {
            self.capture_at(directory, if directory == real { path } else { directory }, directory == real)
        });
        if metadata.is_dir() {
            return self.walk(path, &real, capture, 0);
        }
        self.add(path.into(), real, &metadata, true, capture);
        Ok(())
    }

    fn capture_at(&mut self, real: &Path, path: &Path, is_searched: bool) -> Option<Arc<FoundCapture>> {
        if let Some(known) = self.captures.get(real) {
            return known.clone();
        }
        let by_name = || CaptureDir::record_by_name(real);
        // One that cannot be opened gets its error when it is searched.
        let directory = CaptureDir::open(real).ok();
        let record = match directory.as_ref().map_or(Ok(None), CaptureDir::record) {
            Ok(record) => record.or_else(by_name),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && by_name().is_none() => None,
            Err(error) => {
                let problem = Problem::new(
                    Cause::Output,
                    format!("cannot read the record of {}: {error}", for_terminal(path)),
                );
                self.messages.errors.push(
                    problem.detail("Its rank and its clock are unknown, and so is whether it is whole."),
                );
                by_name()
            }
        };
        let is_unfinished =
            (record.is_some() || is_searched) && directory.is_some_and(|it| it.is_claimed().unwrap_or(false));
        // An unfinished one may have been renamed.
        let record = record.or_else(|| is_unfinished.then(CaptureRecord::default));
        let capture =
            record.map(|record| Arc::new(FoundCapture { path: path.into(), record, is_unfinished }));
        self.found.captures.extend(capture.clone());
        self.captures.insert(real.into(), capture.clone());
        capture
    }

    fn walk(
        &mut self,
        path: &Path,
        real: &Path,
        capture: Option<Arc<FoundCapture>>,
        depth: usize,
    ) -> io::Result<()> {
        if depth > DEEPEST {
            return Err(io::Error::other(format!("it is more than {DEEPEST} directories deep")));
        }
        if !self.seen.insert(real.into()) {
            return Ok(());
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(real)? {
            self.entries += 1;
            if self.entries > MOST_ENTRIES {
                return Err(io::Error::other(
                    "the search has met a million entries: name the captures themselves",
                ));
            }
            entries.push(entry?);
        }
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().to_ascii_lowercase();
            if name.starts_with('.') && self.sought == Sought::Traces {
                continue;
            }
            let (path, kind) = (path.join(entry.file_name()), entry.file_type()?);
            let sought = self.sought;
            let is_trace = |name: &str| match sought {
                Sought::Traces => {
                    [".db", "results.json", ".pftrace", ".proto"].iter().any(|ending| name.ends_with(ending))
                        || (name.ends_with(".csv") && !name.ends_with("_stats.csv"))
                }
                Sought::Secrets => may_hold_secrets(name.as_ref()),
            };
            if kind.is_dir() {
                let capture = self.capture_at(&entry.path(), &path, true).or_else(|| capture.clone());
                match self.walk(&path, &entry.path(), capture, depth + 1) {
                    Err(error) if self.entries > MOST_ENTRIES => return Err(error),
                    Err(error) => self.failed(&path, &error),
                    Ok(()) => {}
                }
            } else if kind.is_file() && is_trace(&name) {
                self.add(path, entry.path(), &entry.metadata()?, false, capture.clone());
            } else if is_trace(name.trim_end_matches(".gz"))
                || (kind.is_symlink() && CaptureDir::record_by_name(&path).is_some())
            {
                self.found.passed_over.push(path);
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        path: PathBuf,
        real: PathBuf,
        metadata: &Metadata,
        is_named: bool,
        capture: Option<Arc<FoundCapture>>,
    ) {
        if self.seen.insert(real.clone()) {
            self.found.sources.push(Source { path, real, bytes: metadata.size(), is_named, capture });
        }
    }
}

impl Found {
    /// Says which links and compressed traces were left alone, if any.
    pub fn passed_over(&self) -> Option<Problem> {
        self.passed_over.first()?;
        let paths = some_of(self.passed_over.iter().map(for_terminal), 1);
        let message = format!("passed over {paths}: a search follows no link and unpacks nothing");
        Some(
            Problem::new(Cause::Unsupported, message)
                .fix("unpack a compressed file with gunzip; name a link itself."),
        )
    }
}
