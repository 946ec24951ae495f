//! One delivery: waits for the job's files, has them transferred, and says what has arrived.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::capture::{Capture, CapturedFile};
use super::claim::{Claim, claim_name, is_reserved};
use super::label::Label;
use super::receipt::Receipt;
use super::room::{FULL, LEAST, room, size};
use super::temporary::Temporary;
use super::transfer::{adopt, clear, gather, gathered, is_part_of, publish};
use super::tree::walk;
use super::verify::{Circumstances, flaw};
use super::working::{Survey, Working, is_result};
use super::writer::Writer;
use crate::call::Deadline;
use crate::problem::{Cause, Control, Diagnostics, Problem, fix};
use crate::process::{Entry, View, path_of};
use crate::text::{quoted, shown};

/// How long files that the job keeps open may go without growing before we stop waiting for them.
const QUIET: Duration = Duration::from_secs(3);
/// How many names of a list are shown.
const MOST_SHOWN: usize = 5;

/// How a capture has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A detach has reported success.
    Well,
    /// A call has failed, or the job has exited.
    Badly,
    /// A call has crashed. Whatever the tool had open then stays open for the job's life.
    Crashed,
}

/// Files that have been handed over.
pub struct Delivered {
    /// The files.
    pub capture: Capture,
    /// Why they are not all whole, if they are not.
    pub flaw: Option<Problem>,
}

/// All that one delivery works with.
pub(super) struct Landing<'a> {
    pub claim: &'a Claim,
    /// Nothing, if the job writes straight into the capture's directory.
    pub working: Option<&'a Working>,
    pub writer: &'a Writer,
    pub view: Option<&'a View>,
    pub temporary: Option<&'a Temporary>,
    pub label: &'a Label,
    pub ending: Ending,
}

/// What the transfer has come across.
#[derive(Default)]
struct Findings {
    /// Entries that are no regular files of the job's.
    odd: Vec<PathBuf>,
    /// The least room on a disk that the job wrote.
    room: Option<u64>,
    /// Whether the directory that was made for the job was removed under it.
    was_removed: bool,
}

