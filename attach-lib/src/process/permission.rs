//! Works out which of the kernel's rules keeps us from tracing a process.

use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::fstatat;

use super::{Process, ProcessError, Status};

/// The capability that lifts the rules about users, dumpability and Yama's scopes 1 and 2.
pub const CAP_SYS_PTRACE: u32 = 19;
/// The capability that reads seccomp filters, among much else.
pub const CAP_SYS_ADMIN: u32 = 21;

/// The rule that denies us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// We are in a user namespace that the process is outside of.
    UserNamespace,
    /// The process runs as this other user.
    OtherUser(u32),
    /// The process runs with this other group.
    OtherGroup(u32),
    /// The process has capabilities that we lack.
    Capabilities,
    /// The process is not dumpable.
    NotDumpable,
    /// Yama, at this scope.
    Yama(u8),
    /// A seccomp filter on us, or a security module.
    Policy,
}

/// What the kernel's decision rests on.
struct Facts<'a> {
    ours: &'a Status,
    theirs: &'a Status,
    /// Whether we are in a user namespace other than the first, and the process in another.
    outside_our_namespace: bool,
    /// Whether the weaker check, for reading its maps, passes. Yama plays no part in that one.
    may_look: bool,
    /// Whether its `/proc` files belong to another user than it runs as.
    files_reassigned: bool,
    yama: u8,
}

/// Yama's `ptrace_scope`, if Yama is active.
fn yama_scope() -> Option<u8> {
    std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?.trim().parse().ok()
}

impl Process {
    /// The rule that denies us, once the kernel has.
    pub fn obstacle(&self) -> Result<Obstacle, ProcessError> {
        let us = Self::ours()?;
        let may_look = match self.open_live("maps", OFlag::O_RDONLY) {
            Ok(_) => true,
            Err(ProcessError::Denied) => false,
            Err(error) => return Err(error),
        };
        let owner = fstatat(&self.directory, "status", AtFlags::empty()).map(|stat| stat.st_uid);
        // A map reads differently from inside its namespace than from anywhere else.
        let map = |process: &Self| process.read("uid_map").unwrap_or_default();
        // Two containers of one user can have the same map, but no mount has the same id in both.
        let mounts = |process: &Self| process.mounts().first().map(|mount| mount.mnt_id);
        let is_elsewhere = || map(&us) != map(self) || mounts(&us) != mounts(self);
        Ok(obstacle_of(&Facts {
            ours: &us.status,
            theirs: &self.status,
            outside_our_namespace: !map(&us).ends_with(b" 4294967295\n") && is_elsewhere(),
            may_look,
            files_reassigned: owner.is_ok_and(|owner| owner != self.status.uids[1]),
            yama: yama_scope().unwrap_or(0),
        }))
    }
}

fn obstacle_of(facts: &Facts<'_>) -> Obstacle {
    let Facts { ours, theirs, .. } = facts;
    let capable = ours.can(CAP_SYS_PTRACE);
    let other = |theirs: [u32; 4], ours: [u32; 4]| theirs[..3].iter().copied().find(|id| *id != ours[0]);
    if facts.may_look {
        let by_yama = facts.yama == 3 || (facts.yama > 0 && !capable);
        return if by_yama { Obstacle::Yama(facts.yama) } else { Obstacle::Policy };
    }
    if facts.outside_our_namespace {
        Obstacle::UserNamespace
    } else if capable {
        Obstacle::Policy
    } else if let Some(uid) = other(theirs.uids, ours.uids) {
        Obstacle::OtherUser(uid)
    } else if let Some(gid) = other(theirs.gids, ours.gids) {
        Obstacle::OtherGroup(gid)
    } else if theirs.permitted & !ours.effective != 0 {
        Obstacle::Capabilities
    } else if facts.files_reassigned || theirs.uids[1] == 0 {
        // Root's files are root's whether or not it is dumpable.
        Obstacle::NotDumpable
    } else {
        Obstacle::Policy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_blamed_only_where_it_applies() {
        let user = Status { uids: [1000; 4], ..Status::default() };
        let root = Status { effective: 1 << CAP_SYS_PTRACE, ..Status::default() };
        let obstacle = |ours, theirs, may_look, yama| {
            obstacle_of(&Facts {
                ours,
                theirs,
                outside_our_namespace: false,
                may_look,
                files_reassigned: false,
                yama,
            })
        };
        assert_eq!(obstacle(&user, &user, true, 1), Obstacle::Yama(1));
        assert_eq!(obstacle(&user, &user, true, 2), Obstacle::Yama(2));
        assert_eq!(obstacle(&user, &user, true, 0), Obstacle::Policy);
        assert_eq!(obstacle(&root, &user, true, 2), Obstacle::Policy);
        assert_eq!(obstacle(&root, &user, true, 3), Obstacle::Yama(3));
        assert_eq!(obstacle(&user, &root, false, 1), Obstacle::OtherUser(0));
    }
}
