//! The stored form of an open capture, for a `stop` that has no job to ask.
//!
//! Receipts lie in a directory that only our user can enter, so unlike a job's mark they are believed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg, OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};
use serde::{Deserialize, Serialize};

use super::claim::claim_name;
use super::job_user::{JobUser, fingerprint};
use super::output::resolved;
use super::outside::{open_without_links, our_path};
use super::record::CaptureRecord;
use super::room::RoomLimit;
use super::temporary::Temporary;
use super::tree::{MOST_ENTRIES, open_directory};
use super::working::Working;
use crate::call::Deadline;
use crate::discover::{Identity, Origin};
use crate::problem::{Cause, Problem};
use crate::process::{Credentials, Entry, Pid, Process};

const VERSION: u32 = 1;
/// How much of a file is read. Each line has a few thousand bytes.
const LONGEST: u64 = 16 << 20;

/// A directory of a job's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Its path, as the job spells it.
    pub theirs: OsString,
    /// Our path of the directory above it, if that has one.
    pub our_parent: Option<OsString>,
}

/// One open capture.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    version: u32,
    pub(super) token: u64,
    /// Whose it is.
    pub process: Identity,
    /// By what else a selection can mean that process.
    #[serde(flatten)]
    pub origin: Origin,
    #[serde(rename = "label")]
    pub(super) record: CaptureRecord,
    fingerprint: String,
    uid: u32,
    gid: u32,
    file_limit: Option<u64>,
    /// The capture's directory.
    pub(super) directory: OsString,
    pub(super) working: Place,
    pub(super) temporary: Option<Place>,
}

/// The directory of our user's receipts. Root's is where no other user can take its name.
fn receipts_directory(make: bool) -> nix::Result<Entry> {
    let uid = geteuid().as_raw();
    let open = |parent: &str, name: &str| {
        let parent = Entry::directory_at(Path::new(parent))?;
        let directory = match open_directory(&parent, name) {
            Err(Errno::ENOENT) if make => {
                let _ = parent.make_directory(name, 0o700);
                open_directory(&parent, name)?
            }
            found => found?,
        };
        if directory.stat.st_uid == uid && directory.stat.st_mode & 0o077 == 0 {
            Ok(directory)
        } else {
            Err(Errno::EEXIST)
        }
    };
    let in_tmp = || open("/tmp", &format!(".rocattach-{uid}"));
    if uid == 0 { open("/run", "rocattach").or_else(|_| in_tmp()) } else { in_tmp() }
}

/// A job chooses the token in its mark, and so must not reach another's receipt by that alone.
fn name(token: u64, fingerprint: &str) -> String {
    format!("{token:016x}{}", ending(fingerprint))
}

fn file_of(token: u64, fingerprint: &str) -> Option<Entry> {
    receipts_directory(false).ok()?.child(name(token, fingerprint)).ok()
}

