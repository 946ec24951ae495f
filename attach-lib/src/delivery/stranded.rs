//! A capture whose job has exited, found again from our receipt.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::landing::{Delivered, Ending};
use super::leftover::{Leftover, is_gathered};
use super::output::Route;
use super::outside::open_without_links;
use super::receipt::{Place, Receipt};
use super::temporary::Temporary;
use super::tree::open_directory;
use super::trust;
use super::window::Window;
use super::working::Working;
use super::writer::{Writer, fingerprint};
use crate::call::Deadline;
use crate::discover::Identity;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Credentials, Entry, Pid, Process, View};
use crate::text::{quoted, shown};

/// An undelivered capture of a process that is no more.
pub struct Stranded(Receipt);

impl Stranded {
    /// All that our user has begun on this machine. Receipts that have served their purpose are removed.
    pub fn all() -> Vec<Self> {
        let mut all = Vec::new();
        for receipt in Receipt::all() {
            let process = Process::open(Pid::from_raw(receipt.process.pid)).ok().filter(|it| it.is_alive());
            // A process that we cannot look into may be the job.
            if process.is_some_and(|it| fingerprint(&it).is_none_or(|its| its == receipt.fingerprint)) {
                continue;
            }
            let mut stranded = Self(receipt);
            if stranded.is_settled() {
                stranded.0.follow_rename();
            }
            if stranded.is_settled() {
                Receipt::remove(stranded.0.token, &stranded.0.fingerprint);
            } else {
                all.push(stranded);
            }
        }
        all
    }

    /// Whether someone has delivered it, or its directory is gone and no files are left for it.
    fn is_settled(&self) -> bool {
        let Receipt { directory, token, working, .. } = &self.0;
        let is_missing =
            |path: &Path| path.symlink_metadata().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        let directory = Path::new(directory);
        if !is_missing(directory) {
            return is_missing(&directory.join(super::claim::claim_name(*token)));
        }
        let name = Path::new(&working.theirs).file_name().unwrap_or_default();
        let Some(parent) = &working.our_parent else { return true };
        match open_without_links(&Path::new(parent).join(name)).and_then(|working| working.list(1)) {
            Ok(names) => names.is_empty(),
            Err(errno) => errno == nix::errno::Errno::ENOENT,
        }
    }

    /// Who the process was.
    pub fn process(&self) -> &Identity {
        &self.0.process
    }

    /// The pid of the launcher through which it was selected.
    pub fn via(&self) -> Option<i32> {
        self.0.via
    }

    /// Delivers what the job wrote, from wherever that can still be reached.
    pub fn deliver(
        self,
        route: &Route,
        window: &Arc<Window>,
        deadline: Deadline<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Result<Delivered, Problem> {
        let mut receipt = self.0;
        receipt.follow_rename();
        let writer = Writer {
            pid: receipt.process.pid,
            inner_pid: receipt.process.inner_pid,
            user: Credentials::plain(receipt.uid, receipt.gid),
            fingerprint: receipt.fingerprint.clone(),
            file_limit: receipt.file_limit,
            process: None,
        };
        let (successor, path) = (successor(&receipt.process), Path::new(&receipt.working.theirs));
        let claim = trust::claim(receipt.directory.as_ref(), receipt.token, &writer, None);
        let is_gathered = is_gathered(claim.as_ref(), &writer);
        let mut found = Ok(None);
        for parent in parents(&receipt.working, successor.as_ref()) {
            if !matches!(found, Ok(Some(_))) {
                found = Working::find_in(&parent, path, &writer.user, is_gathered);
            }
        }
        if !is_gathered && !matches!(found, Ok(Some(_))) {
            return Err(out_of_reach(&receipt));
        }
        let temporary = receipt.temporary.as_ref().and_then(|place| {
            let path = Path::new(&place.theirs);
            let open = |parent: &Entry| open_directory(parent, path.file_name()?).ok();
            let directory = parents(place, successor.as_ref()).iter().find_map(open)?;
            Some(Arc::new(Temporary::new(path, directory, &writer)))
        });
        let place = receipt.process.container.clone().unwrap_or_else(|| receipt.process.host.clone());
        let leftover = Leftover {
            token: receipt.token,
            writer,
            directory: receipt.directory.clone().into(),
            claim,
            working: Some((path.into(), found)),
            temporary,
            label: receipt.label.clone(),
            receipt: Some(receipt),
        };
        leftover.take_over(route, window, &place, diagnostics)?.deliver(
            None,
            Ending::Badly,
            deadline,
            diagnostics,
        )
    }
}

/// The view of a process that now runs in the job's container, which has been restarted or outlives it.
fn successor(job: &Identity) -> Option<View> {
    job.container_id.as_ref()?;
    let all = Process::all_pids().ok()?.into_iter().filter_map(|pid| Process::open(pid).ok());
    all.filter(|it| it.container().is_ok_and(|id| id == job.container_id)).find_map(|it| View::of(&it).ok())
}

/// The ways to the directory above one of the job's. A layer that is mounted is best changed through its mount.
fn parents(place: &Place, successor: Option<&View>) -> Vec<Entry> {
    let inside = successor.and_then(|view| view.find(Path::new(&place.theirs).parent()?).ok());
    let outside = place.our_parent.as_ref().and_then(|path| open_without_links(path.as_ref()).ok());
    [inside, outside].into_iter().flatten().collect()
}

fn out_of_reach(receipt: &Receipt) -> Problem {
    let (process, path) = (&receipt.process, &receipt.working.theirs);
    let problem =
        Problem::new(Cause::Output, format!("the results of pid {} cannot be reached", process.pid));
    let forget = format!("`rm -r {}` gives them up.", quoted(&receipt.directory));
    match &process.container {
        Some(container) => problem
            .detail(format!("It wrote them to {} in container {container}.", shown(path)))
            .detail("They are lost if that was in memory, or if the container has been removed.")
            .fix(format!("if the container is only stopped, start it and run this again. {forget}")),
        None => problem.detail(format!("It wrote them to {}, as it saw that.", shown(path))).fix(forget),
    }
}
