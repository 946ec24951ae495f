//! Where a directory of a job's lies outside its mounts, so that it can be found once those are gone.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use super::tree::open_directory;
use crate::process::{Entry, Process, path_of};

/// Our own path of a directory that the job has: on a volume, or in its container's writable layer.
pub fn our_path(job: &Process, directory: &Entry) -> Option<PathBuf> {
    let leads_there = |path: &PathBuf| open_without_links(path).is_ok_and(|ours| ours.id() == directory.id());
    let named = std::fs::read_link(path_of(&directory.descriptor)).ok()?;
    if leads_there(&named) {
        return Some(named);
    }
    let mounts = job.mounts();
    let above = mounts.iter().filter(|mount| directory.path.starts_with(unescaped(&mount.mount_point)));
    let mount = above.max_by_key(|mount| mount.mount_point.iter().count())?;
    let inner = unescaped(&mount.root).join(directory.path.strip_prefix(unescaped(&mount.mount_point)).ok()?);
    if let Some(Some(upper)) = mount.super_options.get("upperdir") {
        return Some(unescaped(upper).canonicalize().ok()?.join(inner.strip_prefix("/").ok()?));
    }
    let through = |ours: &MountInfo| {
        Some(unescaped(&ours.mount_point).join(inner.strip_prefix(unescaped(&ours.root)).ok()?))
    };
    let ours = Process::ours().ok()?.mounts();
    ours.iter().filter(|ours| ours.majmin == mount.majmin).filter_map(through).find(leads_there)
}

/// Opens a directory of ours of whose path the job may control a part.
pub fn open_without_links(path: &Path) -> nix::Result<Entry> {
    let mut directory = Entry::directory_at("/".as_ref())?;
    for name in path.iter().skip(1) {
        directory = open_directory(&directory, name)?;
    }
    Ok(directory)
}

/// A path from a mount table, which writes a space as `\040`.
fn unescaped(path: impl AsRef<Path>) -> PathBuf {
    let mut parts = path.as_ref().as_os_str().as_encoded_bytes().split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    std::ffi::OsString::from_vec(bytes).into()
}
