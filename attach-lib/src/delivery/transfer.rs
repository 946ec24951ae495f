//! Turns a job's untrusted files into the user's, in place or by moving them.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::claim::{Claim, is_claim};
use super::staging::Staging;
use super::tree::{Item, Walk};
use super::trust::is_its_own;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Entry, path_of};
use crate::rocm::{Job, names};
use crate::text::shown;

fn is_temporary(path: &Path) -> bool {
    path.starts_with(names::TEMPORARY_FILES)
}

/// Whether a path in a capture is neither ours nor one of the tool's temporary files.
pub fn is_result(path: &Path) -> bool {
    !is_claim(path) && !is_temporary(path)
}

/// The regular files below a directory, other than claims, with their sizes.
pub fn files_below(top: &OwnedFd) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    let mut visit = |item: &Item<'_>| {
        if item.entry.is_file() && !is_claim(&item.entry.path) {
            files.push((item.entry.path.clone(), item.entry.stat.st_size as u64));
        }
        Ok(())
    };
    Walk { enter: &|_| true, visit: &mut visit }.below(top).map(|()| files)
}

/// Makes files that the job wrote in place harmless and the user's. Only the job's own are changed.
pub fn adopt(
    claim: &Claim,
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
        if stat.st_uid != uid || path.as_os_str() == claim.name.as_str() {
            return Ok(());
        }
        if item.entry.is_directory() || (item.entry.is_file() && stat.st_nlink == 1 && is_result(path)) {
            claim.owner.take(descriptor, stat.st_uid);
        }
        if item.entry.is_file() && stat.st_mode & 0o6000 != 0 {
            std::fs::set_permissions(path_of(descriptor), PermissionsExt::from_mode(stat.st_mode & 0o777))?;
        } else if !item.entry.is_file() {
            if !item.entry.is_directory() {
                odd.push(path.clone());
            }
            item.remove();
        }
        Ok(())
    };
    Walk { enter: &|_| true, visit: &mut visit }.below(&claim.directory)
}

/// Copies every staged file, or none.
pub fn move_out(
    claim: &Claim,
    job: &Job,
    staging: &Staging,
    files: &mut Vec<(PathBuf, u64)>,
    odd: &mut Vec<PathBuf>,
) -> io::Result<()> {
    let its_own = |entry: &Entry| is_its_own(job, entry);
    let mut copy = |item: &Item<'_>| {
        let Entry { stat, path, .. } = item.entry;
        if !its_own(item.entry) || !(item.entry.is_file() || item.entry.is_directory()) || is_claim(path) {
            odd.push(path.clone());
        } else if item.entry.is_file() && is_result(path) {
            item.copy_into(&claim.directory, claim.owner)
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
        let _ = Walk { enter: &|_| true, visit: &mut undo }.below(&claim.directory);
        return Err(error);
    }
    Ok(())
}

/// Removes the originals.
pub fn clear(job: &Job, staging: &Staging, diagnostics: &mut Diagnostics) {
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
