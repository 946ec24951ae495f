//! Keeps the job's environment and command line, which the tool writes into its files, from other users.

use std::fs::File;
use std::io;
use std::path::Path;

use super::claim::Claim;
use super::transfer::is_part_of;
use super::tree::walk;
use super::working::is_result;
use crate::problem::{Cause, Diagnostics, Problem};
use crate::process::{Credentials, Entry};
use crate::text::for_terminal;

/// Removes the secrets from an open file that has this path, in place, or says why it cannot.
pub type Cleaner = fn(&Path, File) -> Result<(), String>;

/// Whether a file of the tool's is of a format that holds the job's environment or its command line.
pub fn may_hold_secrets(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    ["db", "db-journal", "db-wal", "json", "pftrace", "proto"].iter().any(|known| extension == *known)
}

/// Cleans the files below `top`. One that stays as it is becomes its owner's alone; without a cleaner, all do.
pub fn protect(
    (claim, user): (&Claim, &Credentials),
    top: &Entry,
    cleaner: Option<Cleaner>,
    diagnostics: &mut Diagnostics,
) -> io::Result<()> {
    let owners = [claim.directory.stat.st_uid, user.uid];
    walk(
        top,
        |directory| is_part_of(claim, user, directory),
        |item| {
            let (file, stat) = (item.entry, &item.entry.stat);
            // A job that can write here could have linked any file in.
            if !file.is_file() || !is_result(item.path) || !owners.contains(&stat.st_uid) || stat.st_nlink > 1
            {
                return Ok(());
            }
            let why = match cleaner {
                Some(_) if !may_hold_secrets(item.path) => return Ok(()),
                Some(clean) => match clean_file(item.parent, file, clean) {
                    Ok(()) => return Ok(()),
                    Err(why) => Some(why),
                },
                None => None,
            };
            let is_private =
                file.set_mode(stat.st_mode & 0o700).is_ok() && file.again()?.stat.st_mode & 0o077 == 0;
            if why.is_some() || (!is_private && may_hold_secrets(item.path)) {
                let path = for_terminal(claim.path().join(item.path));
                let readers = if is_private {
                    "Only its owner can read it."
                } else {
                    "Its file system lets others read it."
                };
                let problem = Problem::new(
                    Cause::Output,
                    format!("{path} may hold the job's environment and arguments"),
                );
                diagnostics.warn(
                    problem
                        .details(why.map(|why| format!("It could not be cleaned: {why}.")))
                        .detail(readers),
                );
            }
            Ok(())
        },
    )
}

fn clean_file(directory: &Entry, file: &Entry, clean: Cleaner) -> Result<(), String> {
    let is_journal = |name: &[u8]| name.ends_with(b"-journal") || name.ends_with(b"-wal");
    let has = |ending: &str| {
        let journal = directory.child(std::ffi::OsString::from_iter([file.name(), ending.as_ref()]));
        journal.is_ok_and(|journal| journal.stat.st_size > 0)
    };
    if file.stat.st_size == 0 {
        return Ok(());
    }
    if is_journal(file.name().as_encoded_bytes()) || has("-journal") || has("-wal") {
        return Err("the database was left half written".into());
    }
    clean(&file.path, file.open_to_change().map_err(|error| error.to_string())?)
}
