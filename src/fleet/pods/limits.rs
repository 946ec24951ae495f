//! The limits past which Kubernetes evicts a pod or kills its container, and the room that is left below them.
//!
//! No file system shows them: the kubelet measures now and then, and so do we.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

const MOST_ENTRIES: usize = 2_000_000;

/// What a volume's files count against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    /// An `emptyDir`: ephemeral storage.
    Disk,
    /// An `emptyDir` in memory, or `/dev/shm`.
    Memory,
    /// A persistent volume: nothing.
    Claim,
    /// Nothing either, but it is no place for files of ours.
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub path: PathBuf,
    pub medium: Medium,
    /// Its `sizeLimit`.
    pub limit: Option<u64>,
}

/// What a pod's spec says of one container.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub volumes: Vec<Volume>,
    /// Its limit on `ephemeral-storage`, or else the pod's.
    pub storage: Option<u64>,
    pub memory: Option<u64>,
    /// When it started, in seconds. What has changed in its root since then is not its image's.
    pub started: i64,
}

/// What is in use, in bytes.
pub trait Usage {
    fn of_volume(&self, volume: &Volume) -> u64;
    fn of_root(&self) -> u64;
    fn of_processes(&self) -> u64;
}

impl Limits {
    /// The volume that holds a path of the container's, unless its root does.
    pub fn volume_of(&self, path: &Path) -> Option<&Volume> {
        self.volumes.iter().filter(|it| path.starts_with(&it.path)).max_by_key(|it| it.path.as_os_str().len())
    }

    /// The container's directories that may do for files of ours, the best first.
    pub fn places(&self) -> Vec<&Path> {
        let of =
            |medium| self.volumes.iter().filter(move |it| it.medium == medium).map(|it| it.path.as_path());
        let mut places = Vec::from(["/tmp", "/var/tmp"].map(Path::new));
        places.retain(|path| self.volume_of(path).is_none_or(|it| it.medium != Medium::Other));
        places.extend(of(Medium::Disk).chain(of(Medium::Claim)).chain(of(Medium::Memory)));
        places
    }

    /// The bytes that may be added to a volume, or to a container's root.
    ///
    /// A tenth of each limit stays free. Of storage and memory we leave half of the rest too, since logs and
    /// other containers are out of sight, and the job goes on.
    pub fn room(&self, volume: Option<&Volume>, usage: &impl Usage) -> u64 {
        let left = |limit: u64, used: u64| (limit / 10 * 9).saturating_sub(used);
        let with_all = |medium, more: u64| {
            let volumes = self.volumes.iter().filter(|it| it.medium == medium);
            volumes.map(|it| usage.of_volume(it)).fold(more, u64::saturating_add)
        };
        let shared = match volume.map_or(Medium::Disk, |it| it.medium) {
            Medium::Disk => {
                self.storage.map(|limit| left(limit, with_all(Medium::Disk, usage.of_root())) / 2)
            }
            Medium::Memory => {
                self.memory.map(|limit| left(limit, with_all(Medium::Memory, usage.of_processes())) / 2)
            }
            Medium::Claim | Medium::Other => None,
        };
        let own = volume.and_then(|volume| Some(left(volume.limit?, usage.of_volume(volume))));
        shared.into_iter().chain(own).min().unwrap_or(u64::MAX)
    }
}

/// Nothing in use, for an estimate from outside the pod.
pub struct Unused;

impl Usage for Unused {
    fn of_volume(&self, _: &Volume) -> u64 {
        0
    }

    fn of_root(&self) -> u64 {
        0
    }

    fn of_processes(&self) -> u64 {
        0
    }
}

/// Measures from inside the pod.
pub struct PodUsage {
    limits: Limits,
    /// The root of the job's container.
    root: PathBuf,
    in_ephemeral_container: bool,
    /// What others have written to the roots. An image is large, so this is measured once.
    others: OnceLock<u64>,
    /// Our directories in the roots, which are measured each time.
    ours: Mutex<BTreeSet<PathBuf>>,
}

impl PodUsage {
    /// For the container that has this id, which is ours unless we are beside it.
    pub fn new(limits: Limits, id: &str, in_ephemeral_container: bool) -> Self {
        let is_its = |process: &PathBuf| {
            fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| groups.contains(id))
                && fs::read_dir(process.join("root")).is_ok()
        };
        let job = if in_ephemeral_container { processes().find(is_its) } else { None };
        let root = job.map_or("/".into(), |process| process.join("root"));
        Self { limits, root, in_ephemeral_container, others: OnceLock::new(), ours: Mutex::default() }
    }

    /// The bytes that may be added below a directory, which the job spells so if `is_the_jobs`.
    pub fn room(&self, path: &Path, is_the_jobs: bool) -> u64 {
        // All containers of a pod share /dev/shm.
        let is_the_jobs = is_the_jobs || !self.in_ephemeral_container || path.starts_with("/dev/shm");
        let volume = if is_the_jobs { self.limits.volume_of(path) } else { None };
        if volume.is_none()
            && let Some(top) = path.ancestors().filter(|path| is_ours(path)).last()
        {
            self.note(if is_the_jobs { self.reach(top) } else { top.into() });
        }
        self.limits.room(volume, self)
    }

    /// Our way to a path of the job's.
    pub fn reach(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn note(&self, ours: PathBuf) {
        let mut all = self.ours.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|path| path.exists());
        all.insert(ours);
    }
}

impl Usage for PodUsage {
    fn of_volume(&self, volume: &Volume) -> u64 {
        used(&self.reach(&volume.path), 0, |_| true)
    }

    fn of_root(&self) -> u64 {
        let enter = |path: &Path| {
            let inside = Path::new("/").join(path.strip_prefix(&self.root).unwrap_or(path));
            if is_ours(path) {
                self.note(path.into());
            }
            !is_ours(path) && self.limits.volume_of(&inside).is_none()
        };
        let others = *self.others.get_or_init(|| {
            let own = if self.in_ephemeral_container { used("/tmp".as_ref(), 0, enter) } else { 0 };
            own + used(&self.root, self.limits.started, enter)
        });
        let ours = self.ours.lock().unwrap_or_else(PoisonError::into_inner);
        ours.iter().map(|path| used(path, 0, |_| true)).fold(others, u64::saturating_add)
    }

    fn of_processes(&self) -> u64 {
        let anonymous = |process: PathBuf| {
            let status = String::from_utf8_lossy(&fs::read(process.join("status")).ok()?).into_owned();
            status.split_once("\nRssAnon:")?.1.split_whitespace().next()?.parse::<u64>().ok()
        };
        processes().filter_map(anonymous).sum::<u64>() << 10
    }
}

fn is_ours(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().trim_start_matches('.').starts_with("rocattach-"))
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path())
}

/// The bytes of what has changed below `top`, on its file system, `since` a time.
fn used(top: &Path, since: i64, enter: impl Fn(&Path) -> bool) -> u64 {
    let Ok(device) = top.metadata().map(|top| top.dev()) else { return 0 };
    let (mut bytes, mut directories, mut count) = (0u64, vec![top.to_owned()], 0);
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(MOST_ENTRIES - count) {
            count += 1;
            let Ok(stat) = entry.metadata() else { continue };
            if stat.ctime() >= since {
                bytes = bytes.saturating_add(stat.blocks().saturating_mul(512));
            }
            if stat.is_dir() && stat.dev() == device && enter(&entry.path()) {
                directories.push(entry.path());
            }
        }
    }
    bytes
}
