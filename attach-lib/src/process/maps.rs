//! A process's address space, asked for piece by piece where the kernel can, else read once as text.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, readlinkat};
use nix::sys::stat::fstatat;

use super::mapping::MOST_MAPPINGS;
use super::{MappedFile, Mapping, Process, ProcessError, parse_maps};
use crate::sys::maps_query::{self as query, EXECUTABLE, FILE_BACKED, OR_NEXT};

const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// A file of which some part is mapped executable: a loaded program or library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// The file.
    pub file: Arc<MappedFile>,
    /// Its executable mappings, in ascending order.
    pub code: Vec<Mapping>,
}

/// The address space of one program image. After an `exec` it stays that of the old image.
#[derive(Debug)]
pub struct Maps {
    process: Arc<Process>,
    file: File,
    /// Every mapping, once the kernel could not be asked for a single one.
    text: OnceLock<Vec<Mapping>>,
    objects: Vec<Object>,
}

impl Maps {
    /// Lists the loaded objects, the cheapest way that the kernel offers.
    pub fn read(process: &Arc<Process>) -> Result<Self, ProcessError> {
        let mut maps = Self::open(process)?;
        let code = maps
            .scan(EXECUTABLE)
            .and_then(|code| code.into_iter().map(|it| maps.with_origin(it)).collect::<Result<Vec<_>, _>>());
        match code {
            Ok(code) => maps.objects = group(process, code),
            Err(_) => return Self::read_text(process),
        }
        Ok(maps)
    }

    /// Reads the whole maps file, as kernels before 6.11 require.
    pub fn read_text(process: &Arc<Process>) -> Result<Self, ProcessError> {
        let mut maps = Self::open(process)?;
        let mappings = maps.parse()?;
        let code: Vec<_> = mappings.iter().filter(|mapping| mapping.executable).cloned().collect();
        maps.text = mappings.into();
        maps.objects =
            group(process, code.into_iter().map(|it| maps.with_origin(it)).collect::<Result<Vec<_>, _>>()?);
        Ok(maps)
    }

    /// Gives code that was moved to anonymous memory, as for huge pages, the file whose segments lie around it.
    fn with_origin(&self, code: Mapping) -> Result<Mapping, ProcessError> {
        if code.file.as_ref().is_some_and(|file| !file.path.starts_with("/anon_hugepage")) {
            return Ok(code);
        }
        let Some(Mapping { file: Some(file), offset, .. }) = self.at(code.end)? else { return Ok(code) };
        let offset = match self.at(code.start.wrapping_sub(1))? {
            Some(before) if before.file.as_ref() == Some(&file) && before.offset <= offset => {
                before.offset + (code.start - before.start)
            }
            // Without a segment of constants before it, the code begins with the file's header.
            _ if offset > 0
                && self.process.read_word(code.start).is_ok_and(|word| word as u32 == ELF_MAGIC) =>
            {
                0
            }
            _ => return Ok(code),
        };
        Ok(Mapping { file: Some(file), offset, ..code })
    }

    fn open(process: &Arc<Process>) -> Result<Self, ProcessError> {
        let file = process.open_live("maps", OFlag::O_RDONLY)?.into();
        Ok(Self { process: process.clone(), file, text: OnceLock::new(), objects: Vec::new() })
    }

    fn parse(&self) -> Result<Vec<Mapping>, ProcessError> {
        let mut mappings = parse_maps(BufReader::with_capacity(64 << 10, &self.file))?;
        for mapping in &mut mappings {
            settle_newlines(&self.process, mapping);
        }
        Ok(mappings)
    }

    /// Asks the kernel, or else looks in the text. A query fails on a path longer than `PATH_MAX`,
    /// and may once the thread through which the file was opened has exited.
    fn answer<T>(
        &self,
        by_query: impl FnOnce() -> Result<T, ProcessError>,
        from_text: impl FnOnce(&[Mapping]) -> T,
    ) -> Result<T, ProcessError> {
        if let Some(all) = self.text.get() {
            return Ok(from_text(all));
        }
        by_query().or_else(|_| {
            let all = Self::open(&self.process)?.parse()?;
            if self.is_stale() {
                return Err(ProcessError::Gone);
            }
            Ok(from_text(self.text.get_or_init(|| all)))
        })
    }