impl Landing<'_> {
    /// Delivers the files. After an error they and the claim are still there.
    pub fn run(&self, deadline: Deadline<'_>, diagnostics: &mut Diagnostics) -> Result<Delivered, Problem> {
        let (pid, mut findings) = (self.writer.pid, Findings::default());
        let is_there =
            self.transfer(deadline, &mut findings, diagnostics).map_err(|error| self.undelivered(error))?;
        if !is_there {
            return Err(self.give_up());
        }
        let (files, cut) = self.inspect(&findings).map_err(|error| self.undelivered(error))?;
        if files.is_empty() && findings.was_removed {
            return Err(self.give_up());
        }
        if files.is_empty() {
            self.claim.release();
        } else {
            if let Err(error) = self.label.write(self.claim) {
                let message = format!("the record of a capture of pid {pid} could not be written: {error}");
                diagnostics.warn(Problem::new(Cause::Output, message));
            }
            self.claim.complete();
        }
        Receipt::remove(self.claim.token, &self.writer.fingerprint);

        if !findings.odd.is_empty() {
            let count = if findings.odd.len() == 1 {
                "an entry".into()
            } else {
                format!("{} entries", findings.odd.len())
            };
            diagnostics.warn(
                Problem::new(
                    Cause::Output,
                    format!("pid {pid} left {count} that cannot be delivered safely"),
                )
                .details(findings.odd.iter().take(MOST_SHOWN).map(shown))
                .detail("Only regular files that belong to the job are results."),
            );
        }
        let flaw = self.flaw(cut, &findings).or_else(|| self.loss(files.is_empty(), &findings));
        if files.is_empty() && flaw.is_none() {
            let mut problem = Problem::new(Cause::Output, format!("a capture of pid {pid} wrote nothing"));
            // Most releases of ROCm report success whatever has become of the detach.
            if self.ending == Ending::Well {
                problem = problem
                    .detail(
                        "The cause is not known: the tool may have had nothing to record, or its detach may",
                    )
                    .detail("have failed, which ROCm does not always report. The job's stderr may say.");
            }
            diagnostics.warn(problem);
        }
        Ok(Delivered {
            capture: Capture { directory: self.claim.path().into(), files, ..Capture::default() },
            flaw,
        })
    }

    /// Brings the files into the capture's directory, and says whether there was a place to get them from.
    fn transfer(
        &self,
        deadline: Deadline<'_>,
        findings: &mut Findings,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<bool> {
        let (claim, user) = (self.claim, &self.writer.user);
        let Some(working) = self.working else {
            self.settled(vec![claim.directory.again()?], deadline)?;
            findings.room = Some(room(&claim.directory, None));
            adopt(claim, &claim.directory, user, &mut findings.odd)?;
            return Ok(claim.stands());
        };
        let mut sources = working.sources(self.view, self.writer)?;
        let whole = if let Some(whole) = gathered(claim, user)? {
            adopt(claim, &whole, user, &mut findings.odd)?;
            whole
        } else if sources.directories.is_empty() {
            return Ok(false);
        } else if !claim.stands() {
            return Err(io::Error::other("that directory, or the claim in it, has been removed"));
        } else {
            findings.was_removed = sources.was_removed;
            let surveyed = self.settled(std::mem::take(&mut sources.directories), deadline)?;
            findings.room = surveyed.iter().map(|(source, _)| room(source, None)).min();
            let whole = gather(claim, &surveyed, user, &mut findings.odd)?;
            sources.directories.extend(surveyed.into_iter().map(|(source, _)| source));
            whole
        };
        publish(claim, &whole, &claim.directory, user)?;

        let name = working.path.file_name().unwrap_or_default();
        for source in sources.directories.iter().filter(|source| source.id() != whole.id()) {
            if let Some(path) = clear(source, name, self.writer) {
                let message =
                    format!("the originals of the results of pid {} could not be removed", self.writer.pid);
                diagnostics.warn(
                    Problem::new(Cause::Output, message)
                        .detail(format!("They are in {} in its root.", shown(path))),
                );
            }
        }
        if let Some(temporary) = self.temporary {
            let _ = temporary.spent.set(name.into());
        }
        Ok(true)
    }

    /// Waits while the job still writes, as a tool does that knows no synchronous output.
    fn settled(&self, directories: Vec<Entry>, deadline: Deadline<'_>) -> io::Result<Vec<(Entry, Survey)>> {
        let start = Instant::now();
        let (mut before, mut changed) = (Vec::new(), start);
        loop {
            let surveys = directories.iter().map(|top| Survey::of(top, &self.writer.user));
            let surveys = surveys.collect::<io::Result<Vec<_>>>()?;
            if surveys != before {
                (before, changed) = (surveys, Instant::now());
            }
            let (writing, is_quiet) =
                (self.file_being_written(&directories, &before)?, changed.elapsed() > QUIET);
            if writing.is_none() && (is_quiet || !self.has_buffers(&before)) {
                return Ok(directories.into_iter().zip(before).collect());
            }
            if is_quiet || deadline.is_over(start.elapsed()) {
                return Err(io::Error::other(match writing {
                    Some(path) => format!("the job still has {} open for writing", shown(path)),
                    None => "the job is still writing them".into(),
                }));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn file_being_written(&self, directories: &[Entry], surveys: &[Survey]) -> io::Result<Option<PathBuf>> {
        let Some(process) = &self.writer.process else { return Ok(None) };
        if self.ending == Ending::Crashed || surveys.iter().all(|survey| survey.files.is_empty()) {
            return Ok(None);
        }
        let open = process.files_being_written().unwrap_or_default();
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
    fn has_buffers(&self, surveys: &[Survey]) -> bool {
        let beside_the_results =
            surveys.iter().flat_map(|survey| &survey.files).any(|(path, _)| !is_result(path));
        let apart =
            |temporary: &Temporary| temporary.buffers(self.view).iter().any(|(_, is_passing)| *is_passing);
        self.ending == Ending::Well
            && (beside_the_results || self.temporary.is_some_and(apart))
            && self.writer.alive().is_some()
    }

    /// Lists the files in the capture's directory, and a sentence for each that is not whole.
    fn inspect(&self, findings: &Findings) -> io::Result<(Vec<CapturedFile>, Vec<String>)> {
        let (mut files, mut cut) = (Vec::new(), Vec::new());
        let enter = |directory: &Entry| {
            !is_reserved(directory.name().as_ref()) && is_part_of(self.claim, &self.writer.user, directory)
        };
        let owners = [self.claim.directory.stat.st_uid, self.writer.user.uid];
        walk(&self.claim.directory, enter, |item| {
            let bytes = item.entry.stat.st_size as u64;
            if !item.entry.is_file() || !is_result(item.path) || !owners.contains(&item.entry.stat.st_uid) {
                return Ok(());
            }
            // The buffers, which the tool has deleted since, were no larger than a few times the file.
            let circumstances = Circumstances {
                file_limit: self.writer.file_limit,
                was_tight: findings
                    .room
                    .is_some_and(|room| room < bytes.saturating_mul(4).saturating_add(LEAST)),
                was_interrupted: self.ending != Ending::Well,
            };
            if let Some(flaw) = flaw(item.entry, circumstances)? {
                cut.push(format!("{} {flaw}.", shown(item.path)));
            }
            files.push(CapturedFile { path: self.claim.path().join(item.path), bytes });
            Ok(())
        })?;
        Ok((files, cut))
    }

    /// The problem of a capture of which something is missing, or may be.
    fn flaw(&self, cut: Vec<String>, findings: &Findings) -> Option<Problem> {
        let was_full =
            self.temporary.is_some_and(Temporary::was_full) || findings.room.is_some_and(|room| room < FULL);
        if cut.is_empty() && !was_full {
            return None;
        }
        let verb = if cut.is_empty() { "may be" } else { "are" };
        let more = cut.len().saturating_sub(MOST_SHOWN);
        let mut problem =
            Problem::new(Cause::Output, format!("the results of pid {} {verb} incomplete", self.writer.pid))
                .details(cut.into_iter().take(MOST_SHOWN));
        if more > 0 {
            problem = problem.detail(format!("{more} more files are not whole."));
        }
        let less = || fix!["capture less, as with ", Control::MaxSize, "."].or("capture for a shorter time.");
        if was_full {
            problem = problem.detail("A disk that the job wrote was full, and the tool ignores that.");
            problem = problem.fix(fix!["free some space, or "].then(less()));
        } else if let Some(limit) = self.writer.file_limit {
            problem = problem.detail(format!("The job's `ulimit -f` is {}.", size(limit)));
            let raise = format!("raise it with `prlimit --pid {} --fsize=unlimited`, or ", self.writer.pid);
            problem = problem.fix(fix![raise].then(less()));
        } else if let Some(room) = findings.room {
            problem = problem.detail(format!("The disk that the job wrote has {} free.", size(room)));
        }
        Some(problem.detail("The files are kept as they are."))
    }

    /// The problem of a capture that may lack whole files.
    fn loss(&self, is_empty: bool, findings: &Findings) -> Option<Problem> {
        if findings.was_removed {
            return Some(
                self.removal()
                    .detail("The job made it again. Anything that it had put there before is lost."),
            );
        }
        if !is_empty || self.ending != Ending::Well {
            return None;
        }
        let temporary = self.temporary?;
        temporary.buffers(self.view).iter().find(|(bytes, is_passing)| *is_passing && *bytes > 0)?;
        let message = format!("the tool in pid {} did not write what it had collected", self.writer.pid);
        Some(
            Problem::new(Cause::Output, message)
                .detail(format!("Its buffers are still in {}.", shown(&temporary.path)))
                .detail("ROCm reported no failure. The job's stderr may say more."),
        )
    }

    /// The directory that the job writes, as it spells it.
    fn written_path(&self) -> &Path {
        self.working.map_or(self.claim.path(), |working| &working.path)
    }

    fn removal(&self) -> Problem {
        let pid = self.writer.pid;
        Problem::new(
            Cause::Output,
            format!("the directory for the results of pid {pid} was removed during the capture"),
        )
    }

    /// Ends a capture whose files cannot be found.
    fn give_up(&self) -> Problem {
        let problem = self.removal().detail(format!("The job knew it as {}.", shown(self.written_path())));
        if self.claim.stands() && self.claim.is_being_filled() {
            return problem.detail(format!("What is in {} may be only a part.", shown(self.claim.path())));
        }
        self.claim.release();
        Receipt::remove(self.claim.token, &self.writer.fingerprint);
        problem
    }

    fn undelivered(&self, error: io::Error) -> Problem {
        let (pid, directory, written) = (self.writer.pid, self.claim.path(), self.written_path());
        let problem = Problem::new(
            Cause::Output,
            format!("the results of pid {pid} could not be delivered to {}", shown(directory)),
        )
        .detail(format!("Reason: {error}."))
        .caused_by(error);
        let again = fix!["`", Control::Stop, format!(" {pid}` tries again")];
        if self.working.is_none() || self.claim.is_being_filled() {
            let claim = quoted(directory.join(claim_name(self.claim.token)));
            return problem.fix(again.then(format!(". To take them as they are, `rm {claim}`.")));
        }
        let elsewhere = fix![", with ", Control::OutputDirectory, " into another directory."];
        if self.writer.alive().is_none() {
            let problem = problem.detail(format!(
                "The originals stay in {} of the job's, if that has outlived it.",
                shown(written)
            ));
            return problem.fix(again.then(elsewhere));
        }
        let ours = Path::new("/proc")
            .join(pid.to_string())
            .join("root")
            .join(written.strip_prefix("/").unwrap_or(written));
        let is_enclosed = self.working.and_then(|it| it.held.as_ref()).is_some_and(Entry::is_in_namespace);
        let enter = match (is_enclosed, nix::unistd::geteuid().is_root()) {
            (false, _) => String::new(),
            (true, true) => format!("nsenter -U -t {pid} "),
            (true, false) => format!("nsenter -U --preserve-credentials -t {pid} "),
        };
        let aside = format!(
            " To give them up and capture again, `{enter}mv {} {}`.",
            quoted(&ours),
            quoted(ours.with_extension("kept"))
        );
        problem
            .detail(format!("The originals stay in {} in the job's root.", shown(written)))
            .fix(again.then(elsewhere).then(aside))
    }
}
