//! A copy of a thread, and the files whose code it runs, also those that are deleted or exist only in its container.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::fcntl::OFlag;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Entry, Mapping, Maps, Object, ProcessError, View};
use crate::text::for_json;

/// Of a mapping that must be copied, so much is taken from each end. Symbols and unwind tables lie there.
const COPIED_END: u64 = 16 << 20;
/// The most that is copied of one file.
const MOST_COPIED: u64 = 96 << 20;
const PAGE: usize = 4096;

/// The general registers in DWARF's order, and then the instruction pointer. Of a sleeping thread only some are known.
pub type Registers = [Option<u64>; 17];

/// A thread at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadCopy {
    /// Its id in our pid namespace.
    pub tid: i32,
    /// What it calls itself.
    pub name: String,
    /// Its state, as `ps` shows it.
    pub state: char,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// The number of the system call in which it sleeps.
    pub system_call: Option<u64>,
    /// None is known if it runs and must not be stopped, as in a system call or under a debugger.
    pub registers: Registers,
    /// The address of the copy's first byte.
    pub stack_start: u64,
    /// The top of its stack.
    pub stack: Vec<u8>,
}

/// A program or a library in a process.
pub struct Code {
    /// Its path, as the maps spell it.
    pub path: String,
    /// Its executable mappings.
    pub mappings: Vec<Mapping>,
    /// The file itself, or else a copy of its loaded parts, each at its place in the file.
    pub file: File,
}

impl Maps {
    /// The `most` first objects into whose code these threads' registers or stacks point, and the kernel's vDSO if one is in it.
    pub fn code_of(&self, threads: &[&ThreadCopy], most: usize) -> Result<Vec<Code>, ProcessError> {
        let mut code: Vec<_> = self
            .objects()
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.code.iter().map(move |code| (code, index)))
            .collect();
        code.sort_by_key(|(code, _)| code.start);
        let mut is_used = vec![false; self.objects().len()];
        for thread in threads {
            let words = thread.stack.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            for word in
                words.chain(thread.registers.into_iter().flatten()).filter(|word| *word >= PAGE as u64)
            {
                if let Some((_, index)) = code
                    .get(code.partition_point(|(it, _)| it.end <= word))
                    .filter(|(it, _)| it.contains(word))
                {
                    is_used[*index] = true;
                }
            }
        }
        let (view, mut all) = (View::of(self.process()).ok(), Vec::new());
        for (object, _) in self.objects().iter().zip(is_used).filter(|(_, is_used)| *is_used).take(most) {
            let file =
                match self.mapped_file(object).or_else(|| self.file_at_its_path(object, view.as_ref()?)) {
                    Some(file) => file,
                    None => self.copy_of(&self.around(object)?)?,
                };
            all.push(Code { path: for_json(&object.file.path), mappings: object.code.clone(), file });
        }
        for address in threads
            .iter()
            .filter_map(|it| it.registers[16])
            .filter(|address| self.object_at(*address).is_none())
        {
            let Some(mapping) = self.at(address)?.filter(|it| it.executable && it.file.is_none()) else {
                continue;
            };
            if self
                .process()
                .read_word(mapping.start)
                .is_ok_and(|word| word.to_le_bytes().starts_with(b"\x7fELF"))
            {
                let mappings = vec![Mapping { offset: 0, ..mapping }];
                all.push(Code { path: "[vdso]".into(), file: self.copy_of(&mappings)?, mappings });
                break;
            }
        }
        Ok(all)
    }

    /// The very file that is mapped, which takes `CAP_SYS_ADMIN`.
    fn mapped_file(&self, object: &Object) -> Option<File> {
        let code = object.code.first()?;
        let link = self
            .process()
            .open_at(&format!("map_files/{:x}-{:x}", code.start, code.end), OFlag::O_PATH)
            .ok()?;
        Entry::new(link, object.file.path.clone(), None).ok()?.open().ok()
    }

    /// The file that the process would find at the path, if its first page, which has its build id, is the loaded one.
    fn file_at_its_path(&self, object: &Object, view: &View) -> Option<File> {
        let entry = view.find(view.inside(&object.file.path).filter(|_| !object.file.deleted)?).ok()?;
        let first = self.around(object).ok()?.into_iter().find(|mapping| mapping.offset == 0)?;
        let (start, mut loaded) = (entry.read_start(PAGE as u64).ok()?, [0; PAGE]);
        self.process().read_memory(first.start, &mut loaded).ok()?;
        loaded.starts_with(&start).then(|| entry.open().ok())?
    }

    fn copy_of(&self, mappings: &[Mapping]) -> Result<File, ProcessError> {
        let (file, mut room) = (File::from(memfd_create("code", MFdFlags::MFD_CLOEXEC)?), MOST_COPIED);
        let mut piece = vec![0; 64 * PAGE];
        // Code is needed least, so it comes last.
        let mut mappings: Vec<_> = mappings.iter().filter(|mapping| mapping.readable).collect();
        mappings.sort_by_key(|mapping| mapping.executable);
        for mapping in mappings {
            let (length, step) = (mapping.end - mapping.start, piece.len());
            let head = 0..length.min(COPIED_END);
            for offset in head
                .clone()
                .step_by(step)
                .chain((head.end.max(length.saturating_sub(COPIED_END))..length).step_by(step))
            {
                let piece = &mut piece[..(length - offset).min(step as u64).min(room) as usize];
                let count = self.process().read_some_memory(mapping.start + offset, piece)?;
                file.write_all_at(&piece[..count], mapping.offset.saturating_add(offset))?;
                room -= count as u64;
            }
        }
        Ok(file)
    }
}