    /// The process.
    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// The objects that were loaded when the maps were read, in ascending order.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// The object whose code holds `address`.
    pub fn object_at(&self, address: u64) -> Option<&Object> {
        self.objects.iter().find(|object| object.code.iter().any(|mapping| mapping.contains(address)))
    }

    /// Whether [`Self::at`] answers from one reading of the text, and so misses later changes.
    pub fn is_snapshot(&self) -> bool {
        self.text.get().is_some()
    }

    /// Whether the process has replaced this image by `exec`, or has exited.
    pub fn is_stale(&self) -> bool {
        match self.file.read_at(&mut [0], 0) {
            Ok(length) => length == 0,
            // The thread through which the file was opened has exited; others may live on.
            Err(_) => !self.process.is_alive(),
        }
    }

    /// The mapping that holds `address`.
    pub fn at(&self, address: u64) -> Result<Option<Mapping>, ProcessError> {
        self.answer(
            || self.ask(address, 0),
            |all| from(all, address).first().filter(|mapping| mapping.contains(address)).cloned(),
        )
    }

    /// Every mapping of an object's file, in ascending order.
    pub fn all_of(&self, object: &Object) -> Result<Vec<Mapping>, ProcessError> {
        let file = self.file_now(object)?;
        let of_object = |mapping: &Mapping| mapping.file.as_ref() == Some(&file);
        self.answer(
            || Ok(self.scan(FILE_BACKED)?.into_iter().filter(of_object).collect()),
            |all| all.iter().filter(|mapping| of_object(mapping)).cloned().collect(),
        )
    }

    /// An object's file as its mappings name it now: it may have been renamed or deleted since.
    ///
    /// Device and inode alone would not do, since btrfs snapshots share both.
    fn file_now(&self, object: &Object) -> Result<Arc<MappedFile>, ProcessError> {
        let now = object.code.first().map(|code| self.at(code.start)).transpose()?.flatten();
        let is_same =
            |file: &Arc<MappedFile>| (file.device, file.inode) == (object.file.device, object.file.inode);
        Ok(now.and_then(|mapping| mapping.file).filter(is_same).unwrap_or_else(|| object.file.clone()))
    }

    /// The mappings of an object's file that lie in a run with its code, in ascending order.
    ///
    /// For an object that a dynamic loader mapped, these are all of its segments, found at a cost
    /// that does not grow with the process.
    pub fn around(&self, object: &Object) -> Result<Vec<Mapping>, ProcessError> {
        let file = self.file_now(object)?;
        let mut found = BTreeMap::new();
        let mut add = |mapping: Option<Mapping>| {
            let mapping = mapping.filter(|mapping| mapping.file.as_ref() == Some(&file))?;
            let span = (mapping.start, mapping.end);
            (found.len() as u64 <= MOST_MAPPINGS && found.insert(mapping.start, mapping).is_none())
                .then_some(span)
        };
        for code in &object.code {
            let Some((mut low, mut high)) = add(Some(Mapping { file: Some(file.clone()), ..code.clone() }))
            else {
                continue;
            };
            while let Some((start, _)) = add(self.at(low.wrapping_sub(1))?) {
                low = start;
            }
            while let Some((_, end)) = add(self.next_of_a_file(high)?) {
                high = end;
            }
        }
        Ok(found.into_values().collect())
    }

    /// The first mapping of a file among the next few: `.bss` may lie between two segments.
    ///
    /// The kernel could filter, but would then walk over any number of anonymous mappings.
    fn next_of_a_file(&self, mut address: u64) -> Result<Option<Mapping>, ProcessError> {
        for _ in 0..3 {
            match self.answer(|| self.ask(address, OR_NEXT), |all| from(all, address).first().cloned())? {
                Some(anonymous @ Mapping { file: None, .. }) => address = anonymous.end,
                next => return Ok(next),
            }
        }
        Ok(None)
    }

