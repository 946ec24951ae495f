//! What a process's user may do with a file, judged as the kernel judges it.

use std::ffi::CString;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::unistd::{getegid, geteuid, getgrouplist};

use super::Process;
use super::namespace::IdMap;
use crate::sys::is_secure_execution;

const CAP_DAC_OVERRIDE: u32 = 1;
const CAP_DAC_READ_SEARCH: u32 = 2;

/// A use of a file, as its mode bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading a file.
    Read = 4,
    /// Passing through a directory.
    Search = 1,
    /// Creating files in a directory.
    Create = 3,
    /// Reading and writing a file or a device.
    ReadWrite = 6,
}

/// Who a process is to the file system, in our user namespace's numbers.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user that owns the files it creates.
    pub uid: u32,
    /// The group that owns the files it creates.
    pub gid: u32,
    groups: Vec<u32>,
    overrides: bool,
    reads_all: bool,
    /// The owners and groups that its capabilities reach, if it is in another user namespace.
    reach: Option<[IdMap; 2]>,
}

impl Credentials {
    /// The credentials of a process.
    pub fn of(process: &Process) -> Self {
        let status = process.status();
        let (overrides, reads_all) = (status.can(CAP_DAC_OVERRIDE), status.can(CAP_DAC_READ_SEARCH));
        let elsewhere = || process.link("ns/user").ok() != std::fs::read_link("/proc/self/ns/user").ok();
        let reach = ((overrides || reads_all) && elsewhere())
            .then(|| ["uid_map", "gid_map"].map(|map| IdMap::of(process, map)));
        Self {
            uid: status.uids[3],
            gid: status.gids[3],
            groups: status.groups.clone(),
            overrides,
            reads_all,
            reach,
        }
    }

    /// A user with one group and no capabilities.
    pub fn plain(uid: u32, gid: u32) -> Self {
        Self { uid, gid, groups: Vec::new(), overrides: false, reads_all: false, reach: None }
    }

    /// The user who ran sudo, if that is how we came to be root.
    pub fn of_sudo_user() -> Option<&'static Self> {
        static USER: LazyLock<Option<Credentials>> = LazyLock::new(|| {
            let variable =
                |name| std::env::var(name).ok().filter(|_| geteuid().is_root() && !is_secure_execution());
            let (uid, gid) =
                (variable("SUDO_UID")?.parse().ok()?, variable("SUDO_GID").and_then(|it| it.parse().ok()));
            Some(Credentials::plain(uid, gid.unwrap_or(getegid().as_raw())))
        });
        USER.as_ref()
    }

    /// Runs `call`, and if root is refused, again as the user who ran sudo. NFS takes root for nobody.
    pub fn or_as_sudo_user<T>(call: impl Fn() -> nix::Result<T>) -> nix::Result<T> {
        static GROUPS: LazyLock<Option<Vec<u32>>> = LazyLock::new(|| {
            let name = CString::new(std::env::var("SUDO_USER").ok()?).ok()?;
            let groups = getgrouplist(&name, Credentials::of_sudo_user()?.gid.into()).ok()?;
            Some(groups.into_iter().map(Into::into).collect())
        });
        match (call(), Self::of_sudo_user()) {
            (Err(Errno::EACCES), Some(user)) => {
                let user = Self { groups: GROUPS.clone().unwrap_or_default(), ..user.clone() };
                user.act(call).map_err(|errno| if errno == Errno::EPERM { Errno::EACCES } else { errno })
            }
            (result, _) => result,
        }
    }

    /// Runs `call` as this user, without any capability over files. It takes root.
    pub fn act<T>(&self, call: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        crate::sys::files::as_user(self.uid, self.gid, &self.groups, call)
    }

    /// Whether the mode bits, or a capability, allow `access` to a file of this owner and group.
    pub fn allow(&self, access: Access, owner: u32, group: u32, mode: u32) -> bool {
        let in_group = group == self.gid || self.groups.contains(&group);
        let shift = if owner == self.uid {
            6
        } else if in_group {
            3
        } else {
            0
        };
        let reached =
            self.reach.as_ref().is_none_or(|[uids, gids]| uids.inner(owner).and(gids.inner(group)).is_some());
        let capable = self.overrides || (self.reads_all && matches!(access, Access::Read | Access::Search));
        mode >> shift & access as u32 == access as u32 || (capable && reached)
    }
}
