//! System calls on files that are made as another user, or from inside another user namespace.

use std::ffi::{OsStr, OsString, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use nix::errno::Errno;
use nix::sys::prctl::{get_dumpable, set_dumpable};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{Gid, getgroups, setfsgid, setfsuid};

/// The stack of a child that makes one system call.
const STACK: usize = 128 << 10;

/// How many [`Untraceable`]s exist, and whether the process was dumpable before the first.
static UNTRACEABLE: Mutex<(usize, bool)> = Mutex::new((0, false));

/// Keeps this process's memory from being traced, and then undoes what a change of ids does to that.
struct Untraceable;

impl Untraceable {
    fn begin() -> nix::Result<Self> {
        let mut state = UNTRACEABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if state.0 == 0 {
            state.1 = get_dumpable()?;
            set_dumpable(false)?;
        }
        state.0 += 1;
        Ok(Self)
    }
}

impl Drop for Untraceable {
    fn drop(&mut self) {
        let mut state = UNTRACEABLE.lock().unwrap_or_else(PoisonError::into_inner);
        state.0 -= 1;
        if *state == (0, true) {
            let _ = set_dumpable(true);
        }
    }
}

/// Sets the supplementary groups of this thread alone. libc's function sets every thread's.
fn set_thread_groups(groups: &[u32]) -> nix::Result<()> {
    // SAFETY: the kernel only reads as many ids as the slice has.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) }).map(drop)
}

/// Runs `call` with this thread's rights to files reduced to a user's. It takes root.
pub fn as_user<T>(
    uid: u32,
    gid: u32,
    groups: &[u32],
    call: impl FnOnce() -> nix::Result<T>,
) -> nix::Result<T> {
    let _untraceable = Untraceable::begin()?;
    let own_groups: Vec<u32> = getgroups()?.into_iter().map(Gid::as_raw).collect();
    set_thread_groups(groups)?;
    let (own_gid, own_uid) = (setfsgid(gid.into()), setfsuid(uid.into()));
    // The call reports no failure, but a second one gives what the first has left.
    let result = if setfsuid(uid.into()).as_raw() == uid { call() } else { Err(Errno::EPERM) };
    setfsuid(own_uid);
    setfsgid(own_gid);
    set_thread_groups(&own_groups)?;
    result
}

/// Makes one system call from inside a user namespace, as the user with these ids there.
///
/// A process with threads cannot enter one, so a child does, which shares our memory and descriptors
/// while this thread waits. The namespace's owner may kill it, so `call` must not allocate or lock.
pub fn in_namespace<T>(
    namespace: BorrowedFd<'_>,
    (uid, gid): (u32, u32),
    call: impl Fn() -> nix::Result<T>,
) -> nix::Result<T> {
    let enter = || {
        // Only root can drop its groups, and only root's matter.
        let _ = set_thread_groups(&[]);
        // SAFETY: the three calls take integers, and change only the calling child.
        unsafe {
            Errno::result(libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWUSER))?;
            Errno::result(libc::syscall(libc::SYS_setresgid, gid, gid, gid))?;
            Errno::result(libc::syscall(libc::SYS_setresuid, uid, uid, uid)).map(drop)
        }
    };
    let mut result = Err(Errno::EINTR);
    // The owner has every capability over the child, and could otherwise reach our memory through it.
    let _untraceable = Untraceable::begin()?;
    // No handler of our host's may run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let ran = run_in_child(&mut || result = enter().and_then(|()| call()));
    mask.thread_set_mask()?;
    ran.and(result)
}

fn run_in_child(mut work: &mut dyn FnMut()) -> nix::Result<()> {
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: this is the pointer below, whose thread is suspended until the child has ended.
        unsafe { (*work.cast::<&mut dyn FnMut()>())() };
        0
    }
    let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    // Without an exit signal, our host neither hears of the child nor reaps it by accident.
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
    // SAFETY: the child has an aligned stack of its own. CLONE_VFORK suspends this thread until the child
    // has ended, so the stack, the closure and the thread-local storage have one user at a time.
    let child = Errno::result(unsafe { libc::clone(start, top.cast(), flags, (&raw mut work).cast()) })?;
    // SAFETY: no status is asked for, so no memory is written.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), libc::__WALL) };
    Ok(())
}

/// Up to `most` of the names in an open directory. Unlike `readdir`, it asks for no metadata.
pub fn names_in(directory: BorrowedFd<'_>, most: usize) -> nix::Result<Vec<OsString>> {
    // Where a record of `getdents64` has its length and its name.
    const LENGTH: usize = 16;
    const NAME: usize = 19;
    let (mut names, mut buffer) = (Vec::new(), [0u8; 8192]);
    while names.len() < most {
        // SAFETY: the buffer is as long as the call is told.
        let filled = Errno::result(unsafe {
            libc::syscall(libc::SYS_getdents64, directory.as_raw_fd(), buffer.as_mut_ptr(), buffer.len())
        })?;
        if filled == 0 {
            break;
        }
        let mut records = &buffer[..filled as usize];
        while !records.is_empty() {
            let length = u16::from_ne_bytes([records[LENGTH], records[LENGTH + 1]]);
            let (record, rest) = records.split_at(length.into());
            let name = record[NAME..].split(|byte| *byte == 0).next().unwrap_or_default();
            if name != b"." && name != b".." {
                names.push(OsStr::from_bytes(name).to_owned());
            }
            records = rest;
        }
    }
    names.truncate(most);
    Ok(names)
}
