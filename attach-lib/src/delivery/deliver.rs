//! One delivery: waits for the job's files, has them transferred, checks them, and records how the capture ended.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use super::claim::{Claim, is_reserved};
use super::directory::{Capture, CapturedFile};
use super::findings::{self, Findings};
use super::flaws::Flaws;
use super::open::{OpenCapture, Staging};
use super::places::make_private;
use super::receipt::Receipt;
use super::room::{FULL, LEAST, room};
use super::secrets::{Cleaner, may_hold_secrets, protect};
use super::temporary::is_ours;
use super::terms::Terms;
use super::transfer::{adopt, clear, gather, gathered, is_part_of, publish};
use super::tree::{remove_if_empty, walk};
use super::verify::{Circumstances, flaw};
use super::working::{Survey, Working, is_result};
use crate::call::Deadline;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, ProcessError, View, path_of};
use crate::text::for_terminal;

/// How long files that the job keeps open may go without growing before we stop waiting for them.
const QUIET: Duration = Duration::from_secs(3);

/// What one delivery is given.
#[derive(Clone, Copy)]
struct Delivery<'a> {
    view: Option<&'a View>,
    /// What has kept the session from ending well.
    failure: Option<&'a Problem>,
    deadline: Deadline<'a>,
    cleaner: Option<Cleaner>,
    /// Whether the files stay hidden in the capture's directory, for a later `stop`.
    only_gathers: bool,
}

