//! Whether this login has somewhere to put results.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::prelude::*;
use crate::problem::{Cause, Control, Problem, fix};
use crate::rocm::names;

pub(super) const CHECKS: &[Check] = &[
    Check::new("filesystem.output", "the output directory is writable", output),
    Check::new("filesystem.temporary", "the temporary directory is writable", temporary),
    Check::new("filesystem.space", "there is room for results", space).after(&["filesystem.output"]),
];

/// Below these many bytes even a short trace does not fit, and a long one may not.
const TOO_LITTLE: u64 = 10_000_000;
const LITTLE: u64 = 1_000_000_000;

/// `path` made absolute and cut before its first placeholder, and the nearest directory of it that exists.
fn with_base(path: &Path) -> (PathBuf, PathBuf) {
    let path: PathBuf = std::path::absolute(path).unwrap_or_else(|_| path.into()).components().collect();
    let base = path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&path).to_owned();
    let rest =
        path.components().skip(base.components().count()).take_while(|part| !names::has_placeholder(part));
    (base.components().chain(rest).collect(), base)
}

/// Creates a file that did not exist, and removes it again.
fn probe(directory: &Path) -> io::Result<()> {
    let path = directory.join(format!(".rocattach-probe-{:016x}", crate::sys::random()?));
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    std::fs::remove_file(path)
}

/// A fix that ends in naming the output directory.
fn naming_output(cx: &Context<'_>, start: &str) -> String {
    cx.worded(fix![start, " with ", Control::OutputDirectory, "."].or(fix![start, "."]))
}

pub(super) fn output(cx: &Context<'_>) -> CheckResult {
    let (directory, base) = with_base(cx.options.output_directory());
    probe(&base).map_err(|error| {
        Problem::new(Cause::Output, format!("cannot write results to {}", for_terminal(&directory)))
            .detail(format!("{}: {error}.", for_terminal(&base)))
            .fix(naming_output(cx, "name a directory that you can write"))
    })?;
    let state = if directory == base { "is writable" } else { "can be created" };
    Ok(pass(format!("{} {state}", for_terminal(&directory))))
}

fn temporary(cx: &Context<'_>) -> CheckResult {
    // With a job, ROCPROF_TMPDIR is a path of the job's, and target.output checks it.
    let variables = if cx.selected.is_some() { &["TMPDIR"][..] } else { &[names::TMPDIR, "TMPDIR"] };
    let named = variables.iter().find_map(|&name| Some((name, cx.us.variables.filled(name)?)));
    let (variable, path) = named.unwrap_or(("TMPDIR", "/tmp".as_ref()));
    let (directory, base) = with_base(Path::new(path));
    // The tool creates its own, and nobody creates TMPDIR.
    let tried = if variable == names::TMPDIR { &base } else { &directory };
    probe(tried).map_err(|error| {
        let message = format!("the temporary directory {} is not writable", for_terminal(&directory));
        let finding = if variable == names::TMPDIR { fail(message) } else { warn(message) };
        finding
            .detail(format!("{}: {error}.", for_terminal(tried)))
            .fix(format!("set {variable} to a directory that you can write."))
    })?;
    Ok(pass(format!("{} is writable", for_terminal(directory))))
}

fn space(cx: &Context<'_>) -> CheckResult {
    let (_, base) = with_base(cx.options.output_directory());
    let unknown = || warn(format!("the free space in {} cannot be told", for_terminal(&base)));
    let stat = nix::sys::statvfs::statvfs(&base).ok().filter(|stat| stat.blocks() > 0).ok_or_else(unknown)?;
    let fix = naming_output(cx, "free some space, or name another directory");
    Ok(space_finding(stat.blocks_available().saturating_mul(stat.fragment_size()), &base, &fix))
}

fn space_finding(free: u64, directory: &Path, fix: &str) -> Finding {
    let scarce = format!("only {} MB are free in {}", free / 1_000_000, for_terminal(directory));
    match free {
        ..TOO_LITTLE => fail(scarce).fix(fix),
        TOO_LITTLE..LITTLE => warn(scarce).fix(fix),
        _ => pass(format!("{} GB are free in {}", free / LITTLE, for_terminal(directory))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn little_space_warns_and_none_fails() {
        let statuses =
            [0, TOO_LITTLE, LITTLE - 1, LITTLE].map(|free| space_finding(free, Path::new("/"), "").status);
        assert_eq!(statuses, [Fail, Warn, Warn, CheckStatus::Pass]);
    }
}
