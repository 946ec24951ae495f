//! Whether a process's `dlopen` would succeed, worked out from outside it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nix::sys::statvfs::FsFlags;

use super::search_path::{Requester, SearchPath};
use super::{Libc, Library, Via};
use crate::elf::{ElfError, Image, Needs, VersionNeed};
use crate::process::{Access, Entry, Environment, Maps, Object, PathError, View};
use crate::text::shown;

/// PyTorch with all of ROCm has about a hundred.
const MOST_LIBRARIES: usize = 2048;
/// Paths tried in all, so that a job's search paths cannot keep us busy.
const MOST_ATTEMPTS: usize = 200_000;
/// musl is all of these libraries in one.
const PARTS_OF_MUSL: [&str; 7] =
    ["libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."];

/// Why a library would not load.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// Nothing is at the path.
    #[error("{} does not exist in its root", shown(.0))]
    Absent(PathBuf),
    /// The file is there and will not do.
    #[error("{} {why}", shown(.path))]
    Unusable {
        /// The file.
        path: PathBuf,
        /// The rest of the sentence.
        why: String,
    },
    /// A bare name is in none of the places that are known to be searched.
    #[error("{}{} is not loaded and not in its library search path", shown(.name),
        .needed_by.as_ref().map(|by| format!(", which {} needs,", shown(by))).unwrap_or_default())]
    NotFound {
        /// The name.
        name: OsString,
        /// The library that depends on it, unless it is the one asked for.
        needed_by: Option<PathBuf>,
    },
    /// A dependency is too old.
    #[error("{} needs version {} of {}, and the job's copy lacks it", shown(.needed_by), shown(&.need.version), shown(&.need.library))]
    Version {
        /// What is needed.
        need: VersionNeed,
        /// The library that needs it.
        needed_by: PathBuf,
    },
    /// It cannot be told.
    #[error("{0}")]
    Unknown(String),
}

/// A library that would load.
#[derive(Clone, Debug)]
pub struct Opened {
    /// Its path in the process's root.
    pub path: PathBuf,
    /// Those of the symbols asked about that `dlsym` would find through it.
    pub exports: Vec<&'static str>,
    /// The search paths with which it would itself call `dlopen`.
    requester: Requester,
}

/// What matters of one library, loaded or about to be.
struct Facts {
    path: PathBuf,
    soname: Option<OsString>,
    needs: Needs,
    defines: HashSet<OsString>,
    requires: Vec<VersionNeed>,
    exports: Vec<&'static str>,
}

impl Facts {
    fn read(
        image: &Image<impl crate::elf::Source>,
        path: PathBuf,
        symbols: &[&'static str],
    ) -> Result<Self, ElfError> {
        Ok(Self {
            path,
            soname: image.soname()?,
            needs: image.needs()?,
            defines: image.versions_defined()?.into_iter().collect(),
            requires: image.versions_needed()?,
            exports: symbols
                .iter()
                .copied()
                .filter(|name| matches!(image.symbol(name), Ok(Some(_))))
                .collect(),
        })
    }
}

/// A model of one process's dynamic loader. What it has opened counts as loaded from then on.
pub struct Loader<'a> {
    maps: &'a Maps,
    view: &'a View,
    search: SearchPath<'a>,
    program: Requester,
    /// Whether the program was started by running the loader, whose options we do not know.
    explicit: bool,
    symbols: &'a [&'static str],
    known: HashMap<OsString, Rc<Facts>>,
    attempts: usize,
}

