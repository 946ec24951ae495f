//! Writes the files under `captures/` anew, from real loads on this machine.

use std::path::Path;
use std::{fs, io};

use elf_fixtures::elf::{ATTACH, Capture, Layout, Variant, mappings_of};
use elf_fixtures::{Install, Libc};
use object::{Object, ObjectSymbol};

const PREFACE: &str = "\
# Real loads, written by `cargo run -p elf-fixtures --example capture`. Numbers are hexadecimal.
# A record has the true bias, each PT_LOAD (permissions, offset, vaddr, filesz, memsz), the range
# of PT_GNU_RELRO, and the file's lines of maps with a neutral device, inode and path.
";

fn main() -> io::Result<()> {
    let for_glibc = Variant::all().filter(|variant| variant.libc() == Libc::Glibc);
    let glibc = for_glibc.map(|variant| Capture::take(variant, Libc::Glibc));
    write("glibc.txt", glibc.chain([amd_register()?]))?;
    write("musl.txt", Variant::all().map(|variant| Capture::take(variant, Libc::Musl)))
}

fn amd_register() -> io::Result<Capture> {
    let rocm = Install::builder().amd_register().build();
    let job = rocm.job().spawn();
    let bytes = fs::read(rocm.register_file())?;
    let file = object::File::parse(&*bytes).map_err(io::Error::other)?;
    let attach = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(ATTACH));
    Ok(Capture {
        name: "amd".to_owned(),
        loader: Libc::Glibc,
        bias: job.dlsym(ATTACH) - attach.expect("the entry point").address(),
        layout: Layout::of(&bytes),
        mappings: mappings_of(&job, rocm.register_file()),
    })
}

fn write(name: &str, captures: impl Iterator<Item = Capture>) -> io::Result<()> {
    let records: String = captures.map(|capture| format!("\n{capture}")).collect();
    fs::write(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("captures").join(name),
        format!("{PREFACE}{records}"),
    )
}
