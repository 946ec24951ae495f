//! The GPU driver and the GPUs, as one process's file system shows them.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::process::{Access, Entry, PathError, View};

/// The device of the native driver.
pub const KFD: &str = "/dev/kfd";
/// The device through which WSL2 reaches Windows' driver.
pub const DXG: &str = "/dev/dxg";
/// One directory for each CPU and GPU that the native driver knows.
const TOPOLOGY: [&str; 2] =
    ["/sys/class/kfd/kfd/topology/nodes", "/sys/devices/virtual/kfd/kfd/topology/nodes"];
/// The variables that name another topology, as the SDK tries them. ROCr reads the last.
const OTHER_TOPOLOGY: [&str; 3] = ["ROCPROFILER_KFD_TOPOLOGY", "AMD_KFD_TOPOLOGY", "HSA_MODEL_TOPOLOGY"];
/// A node's properties come to one page at most.
const LONGEST_FILE: u64 = 16 << 10;
const MOST_NODES: usize = 1024;

fn under(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

/// The way to the GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// There is a `/dev/kfd`.
    Kfd,
    /// There is a `/dev/dxg` and no `/dev/kfd`, as on WSL2.
    Dxg,
    /// There is neither.
    Neither,
}

impl Driver {
    /// The driver whose device is in the `dev` of the directory `root`. No device is opened.
    pub fn below(view: &View, root: &Path) -> Self {
        match view.find(under(root, KFD)) {
            Ok(_) => Self::Kfd,
            Err(PathError::Missing) if view.find(under(root, DXG)).is_ok() => Self::Dxg,
            Err(_) => Self::Neither,
        }
    }
}

/// A GPU's architecture as the topology numbers it: 90402 is shown as `gfx942`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gfx(pub u32);

impl Gfx {
    /// The architecture of each GPU in the `sys` of the directory `root`. None where there is no topology.
    pub fn below(view: &View, root: &Path) -> Vec<Self> {
        let nodes = TOPOLOGY.iter().find_map(|path| view.find(under(root, path)).ok());
        nodes.map(|nodes| Self::of_nodes(view, &nodes)).unwrap_or_default()
    }

    /// The same for a process whose variables have these values, and may name another topology.
    pub fn seen_with<'a>(view: &View, root: &Path, value: &dyn Fn(&str) -> Option<&'a OsStr>) -> Vec<Self> {
        for named in OTHER_TOPOLOGY.into_iter().filter_map(value).filter(|path| !path.is_empty()) {
            // ROCr wants the directory above the nodes, and the SDK their own.
            if let Ok(nodes) = view.find(Path::new(named).join("nodes")).or_else(|_| view.find(named)) {
                return Self::of_nodes(view, &nodes);
            }
        }
        Self::below(view, root)
    }

    /// Each architecture once, in order.
    pub fn kinds(gpus: &[Self]) -> Vec<Self> {
        gpus.iter().copied().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The names of the architectures, for a message.
    pub fn listed(gpus: &[Self]) -> String {
        Self::kinds(gpus).iter().take(8).map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    fn of_nodes(view: &View, nodes: &Entry) -> Vec<Self> {
        let mut numbers: Vec<u32> =
            nodes.names().iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        let properties = |number| nodes.path.join(format!("{number}/properties"));
        numbers.iter().take(MOST_NODES).filter_map(|number| Self::read(view, &properties(number))).collect()
    }

    /// Reads one node. A CPU has version 0, and a GPU that the cgroup hides cannot be read.
    fn read(view: &View, properties: &Path) -> Option<Self> {
        let file = view.find(properties).ok().filter(|file| view.allows(Access::Read, file) == Some(true))?;
        let bytes = file.read_start(LONGEST_FILE).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let version =
            text.lines().find_map(|line| line.strip_prefix("gfx_target_version")?.trim().parse().ok());
        version.filter(|version| *version != 0).map(Self)
    }

    /// The major version, the minor version and the stepping.
    pub fn parts(self) -> (u32, u32, u32) {
        (self.0 / 10_000, self.0 / 100 % 100, self.0 % 100)
    }

    /// Whether `--att-no-intercept` works on it: the MI3xx series and gfx12.
    pub fn traces_without_intercept(self) -> bool {
        matches!(self.parts(), (9, 4 | 5, _) | (12, _, _))
    }
}

impl fmt::Display for Gfx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor, stepping) = self.parts();
        write!(f, "gfx{major}{minor:x}{stepping:x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Process;

    fn write(root: &Path, path: &str, text: &[u8]) {
        let path = under(root, path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    #[test]
    fn wsl_is_dxg_without_kfd() {
        let root = tempfile::tempdir().unwrap();
        let view = View::of(&Process::ours().unwrap()).unwrap();
        assert_eq!(Driver::below(&view, root.path()), Driver::Neither);
        write(root.path(), DXG, b"");
        assert_eq!(Driver::below(&view, root.path()), Driver::Dxg);
        write(root.path(), KFD, b"");
        assert_eq!(Driver::below(&view, root.path()), Driver::Kfd);
    }

    #[test]
    fn the_topology_gives_gpus_and_passes_over_cpus_and_nonsense() {
        let root = tempfile::tempdir().unwrap();
        let view = View::of(&Process::ours().unwrap()).unwrap();
        assert_eq!(Gfx::below(&view, root.path()), []);
        for (node, version) in
            [(0, "0"), (1, "90010"), (2, "90402"), (3, "-\u{1b}"), (4, "110000"), (10, "120001")]
        {
            let text = format!("simd_count 4\ngfx_target_version {version}\nvendor_id 4098\n");
            write(root.path(), &format!("{}/{node}/properties", TOPOLOGY[0]), text.as_bytes());
        }
        let seen: Vec<_> = Gfx::below(&view, root.path())
            .iter()
            .map(|gfx| format!("{gfx} {}", gfx.traces_without_intercept()))
            .collect();
        assert_eq!(seen, ["gfx90a false", "gfx942 true", "gfx1100 false", "gfx1201 true"]);
    }
}
