//! Starts this program again.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::args::AS_NODE;
use crate::console;

/// The words that do so. In a pod they begin with a loader that came with us.
pub fn words() -> io::Result<Vec<OsString>> {
    if !console::is_node() {
        return Ok(vec![std::env::current_exe()?.into()]);
    }
    let line = std::fs::read("/proc/self/cmdline")?;
    Ok(line
        .split(|byte| *byte == 0)
        .map(OsStr::from_bytes)
        .take_while(|word| *word != AS_NODE)
        .map(Into::into)
        .collect())
}
