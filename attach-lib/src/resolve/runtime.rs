//! The C library of a process: its functions, its live environment and its `errno`.

use super::{Library, ResolveError};
use crate::process::{LiveEnvironment, MappedFile, Maps};

/// What is needed of a process's C library.
pub struct Libc {
    /// The library.
    pub library: Library,
    /// Where a thread's `errno` is, from its thread pointer, if that could be worked out.
    pub errno_offset: Option<i64>,
    /// The environment that `getenv` reads.
    pub environment: LiveEnvironment,
    /// Whether it is musl, whose loader searches differently from glibc's.
    pub musl: bool,
}

impl Libc {
    /// Finds the C library that `client` is bound to, or else the program's.
    ///
    /// An audit library or `dlmopen` brings in a second C library with its own environment, so a
    /// name settles it only as a last resort, and only if one library has it.
    pub fn find(maps: &Maps, client: Option<&Library>) -> Result<Self, ResolveError> {
        let of_program = || {
            let path = maps.process().link("exe").ok()?;
            let program = maps.objects().iter().find(|object| object.file.is_shown_as(&path))?;
            Self::bound_to(maps, &Library::of(maps, program).ok()?)
        };
        if let Some(libc) = client.and_then(|client| Self::bound_to(maps, client)).or_else(of_program) {
            return Ok(libc);
        }
        let mut named = maps.objects().iter().filter(|object| Self::is_named_so(&object.file));
        match (named.next(), named.next()) {
            (Some(only), None) => Self::read(maps, Library::of(maps, only)?),
            _ => Err(ResolveError::Undefined("__environ".into())),
        }
    }

    /// The address of one of its functions. Before glibc 2.34, some are in libraries of their own.
    pub fn function(&self, maps: &Maps, name: &str) -> Result<u64, ResolveError> {
        let parts =
            if name.starts_with("dl") { ["libdl.so", "libdl-2"] } else { ["libpthread.so", "libpthread-2"] };
        self.library.function(name).or_else(|error| {
            let part = maps.objects().iter().find(|object| parts.iter().any(|it| object.file.is_called(it)));
            Library::of(maps, part.ok_or(error)?)?.function(name)
        })
    }

    /// The compiler's start files make every library refer to the first name, and a program to either.
    fn bound_to(maps: &Maps, client: &Library) -> Option<Self> {
        ["__cxa_finalize", "__libc_start_main"].iter().find_map(|name| {
            let address = client.binding(name).ok()??;
            Self::read(maps, Library::holding(maps, maps.object_at(address)?, address).ok()?).ok()
        })
    }

    /// Whether a file has one of the names that glibc and musl go by.
    pub fn is_named_so(file: &MappedFile) -> bool {
        ["libc.so", "libc-2", "libc.musl-x86_64", "ld-musl-x86_64"].iter().any(|name| file.is_called(name))
    }

    /// Whether a file has one of the names that glibc's loader goes by.
    pub fn is_loader(file: &MappedFile) -> bool {
        file.is_called("ld-linux-x86-64") || file.is_called("ld-2")
    }

    fn read(maps: &Maps, library: Library) -> Result<Self, ResolveError> {
        // A program that refers to `environ` gets a copy of the variable, and libc's own is then dead.
        let variable = match library.binding("__environ")? {
            Some(address) => Some(address),
            None => library
                .image
                .symbol("__environ")?
                .and_then(|symbol| symbol.address.checked_add_signed(library.bias)),
        };
        let variable = variable.ok_or_else(|| ResolveError::Undefined("__environ".into()))?;
        Ok(Self {
            errno_offset: library
                .function("__errno_location")
                .ok()
                .and_then(|function| errno_offset(maps, function)),
            environment: LiveEnvironment::new(maps.process().clone(), variable),
            musl: library.image.symbol("gnu_get_libc_version")?.is_none(),
            library,
        })
    }
}

/// Reads the offset of `errno` out of the few instructions of `__errno_location`.
fn errno_offset(maps: &Maps, function: u64) -> Option<i64> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let mut bytes = [0; 24];
    maps.process().read_memory(function, &mut bytes).ok()?;
    let code = bytes.strip_prefix(ENDBR64).unwrap_or(&bytes);
    match *code {
        // glibc: mov slot(%rip),%rax; add %fs:0,%rax; ret
        [0x48, 0x8b, 0x05, a, b, c, d, 0x64, 0x48, 0x03, 0x04, 0x25, 0, 0, 0, 0, 0xc3, ..] => {
            let next = function + (bytes.len() - code.len()) as u64 + 7;
            let slot = next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?;
            maps.process().read_word(slot).ok().map(|offset| offset as i64)
        }
        // musl: mov %fs:0,%rax; add $offset,%rax; ret
        [0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0, 0x48, 0x83, 0xc0, offset, 0xc3, ..] => {
            Some((offset as i8).into())
        }
        _ => None,
    }
}
