//! The disk space of an open capture: what is held for it, what it uses, and whether its detach would fit.

use std::io;

use super::flaws::Flaws;
use super::open::{OpenCapture, Staging};
use super::reserve;
use super::room::{FULL, LEAST, room};
use super::terms::Terms;
use super::watch::{Disk, Overrun, Usage, ended_early};
use super::working::{Survey, Working};
use crate::problem::{Cause, Problem};
use crate::process::{Entry, View};
use crate::rocm::BUFFER;
use crate::text::{for_terminal, size};

impl OpenCapture {
    /// A directory on each disk that a detach writes, with the bytes that it needs there beside `buffered` ones.
    fn needs(&self, buffered: u64) -> Vec<(&Entry, u64)> {
        let temporary = self.temporary.as_ref().map(|it| (&it.directory, self.job_user.buffers));
        match (temporary, self.staging.written()) {
            (Some((directory, bytes)), Some(written)) if written.stat.st_dev == directory.stat.st_dev => {
                vec![(directory, buffered.saturating_add(bytes))]
            }
            (_, written) => temporary
                .into_iter()
                .chain(written.map(|it| (it, buffered.saturating_add(LEAST / 2))))
                .collect(),
        }
    }

    /// Holds the space that its detach needs. A directory of the user's own gets no file of ours.
    pub(super) fn reserve(&self) -> Result<(), Problem> {
        let is_in_place =
            |it: &Entry| matches!(&self.staging, Staging::InPlace(Some(own)) if std::ptr::eq(own, it));
        for (directory, need) in self.needs(0).into_iter().filter(|(directory, _)| !is_in_place(directory)) {
            // The tool writes a buffer whenever it is full, so on a small disk that much stays free.
            let bytes = need.min(self.job_user.room(directory).saturating_sub(2 * BUFFER));
            reserve::take(directory, &self.job_user, bytes).map_err(|error| {
                let place = for_terminal(&directory.path);
                Problem::new(Cause::Output, format!("pid {} has no room for a capture", self.job_user.pid))
                    .detail(format!("{} cannot be held in {place}: {error}.", size(bytes)))
                    .fix("free some space there, or have the quota raised.")
            })?;
        }
        Ok(())
    }

    /// Gives that space back.
    pub fn free_reserves(&self) {
        let directories = self.temporary.iter().map(|it| &it.directory).chain(self.staging.written());
        directories.for_each(|directory| reserve::free(directory, &self.job_user));
    }

    /// Refuses a detach that would not fit, even with the reserves.
    pub fn check_room(&self, view: Option<&View>) -> Result<(), Problem> {
        // If they cannot be measured, the rest is still needed.
        let buffered = self.buffers(view).map_or(0, |sizes| total(&sizes));
        for (directory, need) in self.needs(buffered) {
            let left = room(directory).saturating_add(reserve::held(directory, &self.job_user));
            if left < need {
                let place = for_terminal(&directory.path);
                return Err(Problem::new(
                    Cause::Output,
                    format!("pid {} has no room to end its capture", self.job_user.pid),
                )
                .detail(format!(
                    "The tool may write {} to the disk of {place}, which has {} for it.",
                    size(need),
                    size(left)
                ))
                .detail("It aborts the job when a disk is full.")
                .fix(format!("free {} there.", size(need - left + LEAST))));
            }
        }
        Ok(())
    }

    /// Holds a capture that was found to a plan's limits.
    pub fn limit(&mut self, terms: &Terms) {
        (self.watch.max_size, self.job_user.limit) = (terms.max_size, terms.room_limit.clone());
    }

    /// Notes for a later `stop` why a watcher ends it.
    pub fn note_overrun(&mut self, overrun: &Overrun) {
        let reached_max_size = matches!(overrun, Overrun::MaxSize(_));
        self.note(Flaws { reached_max_size, lacked_room: !reached_max_size, ..Flaws::default() });
    }