impl<'a> Loader<'a> {
    /// The loader of a process. Each library that it opens is searched for `symbols`.
    pub fn new(
        maps: &'a Maps,
        view: &'a View,
        live: &Environment,
        musl: bool,
        symbols: &'a [&'static str],
    ) -> Self {
        let link = maps.process().link("exe").unwrap_or_default();
        let program = maps.objects().iter().find(|object| object.file.path == link);
        let path = view.inside(&link).unwrap_or_default();
        let needs = program.and_then(|program| Library::of(maps, program).ok()?.image.needs().ok());
        Self {
            maps,
            view,
            search: SearchPath::of(maps.process(), view, live, &path, musl),
            program: Requester::default().loading(&path, &needs.unwrap_or_default(), musl),
            explicit: program
                .is_some_and(|program| Libc::is_loader(&program.file) || Libc::is_named_so(&program.file)),
            symbols,
            known: HashMap::new(),
            attempts: 0,
        }
    }

    /// A library that is loaded already, as the caller of a later [`Self::open`].
    pub fn caller(&self, library: &Library) -> Opened {
        let path = self.view.inside(&library.file.path).unwrap_or_default();
        let requester =
            self.program.loading(&path, &library.image.needs().unwrap_or_default(), self.search.musl);
        Opened { path, exports: Vec::new(), requester }
    }

    /// What `dlopen(name)` would do if `caller`, or else the program, called it.
    pub fn open(&mut self, name: &OsStr, caller: Option<&Opened>) -> Result<Opened, LoadError> {
        // musl's dlopen takes no notice of who calls it.
        let caller = caller
            .filter(|_| !self.search.musl)
            .map_or_else(|| self.program.clone(), |caller| caller.requester.clone());
        let (first, via) = self.provide(name, &caller, None)?;
        let requester = caller.loading(&first.path, &first.needs, self.search.musl);
        let mut opened =
            Opened { path: first.path.clone(), exports: first.exports.clone(), requester: requester.clone() };

        let mut queue = VecDeque::from_iter(via.map(|_| (first, requester)));
        while let Some((library, requester)) = queue.pop_front() {
            for name in &library.needs.libraries {
                if self.search.musl
                    && PARTS_OF_MUSL.iter().any(|part| name.as_bytes().starts_with(part.as_bytes()))
                {
                    continue;
                }
                let (dependency, via) = self.provide(name, &requester, Some(&library.path))?;
                // A library that defines no versions at all satisfies every need.
                let versioned = !self.search.musl && !dependency.defines.is_empty();
                let mut needs = library.requires.iter().filter(|need| versioned && need.library == *name);
                if let Some(need) = needs.find(|need| !dependency.defines.contains(&need.version)) {
                    return Err(LoadError::Version { need: need.clone(), needed_by: library.path.clone() });
                }
                opened.exports.extend(&dependency.exports);
                if via.is_some() {
                    let requester = requester.loading(&dependency.path, &dependency.needs, self.search.musl);
                    queue.push_back((dependency, requester));
                }
            }
        }
        Ok(opened)
    }

    /// The library that serves `name`, and how it is found if it is not loaded yet.
    fn provide(
        &mut self,
        name: &OsStr,
        requester: &Requester,
        needed_by: Option<&Path>,
    ) -> Result<(Rc<Facts>, Option<Via>), LoadError> {
        if let Some(facts) = self.known.get(name) {
            return Ok((facts.clone(), None));
        }
        if self.known.len() > 2 * MOST_LIBRARIES {
            return Err(LoadError::Unknown(format!("it has over {MOST_LIBRARIES} dependencies")));
        }
        let (facts, via) = if name.as_bytes().contains(&b'/') {
            (self.read_file(Path::new(name))?, Some(Via::Path))
        } else if let Some(facts) = self.loaded(name) {
            (facts, None)
        } else {
            let (facts, via) = self.look_for(name, requester, needed_by)?;
            (facts, Some(via))
        };
        let facts = Rc::new(facts);
        for name in [Some(name), facts.soname.as_deref()].into_iter().flatten() {
            self.known.entry(name.into()).or_insert_with(|| facts.clone());
        }
        Ok((facts, via))
    }

    /// The loaded library that the loader knows by `name`: its file's name or its `DT_SONAME`.
    fn loaded(&self, name: &OsStr) -> Option<Facts> {
        let (maps, view, symbols) = (self.maps, self.view, self.symbols);
        let read = |object: &Object| {
            let library = Library::holding(maps, object, object.code.first()?.start).ok()?;
            Facts::read(&library.image, view.inside(&object.file.path).unwrap_or_default(), symbols).ok()
        };
        let answers = |facts: &Facts| facts.soname.as_deref().or(facts.path.file_name()) == Some(name);
        if let Some(facts) =
            maps.objects().iter().filter(|object| object.file.is_called(name)).filter_map(read).find(answers)
        {
            return Some(facts);
        }
        // Older glibc has libc-2.28.so for libc.so.6, so any file with the same stem is a suspect.
        let stem = name.as_bytes().split(|b| b".-".contains(b)).next().unwrap_or_default();
        let suspect = |object: &&Object| {
            object.file.deleted
                || object.file.path.file_name().is_some_and(|own| own.as_bytes().starts_with(stem))
        };
        maps.objects().iter().filter(suspect).filter_map(read).find(answers)
    }

    fn look_for(
        &mut self,
        name: &OsStr,
        requester: &Requester,
        needed_by: Option<&Path>,
    ) -> Result<(Facts, Via), LoadError> {
        let mut unknown = None;
        for (path, via) in self.search.places(name, requester) {
            self.attempts += 1;
            if self.attempts > MOST_ATTEMPTS {
                return Err(LoadError::Unknown(format!("its search paths hold over {MOST_ATTEMPTS} places")));
            }
            match self.view.find(&path) {
                Ok(entry) if self.view.allows(Access::Read, &entry) != Some(false) => {
                    match self.read_entry(&entry, &path) {
                        // The loader passes over a library for another machine.
                        Err(Unfit::Elf(ElfError::WrongMachine)) => {}
                        result => return result.map(|facts| (facts, via)).map_err(|unfit| unfit.at(&path)),
                    }
                }
                Err(error @ PathError::Unknown(_)) => unknown = Some(format!("{} {error}", shown(&path))),
                _ => {}
            }
        }
        let missing = LoadError::NotFound { name: name.into(), needed_by: needed_by.map(Path::to_owned) };
        let doubt =
            requester.vague || self.explicit || self.search.is_vague() || self.may_know_otherwise(name);
        Err(unknown
            .or_else(|| doubt.then(|| format!("{missing}, as far as that can be worked out")))
            .map_or(missing, LoadError::Unknown))
    }

    /// Whether a loaded object has `name` as its `DT_SONAME` under an unrelated file name, or hands
    /// down an RPATH that holds it: who loaded whom cannot be seen from outside.
    fn may_know_otherwise(&self, name: &OsStr) -> bool {
        self.maps
            .objects()
            .iter()
            .take(MOST_LIBRARIES)
            .filter_map(|object| Library::of(self.maps, object).ok())
            .any(|library| {
                let handed_down = self.caller(&library).requester.rpath;
                library.image.soname().is_ok_and(|soname| soname.as_deref() == Some(name))
                    || handed_down
                        .iter()
                        .take(64)
                        .any(|directory| self.view.find(directory.join(name)).is_ok())
            })
    }

    fn read_file(&self, path: &Path) -> Result<Facts, LoadError> {
        let entry = self.view.find(path).map_err(|error| match error {
            PathError::Missing => LoadError::Absent(path.into()),
            PathError::Barred(_) => LoadError::Unusable { path: path.into(), why: error.to_string() },
            PathError::Unknown(_) => LoadError::Unknown(format!("{} {error}", shown(path))),
        })?;
        self.read_entry(&entry, path).map_err(|unfit| unfit.at(path))
    }

    fn read_entry(&self, entry: &Entry, path: &Path) -> Result<Facts, Unfit> {
        let unfit = |why: &str| Err(Unfit::Because(why.into()));
        if !entry.is_file() {
            return unfit("is not a regular file");
        }
        if self.view.allows(Access::Read, entry) == Some(false) {
            return unfit(&format!("is not readable for the job's user, uid {}", self.view.user.uid));
        }
        if entry.is_mounted(FsFlags::ST_NOEXEC) {
            return unfit("is on a noexec mount");
        }
        let bytes = entry.open().and_then(|file| crate::sys::map_file(&file)).map_err(Unfit::Unread)?;
        let image = Image::from_file(&bytes[..]).map_err(Unfit::Elf)?;
        if !image.can_be_opened() {
            return unfit("is a program, or otherwise not a shared library that can be opened");
        }
        if image.headers().file_size() > bytes.len() as u64 {
            return unfit("is cut short");
        }
        // $ORIGIN is the directory as the path spells it, not the one that a link leads to.
        Facts::read(&image, self.view.absolute(path), self.symbols).map_err(Unfit::Elf)
    }
}

/// What is wrong with one file.
enum Unfit {
    Because(String),
    Elf(ElfError),
    Unread(std::io::Error),
}

impl Unfit {
    fn at(self, path: &Path) -> LoadError {
        match self {
            Self::Because(why) => LoadError::Unusable { path: path.into(), why },
            Self::Elf(error) => {
                LoadError::Unusable { path: path.into(), why: format!("cannot be loaded: {error}") }
            }
            Self::Unread(error) => LoadError::Unknown(format!("{} cannot be checked: {error}", shown(path))),
        }
    }
}
