//! Files and directories that any user can reach, whatever the umask.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// The file in a capture's directory that describes it, and is not one of its results.
pub const CAPTURE_RECORD: &str = ".rocattach-capture.json";

/// Turns a failure into a panic that names the operation and its path.
pub(crate) trait OrPanic<T> {
    fn or_panic(self, operation: &str, path: impl AsRef<Path>) -> T;
}

impl<T, E: Display> OrPanic<T> for Result<T, E> {
    #[track_caller]
    fn or_panic(self, operation: &str, path: impl AsRef<Path>) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("cannot {operation} {}: {error}", path.as_ref().display()),
        }
    }
}

/// The temporary directory, spelled as `/proc/PID/maps` would.
pub(crate) fn temp_root() -> PathBuf {
    let root = std::env::temp_dir();
    root.canonicalize().or_panic("resolve", &root)
}

/// A fresh temporary directory that every user can read and write.
pub fn scratch_dir() -> TempDir {
    temp_dir_in(&temp_root(), 0o777)
}

pub(crate) fn temp_dir_in(parent: &Path, mode: u32) -> TempDir {
    let dir = TempDir::with_prefix_in("fixture-", parent).or_panic("create a directory in", parent);
    set_mode(dir.path(), mode);
    dir
}

/// Everything under `dir` that is not a directory or a capture's record, sorted. Links are not followed.
pub fn files_under(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => files.extend(files_under(entry.path())),
            _ if entry.file_name() == CAPTURE_RECORD => {}
            _ => files.push(entry.path()),
        }
    }
    files.sort();
    files
}

pub(crate) fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).or_panic("chmod", path);
}

pub(crate) fn make_dirs(dir: &Path) {
    if !dir.is_dir() {
        make_parent(dir);
        fs::create_dir_all(dir).or_panic("create", dir);
        set_mode(dir, 0o755);
    }
}

fn make_parent(path: &Path) {
    if let Some(parent) = path.parent() {
        make_dirs(parent);
    }
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>, mode: u32) {
    make_parent(path);
    fs::write(path, bytes).or_panic("write", path);
    set_mode(path, mode);
}

/// Copies a file that will not be given to `exec`.
pub(crate) fn copy(from: &Path, to: &Path) {
    make_parent(to);
    fs::copy(from, to).or_panic("copy", from);
    set_mode(to, 0o755);
}

/// Copies a file in another process. A descriptor that we opened for writing could leak into
/// another thread's fork, and `exec` of the file would then fail with ETXTBSY.
pub(crate) fn copy_executable(from: &Path, to: &Path) {
    make_parent(to);
    run(Command::new("cp").arg(from).arg(to));
    set_mode(to, 0o755);
}

/// Makes a cached program available as `to`, unless it is there already.
pub(crate) fn link_executable(from: &Path, to: &Path) {
    make_parent(to);
    if fs::hard_link(from, to).is_err() && !to.exists() {
        copy_executable(from, to);
    }
}

pub(crate) fn symlink(target: impl AsRef<Path>, link: &Path) {
    make_parent(link);
    std::os::unix::fs::symlink(target, link).or_panic("link", link);
}

/// Runs a command that must succeed, and gives its output.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    let output = output.or_panic("run", command.get_program());
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
