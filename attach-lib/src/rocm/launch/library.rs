//! Keeps the library that a job preloads where it outlasts the job, and where no other user can change it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::problem::{Cause, Problem};
use crate::process::Environment;
use crate::rocm::names::LISTEN_LIBRARY;
use crate::text::for_terminal;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/listen.so"));

/// Gives its path in the first place that will do. The home directory comes first, since a cluster's nodes share it.
pub fn keep(variables: &Environment) -> Result<PathBuf, Problem> {
    let named = |name| variables.filled(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let homes = [named("XDG_DATA_HOME"), named("HOME").map(|home| home.join(".local/share"))];
    let shared = [Some("/var/tmp".into()), named("TMPDIR"), Some("/tmp".into()), Some("/dev/shm".into())];
    let places = homes.into_iter().flatten().map(|home| home.join("rocattach"));
    let places =
        places.chain(shared.into_iter().flatten().map(|top| top.join(format!("rocattach-{}", geteuid()))));
    // A job that runs may start workers at any time, so another release's copy is never replaced.
    let version = format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY));
    let mut problem = Problem::new(
        Cause::Library,
        "there is no place for the library that PyTorch and vLLM need to listen",
    );
    for place in places {
        match write(&place.join(&version), true) {
            Ok(path) => return Ok(path),
            Err(error) => problem = problem.detail(format!("{}: {error}.", for_terminal(place))),
        }
    }
    Err(problem.fix("name a directory that you can write, and run programs from, with --library-dir."))
}

/// Gives its path in a directory that the user has chosen.
pub fn write_into(directory: &Path) -> Result<PathBuf, Problem> {
    std::path::absolute(directory).and_then(|directory| write(&directory, false)).map_err(|error| {
        Problem::new(
            Cause::Library,
            format!("cannot keep the library in {}: {error}", for_terminal(directory)),
        )
    })
}

fn write(directory: &Path, must_be_private: bool) -> io::Result<PathBuf> {
    let existing = directory
        .ancestors()
        .find_map(|above| above.canonicalize().ok().zip(directory.strip_prefix(above).ok()));
    let (base, rest) = existing.ok_or(io::ErrorKind::NotFound)?;
    let directory = base.join(rest);
    if directory.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other("LD_PRELOAD cannot hold a space, a colon or a $"));
    }
    if statvfs(&base)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }
    let check =
        |path: &Path| if must_be_private { path.ancestors().try_for_each(check_private) } else { Ok(()) };
    check(&base)?;
    // A job may change its user, so all may read it.
    DirBuilder::new().recursive(true).mode(0o755).create(&directory)?;
    check(&directory)?;
    let path = directory.join(LISTEN_LIBRARY);
    if check(&path).is_err() || !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let new = directory.join(format!(".{:016x}", crate::sys::random()?));
        let written = File::create_new(&new).and_then(|mut file| {
            file.write_all(LIBRARY)?;
            file.set_permissions(Permissions::from_mode(0o555))?;
            file.sync_all()
        });
        written.and_then(|()| fs::rename(&new, &path)).inspect_err(|_| _ = fs::remove_file(&new))?;
    }
    Ok(path)
}

/// Refuses a file or a directory in which another user than root could replace what is ours.
fn check_private(path: &Path) -> io::Result<()> {
    let (stat, us) = (path.symlink_metadata()?, geteuid().as_raw());
    let is_sticky = stat.is_dir() && stat.mode() & 0o1000 != 0;
    // Many systems give each user a group of the same number.
    let others = if stat.gid() == us && stat.uid() == us { 0o002 } else { 0o022 };
    if stat.is_symlink() || ![us, 0].contains(&stat.uid()) || (stat.mode() & others != 0 && !is_sticky) {
        return Err(io::Error::other(format!("another user could change {}", for_terminal(path))));
    }
    Ok(())
}
