//! Where a pod's captures wait until the lead has them.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use attach_lib::text::{shown, unicode};
use attach_lib::{Cause, Identity, Problem};
use nix::fcntl::OFlag;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, eaccess, geteuid};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::limits::Gauge;
use super::uplink::Uplink;
use super::wire::Placement;
use crate::report::{RECORD, is_unfinished};
use crate::results::{CaptureRow, FileRow, Outcome, Results, Row, Update};

/// A place with this much room is taken without a look at later ones.
pub const AMPLE: u64 = 1_000_000_000;
/// Why a capture counts as failed, kept in it for the `stop` that fetches it.
const FLAW: &str = ".rocattach-flaw.json";
const COUNTER: &str = ".rocattach-windows";

/// The output directory of a node in a pod. Dropping it removes it if nothing waits there.
pub struct Outbox {
    pub directory: PathBuf,
    /// What the pod's limits leave of room in it, or for the job if that is less.
    pub allowance: u64,
    /// Wherever an earlier node has had its own, which may have been in the job's container.
    all: Vec<PathBuf>,
}

impl Outbox {
    /// Makes it where there is room, and holds every capture of this process to the pod's limits.
    pub fn open(placement: &Placement) -> Result<Self, Problem> {
        let gauge = Gauge::new(placement.limits.clone(), &placement.container_id, placement.is_beside);
        let mut places = placement.limits.places();
        if placement.is_beside {
            places = ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new).into();
        }
        places.retain(|place| place.is_dir() && eaccess(*place, AccessFlags::W_OK).is_ok());
        let room = |place: &&&Path| {
            let free =
                statvfs(**place).map_or(0, |disk| disk.blocks_available().saturating_mul(disk.block_size()));
            free.min(gauge.room(place, false)).min(AMPLE)
        };
        let Some(place) = places.iter().rev().max_by_key(room) else {
            let problem = Problem::new(Cause::Output, "there is nowhere in the pod to keep results");
            return Err(problem.fix("mount an emptyDir at /tmp."));
        };
        let directory = place.join(&placement.outbox);
        let _ = DirBuilder::new().mode(0o700).create(&directory);
        if !is_our_directory(&directory) {
            let problem =
                Problem::new(Cause::Output, format!("cannot make {} for results", shown(&directory)));
            return Err(problem.fix("remove what has that name, or free some space there."));
        }
        let jobs_best = placement
            .limits
            .places()
            .into_iter()
            .filter(|it| gauge.is_writable(it))
            .map(|it| gauge.room(it, true))
            .max();
        let allowance = gauge.room(place, false).min(jobs_best.unwrap_or(u64::MAX));
        let mut all: Vec<_> = places.iter().map(|place| place.join(&placement.outbox)).collect();
        all.extend(placement.limits.places().iter().map(|place| gauge.reach(place).join(&placement.outbox)));
        let mut seen = HashSet::new();
        all.retain(|path| path.metadata().is_ok_and(|stat| seen.insert((stat.dev(), stat.ino()))));
        attach_lib::limit_room(move |path, is_the_jobs| gauge.room(path, is_the_jobs));
        Ok(Self { directory, allowance, all })
    }

    /// The warning that results wait here, if any do.
    pub fn reminder(&self) -> Option<Problem> {
        let problem = Problem::new(Cause::Output, "the results of an earlier capture wait in the pod");
        self.waiting().first().map(|_| problem.fix("`rocattach stop -d DIR` fetches them."))
    }

    /// The whole captures that nobody has fetched, the newest first.
    fn waiting(&self) -> Vec<PathBuf> {
        let directories = self.all.iter().filter(|directory| is_our_directory(directory));
        let entries = directories.flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let mut waiting: Vec<_> = entries
            .filter(|path| is_our_directory(path) && path.join(RECORD).is_file() && !is_unfinished(path))
            .collect();
        waiting.sort_by_key(|path| {
            std::cmp::Reverse(path.join(RECORD).metadata().and_then(|it| it.modified()).ok())
        });
        waiting
    }

    /// Adds those captures to the results of a `stop`.
    pub fn add_waiting(&self, results: &mut Results) {
        for directory in self.waiting() {
            let name = Some(unicode(&directory));
            if results.processes.iter().flat_map(|row| &row.captures).any(|it| it.directory == name) {
                continue;
            }
            let record: Value = read_json(&directory.join(RECORD)).unwrap_or_default();
            let Ok(who) = serde_json::from_value::<Identity>(record.clone()) else {
                let message = format!("{} has no record that can be read", shown(&directory));
                results.warnings.push(Problem::new(Cause::Output, message));
                continue;
            };
            let rows = &mut results.processes;
            rows.retain(Row::had_session);
            let index = rows.iter().position(|row| row.who.pid == who.pid).unwrap_or_else(|| {
                rows.push(Row { outcome: Outcome::Done, ..Row::new(who) });
                rows.len() - 1
            });
            if let Some(flaw) = read_json(&directory.join(FLAW)) {
                rows[index].fail(flaw);
            }
            let time = |name: &str| record[name].as_str().map(String::from);
            let (attached_at, detached_at) = (time("attached_at"), time("detached_at"));
            let capture =
                CaptureRow { directory: name, attached_at, detached_at, files: Vec::new(), contents: None };
            rows[index].captures.insert(0, capture);
        }
    }

    /// Sends a window with its captures, and removes those that have arrived.
    pub fn ship(&self, window: &mut Update, uplink: &Uplink) {
        let Update::Window { results, .. } = window else { return uplink.update(window) };
        let (mut directories, mut files) = (Vec::new(), Vec::new());
        for row in &mut results.processes {
            let mut failure = None;
            for capture in &mut row.captures {
                capture.files.clear();
                let Some(directory) = capture.directory.as_ref().map(PathBuf::from) else { continue };
                if is_unfinished(&directory) {
                    continue;
                }
                if let Some(flaw) = &row.error {
                    let _ = fs::write(directory.join(FLAW), serde_json::to_vec(flaw).unwrap_or_default());
                }
                match files_below(&directory) {
                    Ok(found) if found.is_empty() => {}
                    Ok(found) => {
                        capture.files.extend(
                            found.iter().map(|(path, bytes)| FileRow { path: unicode(path), bytes: *bytes }),
                        );
                        files.extend(found);
                        directories.push(directory);
                    }
                    Err(error) => failure = Some(format!("cannot read {}: {error}", shown(&directory))),
                }
            }
            if let Some(message) = failure {
                row.fail(Problem::new(Cause::Output, message));
            }
        }
        let arrived = uplink.ship(window, |cargo| {
            for (path, bytes) in files {
                let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
                let file = File::options().read(true).custom_flags(flags.bits()).open(path)?;
                if io::copy(&mut file.take(bytes), cargo)? < bytes {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(())
        });
        for (directory, _) in directories.iter().zip(arrived).filter(|(_, has_arrived)| *has_arrived) {
            // Without its record, the rest of a capture is never fetched as a whole one.
            let _ = fs::remove_file(directory.join(RECORD)).and_then(|()| fs::remove_dir_all(directory));
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        for directory in self.all.iter().filter(|directory| is_our_directory(directory)) {
            if fs::read_dir(directory)
                .into_iter()
                .flatten()
                .flatten()
                .all(|entry| entry.file_name() == COUNTER)
            {
                let _ = fs::remove_dir_all(directory.join(COUNTER));
                let _ = fs::remove_dir(directory);
            }
        }
    }
}

fn is_our_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.uid() == geteuid().as_raw())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(io::BufReader::new(File::open(path).ok()?.take(1 << 20))).ok()
}

/// The regular files of a capture, with their sizes.
fn files_below(capture: &Path) -> io::Result<Vec<(PathBuf, u64)>> {
    let (mut files, mut directories) = (Vec::new(), vec![capture.to_owned()]);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let stat = entry.metadata()?;
            if stat.is_dir() {
                directories.push(entry.path());
            } else if stat.is_file() && entry.file_name() != FLAW {
                files.push((entry.path(), stat.len()));
            }
        }
    }
    files.sort();
    Ok(files)
}
