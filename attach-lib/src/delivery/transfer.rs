//! Turns a job's untrusted files into the user's, in steps that can be taken up again after a kill.
//!
//! 1. [`gather`] puts them all into a hidden directory beside the claim. One rename makes that whole;
//!    until then the originals are untouched, and afterwards they no longer count.
//! 2. They are cleaned there, and [`publish`] gives them their final names.
//! 3. [`clear`] renames the working directory, so that part of a set is never taken for one, and empties it.
//! 4. The claim goes.

use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use super::claim::{Claim, is_reserved};
use super::copy::copy_tree;
use super::job_user::JobUser;
use super::tree::{
    DEEPEST, MOST_ENTRIES, create_file, ensure_directory, find_directory, open_directory, walk,
};
use super::trust::{is_its_own, may_fill};
use super::working::{Survey, is_needed_later, is_result, retired_name};
use crate::process::{Credentials, Entry};
use crate::text::for_terminal;

/// Whether a directory in a capture's may be entered: it is the capture's owner's, and the job, if it
/// could have put it there, could also fill it.
pub fn is_part_of(claim: &Claim, user: &Credentials, directory: &Entry) -> bool {
    let is_owners = [claim.directory.stat.st_uid, user.uid].contains(&directory.stat.st_uid);
    is_owners && (!may_fill(user, &claim.directory) || may_fill(user, directory))
}

/// The directory that an earlier [`gather`] has left, if there is one.
pub fn gathered(claim: &Claim, user: &Credentials) -> io::Result<Option<Entry>> {
    let is_marked = claim.directory.child(claim.whole_name()).is_ok_and(|mark| mark.is_file());
    let name = if is_marked { claim.part_name() } else { claim.whole_name() };
    Ok(find_directory(&claim.directory, name)?.filter(|whole| is_part_of(claim, user, whole)))
}

/// Gets all results from `sources` into one hidden directory of the capture's, or none.
pub fn gather(
    claim: &Claim,
    sources: &[(Entry, Survey)],
    user: &Credentials,
    odd: &mut Vec<PathBuf>,
) -> io::Result<Entry> {
    if let [(source, Survey { is_untidy: false, .. })] = sources
        && let Some(whole) = move_in(claim, source, user)?
    {
        adopt(claim, &whole, user, odd)?;
        return Ok(whole);
    }
    claim.discard_part();
    let mut copy = || {
        let part = claim.make_part()?;
        for (source, _) in sources {
            copy_tree(source, &part, user, claim.owner, odd)?;
        }
        // An object store, as under gcsfuse, renames no directory that has files.
        if claim.directory.rename(claim.part_name(), &claim.directory, claim.whole_name()).is_err() {
            create_file(&claim.directory, claim.whole_name(), claim.owner)?;
        }
        io::Result::Ok(part)
    };
    copy().inspect_err(|_| claim.discard_part())
}

/// Renames a working directory that lies beside the capture's into it. Another user's files are
/// always copied: the job could keep a way to write them.
fn move_in(claim: &Claim, source: &Entry, user: &Credentials) -> io::Result<Option<Entry>> {
    if user.uid != claim.owner.uid && user.uid != 0 {
        return Ok(None);
    }
    let Ok(parent) = claim.directory.parent() else { return Ok(None) };
    if parent.id_of(source.name()) != Ok(source.id())
        || parent.rename(source.name(), &claim.directory, claim.whole_name()).is_err()
    {
        return Ok(None);
    }
    let whole = open_directory(&claim.directory, claim.whole_name())?;
    if whole.id() == source.id() {
        Ok(Some(whole))
    } else {
        Err(io::Error::other("its directory was swapped"))
    }
}

/// Makes files that the job wrote below `top` harmless and the user's. Only the job's own are changed.
pub fn adopt(claim: &Claim, top: &Entry, user: &Credentials, odd: &mut Vec<PathBuf>) -> io::Result<()> {
    let its_own = |entry: &Entry| entry.stat.st_uid == user.uid;
    walk(top, its_own, |item| {
        let (entry, stat) = (item.entry, &item.entry.stat);
        if !its_own(entry) || is_reserved(item.path) {
            return Ok(());
        }
        if entry.is_directory() {
            if !item.remove() {
                claim.owner.take(entry);
            }
        } else if !entry.is_file() {
            odd.push(item.path.into());
            item.remove();
        } else {
            if stat.st_mode & 0o6000 != 0 {
                entry.set_mode(stat.st_mode & 0o777)?;
            }
            if stat.st_nlink == 1 && is_result(item.path) {
                claim.owner.take(entry);
            }
        }
        Ok(())
    })
}

/// Moves all that is in `from` into `to`, beside what a killed delivery has put there.
pub fn publish(claim: &Claim, from: &Entry, to: &Entry, user: &Credentials) -> io::Result<()> {
    for name in from.list(MOST_ENTRIES)? {
        if is_reserved(name.as_ref()) {
            continue;
        }
        let Err(errno) = from.rename(&name, to, &name) else { continue };
        let new = open_directory(from, &name).map_err(|_| errno)?;
        let old = ensure_directory(to, &name, claim.owner)?;
        let depth = old.path.iter().count().saturating_sub(claim.path().iter().count());
        if !is_part_of(claim, user, &new) || !is_part_of(claim, user, &old) || depth > DEEPEST {
            return Err(io::Error::other(format!("{} is in the way", for_terminal(&old.path))));
        }
        publish(claim, &new, &old, user)?;
        from.remove(&new)?;
    }
    Ok(())
}

/// Removes the originals from a working directory that the job calls `name`. Gives the path, as the
/// job spells it, of any that stay against our will.
pub fn clear(source: &Entry, name: &OsStr, job_user: &JobUser) -> Option<PathBuf> {
    let retired = retired_name(name);
    let parent = source.parent().ok();
    let is_retired =
        parent.as_ref().is_some_and(|parent| parent.rename(source.name(), parent, &retired).is_ok());

    let (is_alive, mut is_stuck, mut is_needed) = (job_user.alive().is_some(), false, false);
    let _ = walk(
        source,
        |entry| is_its_own(&job_user.credentials, source, entry),
        |item| {
            if is_alive && item.entry.is_file() && is_needed_later(item.path) {
                is_needed = true;
            } else if !item.remove() && !item.entry.is_directory() {
                is_stuck = true;
            }
            Ok(())
        },
    );
    if let (Some(parent), true) = (parent, is_retired) {
        if is_stuck {
            return Some(source.path.with_file_name(retired));
        }
        let _ = if is_needed {
            parent.rename(&retired, &parent, name)
        } else {
            parent.child(&retired).and_then(|empty| parent.remove(&empty))
        };
    }
    is_stuck.then(|| source.path.clone())
}
