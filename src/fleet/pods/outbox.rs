//! Where a pod's captures wait until the lead has them.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use attach_lib::internal::text::for_terminal;
use attach_lib::internal::{AMPLE, CaptureDir, CaptureRecord, RoomLimit, is_own_name};
use attach_lib::{Cause, Problem};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, eaccess, geteuid};

use super::limits::PodUsage;
use crate::fleet::wire::Placement;

/// The output directory of a node in a pod. Dropping it removes it if nothing waits there.
pub struct Outbox {
    pub directory: PathBuf,
    /// Holds every capture to the pod's limits.
    pub limit: RoomLimit,
    /// The arguments that point at this pod from outside.
    selector: String,
    /// Wherever an earlier node has had its own, which may have been in the job's container.
    all: Vec<PathBuf>,
}

fn usage_of(placement: &Placement) -> PodUsage {
    PodUsage::new(placement.limits.clone(), &placement.container_id, placement.in_ephemeral_container)
}

/// What holds a capture to the limits of the pod that we run in.
pub fn room_limit(placement: &Placement) -> RoomLimit {
    let usage = usage_of(placement);
    RoomLimit::new(move |path, is_the_jobs| usage.room(path, is_the_jobs))
}

impl Outbox {
    /// Makes it where there is room.
    pub fn open(placement: &Placement) -> Result<Self, Problem> {
        let usage = usage_of(placement);
        let mut places = placement.limits.places();
        if placement.in_ephemeral_container {
            places = ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new).into();
        }
        places.retain(|place| place.is_dir() && eaccess(*place, AccessFlags::W_OK).is_ok());
        let room = |place: &&&Path| {
            let free = statvfs(**place)
                .map_or(0, |disk| disk.blocks_available().saturating_mul(disk.fragment_size()));
            free.min(usage.room(place, false)).min(AMPLE)
        };
        let Some(place) = places.iter().rev().max_by_key(room) else {
            let problem = Problem::new(Cause::Output, "there is nowhere in the pod to keep results");
            return Err(problem.fix("mount an emptyDir at /tmp."));
        };
        let directory = place.join(&placement.outbox);
        if DirBuilder::new().mode(0o700).create(&directory).is_err() && !is_our_directory(&directory) {
            let problem =
                Problem::new(Cause::Output, format!("cannot make {} for results", for_terminal(&directory)));
            return Err(problem.fix("remove what has that name, or free some space there."));
        }
        let mut all: Vec<_> = places.iter().map(|place| place.join(&placement.outbox)).collect();
        all.extend(placement.limits.places().iter().map(|place| usage.reach(place).join(&placement.outbox)));
        let mut seen = HashSet::new();
        all.retain(|path| path.metadata().is_ok_and(|stat| seen.insert((stat.dev(), stat.ino()))));
        let limit = room_limit(placement);
        Ok(Self { directory, limit, selector: placement.selector.clone(), all })
    }

    /// The warning that results wait here, if any do.
    pub fn reminder(&self) -> Option<Problem> {
        let problem = Problem::new(Cause::Output, "the results of an earlier capture wait in the pod");
        self.waiting()
            .first()
            .map(|_| problem.fix(format!("`rocattach stop {} -d DIR` fetches them.", self.selector)))
    }

    /// The delivered captures that nobody has fetched, the oldest first, and what cannot be read.
    pub fn waiting(&self) -> Vec<Result<(PathBuf, CaptureRecord), Problem>> {
        let unreadable = |path: &Path, error: io::Error| {
            Problem::new(Cause::Output, format!("cannot read {}: {error}", for_terminal(path)))
        };
        let delivered = |path: &Path| {
            let capture = CaptureDir::open(path)?;
            if capture.is_claimed()? { Ok(None) } else { capture.record() }
        };
        let mut waiting = Vec::new();
        for outbox in self.all.iter().filter(|directory| is_our_directory(directory)) {
            let paths = fs::read_dir(outbox)
                .and_then(|entries| entries.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
            for path in
                paths.map_err(|error| waiting.push(Err(unreadable(outbox, error)))).into_iter().flatten()
            {
                if is_our_directory(&path) && !path.file_name().is_some_and(is_own_name) {
                    let record = delivered(&path).map_err(|error| unreadable(&path, error)).transpose();
                    waiting.extend(record.map(|record| Ok((path, record?))));
                }
            }
        }
        waiting.sort_by_key(|capture| capture.as_ref().ok().map(|(_, record)| record.attached_at));
        waiting
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        for directory in self.all.iter().filter(|directory| is_our_directory(directory)) {
            // One that stays is used again.
            let _ = CaptureDir::remove_unused_output(directory);
        }
    }
}

fn is_our_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|stat| stat.is_dir() && stat.uid() == geteuid().as_raw())
}
