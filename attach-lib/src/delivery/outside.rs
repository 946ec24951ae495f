//! Where a directory of a job's lies outside its mounts, so that it can be found once those are gone.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use super::tree::open_directory;
use crate::process::{Entry, Process, path_of};

const FUSE_OVERLAY: &str = "fuse.fuse-overlayfs";

/// Our own path of a directory that the job has: on a volume, or in its container's writable layer.
pub fn our_path(job: &Process, directory: &Entry) -> Option<PathBuf> {
    let leads_there = |path: &PathBuf| open_without_links(path).is_ok_and(|ours| ours.id() == directory.id());
    if leads_there(&directory.path) {
        return Some(directory.path.clone());
    }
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
    if mount.fs_type == FUSE_OVERLAY {
        return in_fuse_layer(inner.strip_prefix("/").ok()?, directory);
    }
    let through = |ours: &MountInfo| {
        Some(unescaped(&ours.mount_point).join(inner.strip_prefix(unescaped(&ours.root)).ok()?))
    };
    let ours = Process::ours().ok()?.mounts();
    ours.iter().filter(|ours| ours.majmin == mount.majmin).filter_map(through).find(leads_there)
}

/// The path of `directory`, whose name is random, in a layer of fuse-overlayfs. Only the command line of
/// its server names the layer.
fn in_fuse_layer(inner: &Path, directory: &Entry) -> Option<PathBuf> {
    for process in Process::all().ok()? {
        if process.status().name != "fuse-overlayfs" {
            continue;
        }
        let command = process.command().unwrap_or_default().to_string_lossy().into_owned();
        let upper = command.split([',', ' ']).find_map(|option| option.strip_prefix("upperdir="));
        let path =
            upper.and_then(|upper| Path::new(upper).canonicalize().ok()).map(|upper| upper.join(inner));
        if let Some(path) = path
            && open_without_links(&path).is_ok_and(|ours| ours.stat.st_uid == directory.stat.st_uid)
        {
            return Some(path);
        }
    }
    None
}

/// Whether it is one of the marks that fuse-overlayfs puts into each new directory of a layer.
pub fn is_layer_mark(entry: &Entry) -> bool {
    entry.name() == ".wh..opq" || entry.name() == ".wh..wh..opq"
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