impl OpenCapture {
    /// Hands the files to the user. `failure` is what has kept the session from ending well, if anything has.
    ///
    /// It gives the capture, and what else is wrong with it. After an error nothing is lost, and it can be tried again.
    pub fn deliver(
        &mut self,
        view: Option<&View>,
        failure: Option<&Problem>,
        (deadline, terms): (Deadline<'_>, &Terms),
        diagnostics: &mut Diagnostics,
    ) -> Result<(Capture, Option<Problem>), Problem> {
        let detached = SystemTime::now();
        if failure.is_none() {
            self.record.detached_at.get_or_insert(detached);
        }
        if let Staging::Straight(claim) | Staging::Working(claim, _) = &mut self.staging
            && let Some(old) = claim.follow_rename()
        {
            diagnostics.note(format!("{} has been renamed, and the results follow it", for_terminal(old)));
        }
        let _lock = match self.job_user.alive() {
            Some(process) => {
                self.job_user.file_limit = process.file_size_limit();
                None
            }
            None => Receipt::lock(self.token, &self.job_user, deadline)?,
        };
        self.free_reserves();
        self.record.keeps_environment |= terms.keeps_environment;
        self.record.is_flat |= terms.is_flat;
        let cleaner = terms.cleaner.filter(|_| !self.record.keeps_environment);
        let (delivery, mut findings) =
            (Delivery { view, failure, deadline, cleaner, only_gathers: false }, Findings::default());
        let files = self.fetch(delivery, &mut findings, diagnostics);
        self.note(Flaws { was_cut: !findings.cut.is_empty(), ..findings.flaws });
        let files = files.map_err(|error| findings::undelivered(self, error))?;
        let Some(files) = files.filter(|files| !files.is_empty() || !self.flaws.was_removed) else {
            return Err(self.give_up());
        };

        let mut problem = findings.judge(self, failure.is_none(), files.is_empty(), diagnostics);
        self.record.end(!files.is_empty(), failure.or(problem.as_ref()).cloned());
        if let Some(claim) = self.staging.claim() {
            match if files.is_empty() { Ok(()) } else { self.record.write(claim) } {
                Ok(()) => self.close(files.is_empty()),
                Err(error) => problem = problem.or(Some(findings::unrecorded(self, &error))),
            }
        }
        let (directory, record) =
            (self.directory().map(Into::into).unwrap_or_default(), self.record.clone().into());
        Ok((Capture { directory, files, detached: Some(detached), record, ..Capture::default() }, problem))
    }

    /// Gets the files out of the job's reach, and leaves the rest to a later `stop`, which also meets any error again.
    pub fn set_aside(&mut self, view: Option<&View>, deadline: Deadline<'_>) {
        self.record.detached_at = Some(SystemTime::now());
        let (mut findings, diagnostics) = (Findings::default(), &mut Diagnostics::default());
        self.store_receipt(diagnostics);
        if let Staging::Working(claim, working) = &self.staging {
            let delivery = Delivery { view, failure: None, deadline, cleaner: None, only_gathers: true };
            let _ = self.transfer(claim, working, delivery, &mut findings, diagnostics);
        }
        self.note(findings.flaws);
    }

    /// Removes all that was made for a capture that will not begin.
    pub(super) fn abandon(&self) {
        self.free_reserves();
        self.staging.working().iter().flat_map(|it| &it.held).for_each(|unused| _ = remove_if_empty(unused));
        self.close(true);
    }

    /// Ends a capture whose attach has failed.
    pub fn discard(&mut self, view: Option<&View>, failure: &Problem, deadline: Deadline<'_>) {
        // What the tool may have written stays under its claim then, for the next capture to deliver.
        let _ = self.deliver(view, Some(failure), (deadline, &Terms::default()), &mut Diagnostics::default());
        // The next attach makes it again.
        if let Some(temporary) = self.temporary.as_ref().filter(|temporary| temporary.is_ours()) {
            remove_if_empty(&temporary.directory);
        }
    }

    fn close(&self, is_empty: bool) {
        match self.staging.claim() {
            Some(claim) if is_empty => claim.release(),
            Some(claim) => claim.complete(),
            None => {}
        }
        Receipt::remove(self.token, &self.job_user.fingerprint);
    }

    /// Ends a capture whose files cannot be found.
    fn give_up(&self) -> Problem {
        let problem = findings::removal(self);
        match self.staging.claim().filter(|claim| claim.exists() && claim.is_being_filled()) {
            Some(claim) => {
                problem.detail(format!("What is in {} may be only a part.", for_terminal(claim.path())))
            }
            None => {
                self.close(true);
                problem
            }
        }
    }

    /// Brings the files into the capture's directory and lists them, unless there is no place to get them from.
    fn fetch(
        &self,
        delivery: Delivery<'_>,
        findings: &mut Findings,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<Option<Vec<CapturedFile>>> {
        let (claim, is_there) = match &self.staging {
            Staging::InPlace(_) | Staging::Unclaimed(..) => return Ok(Some(Vec::new())),
            Staging::Straight(claim) => {
                self.settled(vec![claim.directory.again()?], delivery, findings)?;
                let user = &self.job_user.credentials;
                adopt(claim, &claim.directory, user, &mut findings.odd)?;
                protect((claim, user), &claim.directory, delivery.cleaner, diagnostics)?;
                (claim, claim.exists())
            }
            Staging::Working(claim, working) => {
                (claim, self.transfer(claim, working, delivery, findings, diagnostics)?)
            }
        };
        is_there.then(|| self.inspect(claim, delivery, findings)).transpose()
    }

    fn transfer(
        &self,
        claim: &Claim,
        working: &Working,
        delivery: Delivery<'_>,
        findings: &mut Findings,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<bool> {
        let user = &self.job_user.credentials;
        // It may be about to be renamed.
        let parent = working.held.as_ref().and_then(|held| held.parent().ok());
        let mut sources = working.sources(delivery.view, &self.job_user)?;
        let whole = if let Some(whole) = gathered(claim, user)? {
            adopt(claim, &whole, user, &mut findings.odd)?;
            whole
        } else if sources.directories.is_empty() {
            return Ok(false);
        } else if !claim.exists() {
            return Err(io::Error::other("that directory, or the claim in it, has been removed"));
        } else {
            findings.flaws.was_removed = sources.was_removed;
            let surveyed = self.settled(std::mem::take(&mut sources.directories), delivery, findings)?;
            // As the job exits, the tool writes its last capture again, without the rows. What was surveyed before
            // the exit began, and is still the same once we have it, is the real one.
            let may_be_rewritten = self.job_user.has_begun_to_exit();
            let whole = gather(claim, &surveyed, user, &mut findings.odd)?;
            let is_unchanged = |(source, before): &(Entry, Survey)| {
                Survey::of(source, user).is_ok_and(|now| now.files == before.files)
            };
            findings.flaws.met_the_exit = delivery.failure.is_none()
                && (may_be_rewritten
                    || (self.job_user.has_begun_to_exit() && !surveyed.iter().all(is_unchanged)));
            findings.flaws.and(self.flaws).remember(&self.job_user, self.token);
            sources.directories.extend(surveyed.into_iter().map(|(source, _)| source));
            whole
        };
        let mut has_secrets = false;
        walk(
            &whole,
            |_| true,
            |item| {
                has_secrets |= may_hold_secrets(item.path);
                Ok(())
            },
        )?;
        if !delivery.only_gathers {
            protect((claim, user), &whole, delivery.cleaner, diagnostics)?;
            publish(claim, &whole, &claim.directory, user)?;
        }

        let name = working.path.file_name().unwrap_or_default();
        for source in sources.directories.iter().filter(|source| source.id() != whole.id()) {
            if let Some(path) = clear(source, name, &self.job_user) {
                let message =
                    format!("the originals of the results of pid {} could not be removed", self.job_user.pid);
                diagnostics.warn(
                    Problem::new(Cause::Output, message)
                        .detail(format!("They are in {} in its root.", for_terminal(path))),
                );
            }
        }
        // As the job exits, the tool writes these files again, and would make their directory for anybody to read.
        let is_private = |parent: &Entry| is_ours(&parent.path) && parent.stat.st_mode & 0o077 == 0;
        if let Some(parent) =
            parent.filter(|it| has_secrets && !is_private(it) && self.job_user.alive().is_some())
        {
            // It may still be there.
            let _ = make_private(&parent, name, user);
        }
        if let Some(temporary) = &self.temporary {
            temporary.last_delivered.get_or_init(|| name.into());
        }
        Ok(true)
    }

    /// Waits while the job still writes, as a tool does that knows no synchronous output.
    fn settled(
        &self,
        directories: Vec<Entry>,
        delivery: Delivery<'_>,
        findings: &mut Findings,
    ) -> io::Result<Vec<(Entry, Survey)>> {
        let start = Instant::now();
        let (mut before, mut changed) = (Vec::new(), start);
        // Whatever the tool had open when it crashed stays open for the job's life.
        let has_crashed = delivery.failure.is_some_and(|failure| failure.cause == Cause::Crashed);
        loop {
            let surveys = directories.iter().map(|top| Survey::of(top, &self.job_user.credentials));
            let surveys = surveys.collect::<io::Result<Vec<_>>>()?;
            if surveys != before {
                (before, changed) = (surveys, Instant::now());
            }
            let has_files = before.iter().any(|survey| !survey.files.is_empty());
            let writing =
                if has_files && !has_crashed { self.file_being_written(&directories)? } else { None };
            let is_quiet = changed.elapsed() > QUIET;
            let is_at_work = delivery.failure.is_none() && self.job_user.alive().is_some();
            findings.has_buffers = is_at_work && self.has_buffers(&before, delivery.view)?;
            if writing.is_none() && (is_quiet || !findings.has_buffers) {
                findings.room = directories.iter().map(room).min();
                findings.flaws.disk_was_full = findings.room.is_some_and(|room| room < FULL);
                return Ok(directories.into_iter().zip(before).collect());
            }
            if is_quiet || delivery.deadline.is_over(start.elapsed()) {
                return Err(io::Error::other(match writing {
                    Some(path) => format!("the job still has {} open for writing", for_terminal(path)),
                    None => "the job is still writing them".into(),
                }));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn file_being_written(&self, directories: &[Entry]) -> io::Result<Option<PathBuf>> {
        let Some(process) = &self.job_user.process else { return Ok(None) };
        let open = match process.files_being_written() {
            // The right to trace a process does not open its descriptors. The files are checked in any case.
            Err(ProcessError::Gone | ProcessError::Denied) => return Ok(None),
            open => open.map_err(io::Error::other)?,
        };
        for directory in directories {
            // The job's descriptors are spelled without links, as is this.
            let top = std::fs::read_link(path_of(&directory.descriptor))?;
            if let Some(path) =
                open.iter().filter_map(|path| path.strip_prefix(&top).ok()).find(|path| is_result(path))
            {
                return Ok(Some(path.into()));
            }
        }
        Ok(None)
    }

    /// Whether the tool has buffers that it may yet turn into files.
    fn has_buffers(&self, surveys: &[Survey], view: Option<&View>) -> io::Result<bool> {
        let apart = self.temporary.as_ref().map(|temporary| temporary.buffers(view)).transpose()?;
        Ok(apart.into_iter().flatten().any(|(_, is_passing)| is_passing)
            || surveys.iter().flat_map(|survey| &survey.files).any(|file| !is_result(&file.path)))
    }

    /// Lists the files in the capture's directory, and finds those that are not whole.
    fn inspect(
        &self,
        claim: &Claim,
        delivery: Delivery<'_>,
        findings: &mut Findings,
    ) -> io::Result<Vec<CapturedFile>> {
        let mut files = Vec::new();
        let enter = |directory: &Entry| {
            !is_reserved(directory.name().as_ref())
                && is_part_of(claim, &self.job_user.credentials, directory)
        };
        let owners = [claim.directory.stat.st_uid, self.job_user.credentials.uid];
        walk(&claim.directory, enter, |item| {
            let bytes = item.entry.stat.st_size as u64;
            if !item.entry.is_file() || !is_result(item.path) || !owners.contains(&item.entry.stat.st_uid) {
                return Ok(());
            }
            // The buffers, which the tool has deleted since, were no larger than a few times the file.
            let circumstances = Circumstances {
                file_limit: self.job_user.file_limit,
                was_tight: findings
                    .room
                    .is_some_and(|room| room < bytes.saturating_mul(4).saturating_add(LEAST)),
                was_interrupted: delivery.failure.is_some(),
            };
            findings.cut.extend(flaw(item.entry, circumstances)?.map(|flaw| (item.path.into(), flaw)));
            files.push(CapturedFile { path: claim.path().join(item.path), bytes });
            Ok(())
        })?;
        Ok(files)
    }
}