    fn scan(&self, filter: u64) -> Result<Vec<Mapping>, ProcessError> {
        let mut mappings: Vec<Mapping> = Vec::new();
        while let Some(mut mapping) =
            self.ask(mappings.last().map_or(0, |last| last.end), filter | OR_NEXT)?
        {
            if mappings.len() as u64 == MOST_MAPPINGS {
                return Err(ProcessError::TooMany { what: "mappings", limit: MOST_MAPPINGS });
            }
            if let Some(last) = mappings.last().filter(|last| last.file == mapping.file) {
                mapping.file.clone_from(&last.file);
            }
            mappings.push(mapping);
        }
        Ok(mappings)
    }

    fn ask(&self, address: u64, flags: u64) -> Result<Option<Mapping>, ProcessError> {
        let mut name = [0; 4096];
        let answer = query::query(&self.file, address, flags, &mut name).map_err(|errno| match errno {
            Errno::ESRCH => ProcessError::Gone,
            _ => ProcessError::System(errno.into()),
        })?;
        Ok(answer.map(|answer| {
            let name = name.get(..answer.name_size.saturating_sub(1) as usize).unwrap_or_default();
            Mapping {
                start: answer.start,
                end: answer.end,
                offset: answer.offset,
                readable: answer.flags & query::READABLE != 0,
                writable: answer.flags & query::WRITABLE != 0,
                executable: answer.flags & EXECUTABLE != 0,
                file: (answer.inode != 0)
                    .then(|| Arc::new(MappedFile::named((answer.major, answer.minor), answer.inode, name))),
            }
        }))
    }
}

/// The mappings that end after `address`.
fn from(all: &[Mapping], address: u64) -> &[Mapping] {
    &all[all.partition_point(|mapping| mapping.end <= address)..]
}

/// A deleted file and one whose name ends in ` (deleted)` look alike; only the second is still there.
fn settle_deletion(process: &Process, file: Arc<MappedFile>) -> Arc<MappedFile> {
    if !file.deleted {
        return file;
    }
    let name = file.kernel_name();
    let is_it = |path: &Path| {
        fstatat(&process.directory, path, AtFlags::AT_SYMLINK_NOFOLLOW)
            .is_ok_and(|stat| stat.st_ino == file.inode)
    };
    // The path is in our root where that reaches the file, and otherwise in the process's.
    let in_its_root =
        Path::new(&format!("task/{}/root", process.reader())).join(name.strip_prefix("/").unwrap_or(&name));
    if is_it(&name) || is_it(&in_its_root) {
        Arc::new(MappedFile { path: name, deleted: false, ..*file })
    } else {
        file
    }
}

/// In the text a newline and the four characters `\012` look alike; `map_files` tells them apart.
fn settle_newlines(process: &Process, mapping: &mut Mapping) {
    let Some(file) = mapping.file.as_ref().filter(|file| file.path.as_os_str().as_bytes().contains(&b'\n'))
    else {
        return;
    };
    if let Ok(name) =
        readlinkat(&process.directory, format!("map_files/{:x}-{:x}", mapping.start, mapping.end).as_str())
    {
        mapping.file = Some(Arc::new(MappedFile::named(file.device, file.inode, name.as_bytes())));
    }
}

fn group(process: &Process, code: impl IntoIterator<Item = Mapping>) -> Vec<Object> {
    let mut objects: Vec<Object> = Vec::new();
    let mut index = HashMap::new();
    for mapping in code {
        // Reading a device's mapping can have effects on the device.
        let is_device =
            |file: &Arc<MappedFile>| file.path.starts_with("/dev") && !file.path.starts_with("/dev/shm");
        let Some(file) = mapping.file.clone().filter(|file| !is_device(file)) else { continue };
        let at = *index.entry(file.clone()).or_insert_with(|| {
            objects.push(Object { file: settle_deletion(process, file), code: Vec::new() });
            objects.len() - 1
        });
        objects[at].code.push(mapping);
    }
    objects
}
