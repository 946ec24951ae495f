//! Small changes to the bytes of a sound ELF file.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, elf, pod};

/// Zeroes `e_shoff`, `e_shnum` and `e_shstrndx`, as `sstrip` does.
pub fn zero_section_headers(file: &mut [u8]) {
    let (header, _) = pod::from_bytes_mut::<elf::FileHeader64<LE>>(file).expect("an ELF header");
    header.e_shoff.set(LE, 0);
    header.e_shnum.set(LE, 0);
    header.e_shstrndx.set(LE, elf::SHN_UNDEF);
}

/// Flips the first byte of the GNU build id.
pub fn flip_build_id(file: &mut [u8]) {
    let parsed = ElfFile64::<LE>::parse(&*file).expect("an ELF file");
    let id = parsed.build_id().ok().flatten().expect("a build id");
    let position = id.as_ptr().addr() - file.as_ptr().addr();
    file[position] ^= 0xff;
}