    /// Why a watcher has ended it, if one has.
    pub fn noted_overrun(&self) -> Option<Overrun> {
        let ended = |why| ended_early(self.job_user.pid, why);
        if self.flaws.lacked_room {
            let problem = ended("it was about to pass a limit of its disk, its files or its memory");
            return Some(Overrun::Room(problem.fix("free some space, or run `stop` sooner.")));
        }
        self.flaws.reached_max_size.then(|| Overrun::MaxSize(ended("it has reached the size limit")))
    }

    /// The sizes of the tool's buffers.
    pub(super) fn buffers(&self, view: Option<&View>) -> io::Result<Vec<u64>> {
        let buffers = self.temporary.as_ref().map(|temporary| temporary.buffers(view)).transpose()?;
        Ok(buffers.into_iter().flatten().map(|(bytes, _)| bytes).collect())
    }

    /// Looks at what the job has written so far, and at the room for the rest.
    pub fn usage(&mut self, view: Option<&View>) -> io::Result<Usage> {
        let (mut sizes, job_user) = (self.buffers(view)?, &self.job_user);
        let buffered = total(&sizes);
        let disk = |directory: &Entry, room, buffered, copied| Disk {
            device: directory.stat.st_dev,
            place: for_terminal(&directory.path),
            room,
            buffered,
            copied,
            unheld: 0,
        };
        let mut disks = Vec::new();
        disks.extend(self.temporary.as_ref().map(|it| {
            Disk {
                unheld: job_user
                    .buffers
                    .saturating_sub(reserve::held(&it.directory, job_user))
                    .max(BUFFER.min(job_user.buffers)),
                ..disk(&it.directory, job_user.room(&it.directory), 0, 0)
            }
        }));
        disks.extend(self.staging.written().map(|it| disk(it, job_user.room(it), buffered, 0)));
        if let Staging::Working(claim, Working { held: Some(held), .. }) = &self.staging {
            let files: Vec<_> =
                Survey::of(held, &job_user.credentials)?.files.iter().map(|file| file.bytes).collect();
            if held.path.parent() != claim.path().parent() {
                let left = room(&claim.directory).min(job_user.limit.below(&claim.directory, false));
                disks.push(disk(&claim.directory, left, buffered, total(&files)));
            }
            sizes.extend(files);
        }
        let written = total(&sizes).saturating_sub(self.watch.earlier);
        Ok(Usage {
            pid: job_user.pid,
            written,
            growth: written.saturating_sub(std::mem::replace(&mut self.watch.written, written)),
            max_size: self.watch.max_size,
            file_limit: job_user.alive().and_then(|process| process.file_size_limit()),
            largest: sizes.into_iter().max().unwrap_or(0),
            disks,
        })
    }

    /// What it had written at the last look.
    pub fn written(&self) -> u64 {
        self.watch.written
    }

    /// A sentence about a disk that the tool writes, if one is full or nearly so.
    pub fn nearly_full_disk(&self) -> Option<String> {
        let directories =
            self.temporary.iter().map(|temporary| &temporary.directory).chain(self.staging.written());
        let (free, directory) =
            directories.map(|it| (self.job_user.room(it), it)).min_by_key(|(free, _)| *free)?;
        (free < LEAST)
            .then(|| format!("The disk of {} has {} free.", for_terminal(&directory.path), size(free)))
    }

    /// Notes what the detach will hide: it deletes the buffers, and makes the working directory again.
    pub fn before_detach(&mut self, view: Option<&View>) {
        self.record.ending_at = Some(std::time::SystemTime::now());
        // Until the tool has begun a buffer's file, all records are in memory.
        let has_written = !self.buffers(view).is_ok_and(|sizes| sizes.is_empty());
        let is_removed = |held: &Entry| held.again().is_ok_and(|now| now.stat.st_nlink == 0);
        self.note(Flaws {
            disk_was_full: has_written
                && self.temporary.as_ref().is_some_and(|it| room(&it.directory) < FULL),
            was_removed: self.staging.working().is_some_and(|it| it.held.as_ref().is_none_or(is_removed)),
            ..Flaws::default()
        });
    }
}

pub(super) fn total(sizes: &[u64]) -> u64 {
    sizes.iter().copied().fold(0, u64::saturating_add)
}
