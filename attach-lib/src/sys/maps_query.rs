//! The `PROCMAP_QUERY` ioctl of Linux 6.11: one mapping at a time, filtered in the kernel.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// The mapping is readable.
pub const READABLE: u64 = 0x01;
/// The mapping is writable.
pub const WRITABLE: u64 = 0x02;
/// The mapping is executable.
pub const EXECUTABLE: u64 = 0x04;
/// Where nothing matches at the address, take the next match above it.
pub const OR_NEXT: u64 = 0x10;
/// Match only mappings of files.
pub const FILE_BACKED: u64 = 0x20;

/// `_IOWR('f', 17, struct procmap_query)`.
const REQUEST: u32 = 0xc068_6611;

/// The kernel's `struct procmap_query`.
#[repr(C)]
#[derive(Default)]
pub struct Answer {
    size: u64,
    query_flags: u64,
    query_address: u64,
    /// The mapping's first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Its permissions.
    pub flags: u64,
    page_size: u64,
    /// Its offset in the file.
    pub offset: u64,
    /// The file's inode, or 0.
    pub inode: u64,
    /// The major number of the file's device.
    pub major: u32,
    /// The minor number of the file's device.
    pub minor: u32,
    /// The length of the name, with its NUL.
    pub name_size: u32,
    build_id_size: u32,
    name_address: u64,
    build_id_address: u64,
}

/// Asks an open maps file for the mapping at `address`, and writes its name into `name`.
pub fn query(maps: &File, address: u64, flags: u64, name: &mut [u8; 4096]) -> nix::Result<Option<Answer>> {
    let mut answer = Answer {
        size: size_of::<Answer>() as u64,
        query_flags: flags,
        query_address: address,
        name_size: name.len() as u32,
        name_address: name.as_mut_ptr() as u64,
        ..Answer::default()
    };
    // SAFETY: `answer` has the kernel's layout, and the only buffer that it names is `name`, with
    // its true size. Both outlive the call.
    match Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), REQUEST as _, &raw mut answer) }) {
        Ok(_) => Ok(Some(answer)),
        Err(Errno::ENOENT) => Ok(None),
        Err(errno) => Err(errno),
    }
}
