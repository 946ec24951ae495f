//! Turns a job's untrusted files into the user's, in place or by moving them.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nix::unistd::geteuid;

use super::{Item, Pending, Staging, Walk, is_claim, is_result, is_temporary};
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, path_of};
use crate::rocm::Job;
use crate::text::shown;

/// As root we must not read for the job what it could only link to.
fn is_its_own(job: &Job, entry: &Entry) -> bool {
    entry.stat.st_uid == job.process().status().uids[3] || !geteuid().is_root()
}

impl Pending {
    /// Makes files that the job wrote in place harmless and the user's. Only the job's own are changed.
    pub(super) fn adopt(
        &self,
        job: &Job,
        files: &mut Vec<(PathBuf, u64)>,
        odd: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let [.., uid] = job.process().status().uids;
        let mut visit = |item: &Item<'_>| {
            let Entry { descriptor, stat, path } = item.entry;
            if stat.st_uid != uid && item.entry.is_file() && stat.st_mode & 0o6000 != 0 {
                odd.push(path.clone());
            } else if item.entry.is_file() && is_result(path) {
                files.push((path.clone(), stat.st_size as u64));
            }
            if stat.st_uid != uid || path.as_os_str() == self.claim.name.as_str() {
                return Ok(());
            }
            if item.entry.is_directory() || (item.entry.is_file() && stat.st_nlink == 1 && is_result(path)) {
                self.claim.owner.take(descriptor, stat.st_uid);
            }
            if item.entry.is_file() && stat.st_mode & 0o6000 != 0 {
                std::fs::set_permissions(
                    path_of(descriptor),
                    PermissionsExt::from_mode(stat.st_mode & 0o777),
                )?;
            } else if !item.entry.is_file() {
                odd.extend(Some(path.clone()).filter(|_| !item.entry.is_directory()));
                item.remove();
            }
            Ok(())
        };
        Walk { enter: &|_| true, visit: &mut visit }.below(&self.claim.directory)
    }

    /// Copies every staged file, or none.
    pub(super) fn move_out(
        &self,
        job: &Job,
        staging: &Staging,
        files: &mut Vec<(PathBuf, u64)>,
        odd: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let its_own = |entry: &Entry| is_its_own(job, entry);
        let mut copy = |item: &Item<'_>| {
            let Entry { stat, path, .. } = item.entry;
            if !its_own(item.entry) || !(item.entry.is_file() || item.entry.is_directory()) || is_claim(path)
            {
                odd.push(path.clone());
            } else if item.entry.is_file() && is_result(path) {
                item.copy_into(&self.claim.directory, self.claim.owner)
                    .map_err(|error| io::Error::other(format!("{}: {error}", shown(path))))?;
                files.push((path.clone(), stat.st_size as u64));
            }
            Ok(())
        };
        if let Err(error) = (Walk { enter: &its_own, visit: &mut copy }).below(&staging.directory) {
            let copies: std::collections::HashSet<_> = files.iter().map(|(path, _)| path).collect();
            let mut undo = |item: &Item<'_>| {
                if copies.contains(&item.entry.path) || item.entry.is_directory() {
                    item.remove();
                }
                Ok(())
            };
            let _ = Walk { enter: &|_| true, visit: &mut undo }.below(&self.claim.directory);
            return Err(error);
        }
        Ok(())
    }

    /// Removes the originals.
    pub(super) fn clear(&self, job: &Job, staging: &Staging, diagnostics: &mut Diagnostics) {
        // A tool that outlives the detach may still need its temporary files.
        let (alive, mut stuck) = (job.process().is_alive(), false);
        let mut clear = |item: &Item<'_>| {
            if !(alive && item.entry.is_file() && is_temporary(&item.entry.path)) {
                stuck |= !item.remove() && !item.entry.is_directory();
            }
            Ok(())
        };
        let _ = Walk { enter: &|entry| is_its_own(job, entry), visit: &mut clear }.below(&staging.directory);
        if stuck {
            let message =
                format!("the originals of the results of pid {} could not be removed", job.process().pid());
            diagnostics.warn(
                Problem::new(Cause::Output, message)
                    .detail(format!("They are in {} in its root.", shown(staging.retire()))),
            );
        }
        staging.remove();
    }
}
