//! A process's cgroups and mounts, and whether a freezer holds it.

use std::path::{Path, PathBuf};

use procfs::process::MountInfo;
use procfs::{FromBufRead, ProcessCGroup, ProcessCGroups};

use super::{Process, ProcessError};

/// Where a frozen thread sleeps: cgroup v1, then v2.
const FROZEN_IN: [&[u8]; 2] = [b"__refrigerator", b"do_freezer_trap"];

impl Process {
    /// Its cgroups, one per hierarchy.
    pub fn cgroups(&self) -> Result<Vec<ProcessCGroup>, ProcessError> {
        self.cgroups_where(|_| true)
    }

    /// Those that are not their hierarchy's root.
    fn inner_cgroups(&self) -> Result<Vec<ProcessCGroup>, ProcessError> {
        self.cgroups_where(|line| line.splitn(3, ':').nth(2) != Some("/\n"))
    }

    fn cgroups_where(&self, is_wanted: fn(&&str) -> bool) -> Result<Vec<ProcessCGroup>, ProcessError> {
        let text = match self.read_live("cgroup") {
            // A kernel without cgroups has no such file.
            Err(ProcessError::Gone) if self.is_alive() => Vec::new(),
            text => text?,
        };
        let lines: String = String::from_utf8_lossy(&text).split_inclusive('\n').filter(is_wanted).collect();
        let all = ProcessCGroups::from_buf_read(lines.as_bytes());
        all.map(|all| all.0).map_err(|_| ProcessError::Malformed("cgroup file"))
    }

    /// The directories of its cgroup and of those above it in which `controller` may set limits, each with
    /// whether it is of the second version.
    pub fn limiting_groups(&self, controller: &str) -> Result<Vec<(PathBuf, bool)>, ProcessError> {
        let mut directories = Vec::new();
        for group in self.cgroups()? {
            let is_unified = group.hierarchy == 0;
            if is_unified || group.controllers.iter().any(|name| name == controller) {
                let mount = Path::new("/sys/fs/cgroup").join(if is_unified { "" } else { controller });
                let inner = Path::new(group.pathname.trim_start_matches('/'));
                directories.extend(inner.ancestors().map(|inner| (mount.join(inner), is_unified)));
            }
        }
        Ok(directories)
    }

    /// The id of the container that it runs in, whatever the runtime.
    pub fn container(&self) -> Result<Option<String>, ProcessError> {
        if let Some(known) = self.container.get() {
            return Ok(known.clone());
        }
        let found = self.find_container()?;
        Ok(self.container.get_or_init(|| found).clone())
    }

    fn find_container(&self) -> Result<Option<String>, ProcessError> {
        if let Some(id) = self.inner_cgroups()?.iter().find_map(container_id) {
            return Ok(Some(id.into()));
        }
        // Rootless Podman may make no cgroup.
        if !self.status.nested {
            return Ok(None);
        }
        Ok(self.find_ancestor(Self::monitored)?.map(|container| container.id))
    }

    /// Whether the path of one of its cgroups holds `word`, such as `libpod` or `kubepods`.
    pub fn is_in_cgroup(&self, word: &str) -> bool {
        self.cgroups().is_ok_and(|groups| groups.iter().any(|group| group.pathname.contains(word)))
    }

    /// The mounts in its view. A line that cannot be parsed is left out.
    pub fn mounts(&self) -> Vec<MountInfo> {
        parse_mounts(&self.read_live("mountinfo").unwrap_or_default(), "")
    }

    /// The file that says that its cgroup is frozen, or being frozen, if one does.
    pub fn freezer(&self) -> Option<PathBuf> {
        // Root cgroups cannot be frozen.
        let mut groups = self.inner_cgroups().ok()?;
        groups.retain(|group| group.hierarchy == 0 || group.controllers.iter().any(|name| name == "freezer"));
        if groups.is_empty() {
            return None;
        }
        let mounts = parse_mounts(&std::fs::read("/proc/self/mountinfo").unwrap_or_default(), " - cgroup");
        let found =
            groups.iter().find_map(|group| mounts.iter().find_map(|mount| frozen_under(mount, group)));
        // From another container the cgroup cannot be seen, but where the thread sleeps can.
        let asleep = || self.read_live("wchan").is_ok_and(|place| FROZEN_IN.contains(&place.as_slice()));
        found.or_else(|| asleep().then(|| format!("/proc/{}/wchan", self.pid).into()))
    }
}

/// The id of the innermost container in a cgroup's path. Every runtime puts its 64 digits there.
fn container_id(group: &ProcessCGroup) -> Option<&str> {
    // Podman and CRI-O name the group of a container's monitor after the container.
    let parts = group.pathname.rsplit('/').filter(|part| !part.contains("conmon"));
    let mut words = parts.flat_map(|part| part.split(|c: char| !c.is_ascii_hexdigit()));
    words.find(|word| word.len() == 64)
}

fn parse_mounts(text: &[u8], containing: &str) -> Vec<MountInfo> {
    String::from_utf8_lossy(text)
        .lines()
        .filter(|line| line.contains(containing))
        .flat_map(MountInfo::from_line)
        .collect()
}

fn frozen_under(mount: &MountInfo, group: &ProcessCGroup) -> Option<PathBuf> {
    let inner =
        Path::new(&group.pathname).strip_prefix(&mount.root).ok().filter(|inner| !inner.starts_with(".."))?;
    let says = |file: &PathBuf, start: &[u8]| std::fs::read(file).is_ok_and(|state| state.starts_with(start));
    match (group.hierarchy, mount.fs_type.as_str()) {
        (0, "cgroup2") => inner
            .ancestors()
            .map(|group| mount.mount_point.join(group).join("cgroup.freeze"))
            .find(|file| says(file, b"1")),
        // FROZEN or FREEZING, also when it is an ancestor that was frozen.
        (1.., "cgroup") => {
            Some(mount.mount_point.join(inner).join("freezer.state")).filter(|file| says(file, b"FR"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_runtimes_container_id_is_found() {
        let id = "0123456789abcdef".repeat(4);
        let found = |path: &str| {
            let group =
                ProcessCGroup { hierarchy: 0, controllers: Vec::new(), pathname: path.replace("ID", &id) };
            container_id(&group).map(str::to_owned)
        };
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/kubepods/burstable/pod5d1a33c7-9f3e-4a55-8c0b-0d6a3f1b2c4d/ID",
            "/kubepods.slice/kubepods-pod5d1a33c7_9f3e.slice/cri-containerd-ID.scope",
            "/kubepods.slice/crio-ID.scope",
            &format!("/docker/{}/kubepods/ID", "f".repeat(64)),
        ] {
            assert_eq!(found(path).as_ref(), Some(&id), "{path}");
        }
        assert_eq!(found("/machine.slice/libpod-conmon-ID.scope"), None);
        assert_eq!(found("/user.slice/user-1000.slice/session-2.scope"), None);
    }
}
