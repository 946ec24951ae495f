//! Captures that were begun in format 1, whose jobs could write straight into the capture's directory.

use std::io;
use std::path::PathBuf;

use super::claim::Claim;
use super::transfer::adopt;
use crate::process::Credentials;

/// Makes what the job has written into a capture's directory the user's, and says whether that is still claimed.
pub fn take(claim: &Claim, user: &Credentials, odd: &mut Vec<PathBuf>) -> io::Result<bool> {
    adopt(claim, &claim.directory, user, odd)?;
    Ok(claim.exists())
}