fn ending(fingerprint: &str) -> String {
    format!("-{}.json", fingerprint.trim().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

impl Receipt {
    /// The receipt of a capture that has no directory yet.
    pub(super) fn new(
        token: u64,
        job_user: &JobUser,
        (record, origin): (&CaptureRecord, &Origin),
        working: &Working,
        temporary: Option<&Temporary>,
    ) -> Self {
        let place = |path: &Path, directory: Option<&Entry>| {
            let ours = job_user
                .process
                .as_ref()
                .zip(directory)
                .and_then(|(job, directory)| our_path(job, directory));
            Place { theirs: path.into(), our_parent: ours.and_then(|ours| Some(ours.parent()?.into())) }
        };
        Self {
            version: VERSION,
            token,
            process: record.process.clone(),
            origin: origin.clone(),
            record: record.clone(),
            fingerprint: job_user.fingerprint.clone(),
            uid: job_user.credentials.uid,
            gid: job_user.credentials.gid,
            file_limit: job_user.file_limit,
            directory: OsString::new(),
            working: place(&working.path, working.held.as_ref()),
            temporary: temporary.filter(|it| it.is_ours()).map(|it| place(&it.path, Some(&it.directory))),
        }
    }

    /// The job, which has exited.
    pub(super) fn job_user(&self) -> JobUser {
        JobUser {
            pid: self.process.pid,
            inner_pid: self.process.inner_pid,
            credentials: Credentials::plain(self.uid, self.gid),
            fingerprint: self.fingerprint.clone(),
            file_limit: self.file_limit,
            limit: RoomLimit::default(),
            buffers: 0,
            process: None,
            environ: 0,
        }
    }

    /// Our user's receipts for undelivered captures of jobs that have exited. Those that are spent are removed.
    pub fn of_exited_jobs() -> Result<Vec<Self>, Problem> {
        let mut all = Vec::new();
        for mut receipt in Self::all_of(None)? {
            let process = Process::open(Pid::from_raw(receipt.process.pid)).ok().filter(|it| it.is_alive());
            // A process that we cannot look into may be the job.
            if process.is_some_and(|it| fingerprint(&it).is_none_or(|its| its == receipt.fingerprint)) {
                continue;
            }
            if receipt.is_settled() {
                receipt.follow_rename();
            }
            if receipt.is_settled() {
                Self::remove(receipt.token, &receipt.fingerprint);
            } else {
                all.push(receipt);
            }
        }
        Ok(all)
    }

    /// Whether someone has delivered it, or its directory is gone and no files are left for it.
    fn is_settled(&self) -> bool {
        let Receipt { directory, token, working, .. } = self;
        let is_missing =
            |path: &Path| path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let directory = Path::new(directory);
        if !is_missing(directory) {
            return is_missing(&directory.join(claim_name(*token)));
        }
        let name = Path::new(&working.theirs).file_name().unwrap_or_default();
        let Some(parent) = &working.our_parent else { return true };
        match open_without_links(&Path::new(parent).join(name)).and_then(|working| working.list(1)) {
            Ok(names) => names.is_empty(),
            Err(errno) => errno == Errno::ENOENT,
        }
    }

    /// Adds it as a line to its capture's file. The last whole line counts, so a kill loses no earlier one.
    pub(super) fn store(&self) -> io::Result<()> {
        let (directory, name) = (receipts_directory(true)?, name(self.token, &self.fingerprint));
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_APPEND | OFlag::O_CLOEXEC;
        let file = openat(&directory.descriptor, name.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
        File::from(file).write_all(format!("\n{}", serde_json::to_string(self)?).as_bytes())
    }

    /// Finds the capture's directory again if the output directory has been renamed where it stood.
    pub(super) fn follow_rename(&mut self) {
        let old = PathBuf::from(&self.directory);
        let (Some(output), Some(name), false) = (old.parent(), old.file_name(), old.exists()) else { return };
        let Some(Ok(above)) = output.parent().map(Entry::directory_at) else { return };
        let claim = Path::new(name).join(claim_name(self.token));
        let has_claim =
            |other: &OsString| open_directory(&above, other).is_ok_and(|it| it.id_of(&claim).is_ok());
        let Some(new) = above.names().into_iter().find(has_claim).map(|other| above.path.join(other)) else {
            return;
        };
        if Path::new(&self.working.theirs).parent() == Some(output) {
            self.working.our_parent = Some(resolved(&new).into());
        }
        self.directory = new.join(name).into();
    }

    /// The receipt of the capture that has this token.
    pub(super) fn find(token: u64, fingerprint: &str) -> Option<Self> {
        Self::read(&file_of(token, fingerprint)?)
    }

    /// All of our user's, or those for the job that has this fingerprint.
    pub(super) fn all_of(fingerprint: Option<&str>) -> Result<Vec<Self>, Problem> {
        let unreadable = |errno: Errno| {
            Problem::new(
                Cause::System,
                format!("the receipts of earlier captures cannot be read: {}", errno.desc()),
            )
            .detail("What a job has left as it exited cannot be found without them.")
        };
        let directory = match receipts_directory(false) {
            // None could be stored in one that is not ours.
            Err(Errno::ENOENT | Errno::EEXIST | Errno::ENOTDIR) => return Ok(Vec::new()),
            directory => directory.map_err(unreadable)?,
        };
        let (names, ending) =
            (directory.list(MOST_ENTRIES).map_err(unreadable)?, fingerprint.map_or(".json".into(), ending));
        let meant = names.iter().filter(|name| name.as_encoded_bytes().ends_with(ending.as_bytes()));
        Ok(meant.filter_map(|name| Self::read(&directory.child(name).ok()?)).collect())
    }

    fn read(file: &Entry) -> Option<Self> {
        let text = file.read_start(LONGEST).ok()?;
        let last = text.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        last.filter(|receipt: &Self| receipt.version == VERSION)
    }

    /// Waits until no other attacher of our user's delivers a capture, and keeps them from it. A job
    /// that has exited has no lock to take.
    pub(super) fn lock(
        token: u64,
        job: &JobUser,
        deadline: Deadline<'_>,
    ) -> Result<Option<Flock<File>>, Problem> {
        let Some(Ok(mut file)) = file_of(token, &job.fingerprint).map(|it| it.open()) else {
            return Ok(None);
        };
        let start = Instant::now();
        loop {
            match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
                Err((held, Errno::EAGAIN)) => file = held,
                locked => return Ok(locked.ok()),
            }
            if deadline.is_over(start.elapsed()) {
                return Err(Problem::rival(job.pid));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Removes the receipt of a capture, if we have one.
    pub(super) fn remove(token: u64, fingerprint: &str) {
        if let Ok(directory) = receipts_directory(false) {
            let _ = unlinkat(
                &directory.descriptor,
                name(token, fingerprint).as_str(),
                UnlinkatFlags::NoRemoveDir,
            );
        }
    }
}
