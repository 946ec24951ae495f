//! Whether a process's `dlopen` would succeed, worked out from outside it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::binding::Scope;
use super::facts::{Facts, Unfit};
use super::host::Host;
use super::search_path::{Requester, SearchPath, loader_variables};
use super::{Libc, Library, LoadError};
use crate::elf::{Demands, ElfError};
use crate::process::{Access, Entry, Environment, Maps, Object, PathError, View};
use crate::text::for_terminal;

/// PyTorch with all of ROCm has about a hundred.
const MOST_LIBRARIES: usize = 2048;
/// Paths tried in all, so that a job's search paths cannot keep us busy.
const MOST_ATTEMPTS: usize = 200_000;
/// musl is all of these libraries in one.
const PARTS_OF_MUSL: [&str; 7] =
    ["libc.", "libpthread.", "librt.", "libm.", "libdl.", "libutil.", "libxnet."];

/// A library that would load.
#[derive(Clone, Debug)]
pub struct Opened {
    /// Its path in the process's root.
    pub path: PathBuf,
    /// Those of the symbols asked about that `dlsym` would find through it.
    pub exports: Vec<&'static str>,
    /// The files that would be loaded for it: itself first, unless it is loaded already.
    pub added: Vec<Added>,
    /// What may stop it all the same, each as a sentence without its full stop.
    pub doubts: Vec<String>,
    /// The search paths with which it would itself call `dlopen`.
    requester: Requester,
}

/// A file that would be loaded.
#[derive(Clone, Debug)]
pub struct Added {
    /// Where the loader would find it.
    pub path: PathBuf,
    /// That path with no links in it.
    pub file: PathBuf,
    /// What it takes.
    pub demands: Demands,
}

/// A model of one process's dynamic loader. What it has opened counts as loaded from then on.
pub struct Loader<'a> {
    maps: &'a Maps,
    view: &'a View,
    /// The variables that the loader read at its start.
    variables: Environment,
    search: SearchPath<'a>,
    program: Option<Rc<Facts>>,
    /// The program's search paths.
    requester: Requester,
    /// Whether the program was started by running the loader, whose options we do not know.
    explicit: bool,
    symbols: &'a [&'static str],
    /// The libraries that have been read, by the names that lead to them.
    known: HashMap<OsString, Rc<Facts>>,
    /// Those of them that this model has loaded.
    opened: Vec<Rc<Facts>>,
    attempts: usize,
    doubts: Vec<String>,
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
        let object = maps.objects().iter().find(|object| object.file.is_shown_as(&link));
        let program = object.and_then(|object| Facts::in_memory(maps, view, object));
        let variables = loader_variables(maps.process(), live);
        let (path, needs) =
            program.as_ref().map(|it| (it.path.clone(), it.needs.clone())).unwrap_or_default();
        let requester = Requester::default().loading(&path, &needs, musl);
        let mut search = SearchPath::of(view, &variables, &path, musl);
        search.remember_start(maps.process(), &requester);
        Self {
            maps,
            view,
            search,
            variables,
            program: program.map(Rc::new),
            requester,
            explicit: object.is_some_and(|it| Libc::is_loader(&it.file) || Libc::is_named_so(&it.file)),
            symbols,
            known: HashMap::new(),
            opened: Vec::new(),
            attempts: 0,
            doubts: Vec::new(),
        }
    }

    /// A library that is loaded already, as the caller of a later [`Self::open`].
    pub fn caller(&self, library: &Library) -> Opened {
        let path = self.view.inside(&library.file.path).unwrap_or_default();
        let requester =
            self.requester.loading(&path, &library.image.needs().unwrap_or_default(), self.search.musl);
        Opened { path, exports: Vec::new(), added: Vec::new(), doubts: Vec::new(), requester }
    }

    /// What `dlopen(name, RTLD_LAZY)` would do if `caller`, or else the program, called it.
    pub fn open(&mut self, name: &OsStr, caller: Option<&Opened>) -> Result<Opened, LoadError> {
        // musl's dlopen takes no notice of who calls it.
        let caller = match caller {
            Some(caller) if !self.search.musl => caller.requester.clone(),
            _ => self.requester.clone(),
        };
        let known = self.known.clone();
        let result =
            self.provide(name, &caller, None).and_then(|(first, is_new)| self.load(first, is_new, &caller));
        if result.is_err() {
            self.known = known;
            self.doubts.clear();
        }
        result
    }

    /// Loads `first` and what it depends on.
    fn load(&mut self, first: Rc<Facts>, is_new: bool, caller: &Requester) -> Result<Opened, LoadError> {
        let musl = self.search.musl;
        let requester = caller.loading(&first.path, &first.needs, musl);
        let (mut new, mut queue) = (Vec::new(), VecDeque::new());
        if is_new {
            queue.push_back((first.clone(), requester.clone()));
        }
        while let Some((library, requester)) = queue.pop_front() {
            self.check_demands(&library)?;
            for name in &library.needs.libraries {
                if musl && PARTS_OF_MUSL.iter().any(|part| name.as_bytes().starts_with(part.as_bytes())) {
                    continue;
                }
                let (dependency, is_new) = self.provide(name, &requester, Some(&library.path))?;
                // A library that defines no versions at all satisfies every need.
                let versioned = !musl && !dependency.versions.is_empty();
                let mut needs = library.requires.iter().filter(|need| versioned && need.library == *name);
                if let Some(need) = needs.find(|need| !dependency.versions.contains(&need.version)) {
                    return Err(LoadError::Version { need: need.clone(), needed_by: library.path.clone() });
                }
                if is_new {
                    let requester = requester.loading(&dependency.path, &dependency.needs, musl);
                    queue.push_back((dependency, requester));
                }
            }
            new.push(library);
        }

        let own = self.with_dependencies(vec![first.clone()]);
        let mut exports = self.symbols.to_vec();
        exports.retain(|name| own.iter().any(|library| library.defines(name) == Ok(true)));
        self.check_symbols(&new, own)?;
        let added = |library: &Rc<Facts>| {
            let unloaded = library.unloaded.as_ref()?;
            Some(Added {
                path: library.path.clone(),
                file: unloaded.file.clone(),
                demands: unloaded.demands.clone(),
            })
        };
        let added = new.iter().filter_map(added).collect();
        self.opened.extend(new);
        Ok(Opened {
            path: first.path.clone(),
            exports,
            added,
            doubts: std::mem::take(&mut self.doubts),
            requester,
        })
    }

    fn check_demands(&mut self, library: &Facts) -> Result<(), LoadError> {
        let Some(unloaded) = &library.unloaded else { return Ok(()) };
        let glibc = self.present("libc.so.6".as_ref());
        let (maps, musl) = (self.maps, self.search.musl);
        Host { maps, glibc: glibc.as_deref(), musl, variables: &self.variables }.check(
            &library.path,
            unloaded,
            &mut self.doubts,
        )
    }

    fn check_symbols(&mut self, new: &[Rc<Facts>], mut searched: Vec<Rc<Facts>>) -> Result<(), LoadError> {
        // ROCm opens its SDK globally, so what came before counts too.
        searched.extend(self.opened.iter().cloned());
        searched.extend(self.linked_in());
        let mut seen = HashSet::new();
        searched.retain(|library| seen.insert(Rc::as_ptr(library)));
        let (maps, view) = (self.maps, self.view);
        let all_loaded = || {
            let objects = maps.objects();
            // Code that is no ELF object, such as a compiler's cache, defines nothing.
            let read = objects.iter().filter_map(|object| Facts::in_memory(maps, view, object));
            (objects.len() <= MOST_LIBRARIES).then(|| read.collect())
        };
        let binds_now = self.variables.filled("LD_BIND_NOW").is_some();
        Scope { searched, all_loaded: &all_loaded, binds_now }.check(new, &mut self.doubts)
    }

    /// The program, its preloads, and all that they depend on.
    fn linked_in(&mut self) -> Vec<Rc<Facts>> {
        let mut roots = Vec::from_iter(self.program.clone());
        for preload in preloads(&self.variables) {
            let object = self.view.find(&preload).ok().and_then(|entry| self.loaded_from(&entry));
            roots.extend(object.map(Rc::new).or_else(|| self.present(&preload)));
        }
        self.with_dependencies(roots)
    }

    /// `libraries` and what they depend on, as far as that is loaded.
    fn with_dependencies(&mut self, mut libraries: Vec<Rc<Facts>>) -> Vec<Rc<Facts>> {
        let (mut next, mut seen) = (0, HashSet::new());
        while let Some(library) = libraries.get(next).cloned() {
            for name in &library.needs.libraries {
                if seen.len() < MOST_LIBRARIES && seen.insert(name.clone()) {
                    libraries.extend(self.present(name));
                }
            }
            next += 1;
        }
        libraries
    }

    /// The library that serves `name`, and whether it is yet to be loaded.
    fn provide(
        &mut self,
        name: &OsStr,
        requester: &Requester,
        needed_by: Option<&Path>,
    ) -> Result<(Rc<Facts>, bool), LoadError> {
        if let Some(facts) = self.present(name) {
            return Ok((facts, false));
        }
        if self.known.len() > 2 * MOST_LIBRARIES {
            return Err(LoadError::Unknown(format!("it has over {MOST_LIBRARIES} dependencies")));
        }
        let facts = if name.as_bytes().contains(&b'/') {
            self.read_file(Path::new(name))?
        } else {
            self.look_for(name, requester, needed_by)?
        };
        let is_new = facts.unloaded.is_some();
        Ok((self.remember(name, facts), is_new))
    }

    fn remember(&mut self, name: &OsStr, facts: Facts) -> Rc<Facts> {
        let facts = Rc::new(facts);
        for name in [Some(name), facts.soname.as_deref()].into_iter().flatten() {
            self.known.entry(name.into()).or_insert_with(|| facts.clone());
        }
        facts
    }

    /// The library that the loader knows by `name` without a search.
    fn present(&mut self, name: &OsStr) -> Option<Rc<Facts>> {
        if let Some(facts) = self.known.get(name) {
            return Some(facts.clone());
        }
        let facts = self.loaded(name)?;
        Some(self.remember(name, facts))
    }

    /// The loaded library whose `DT_SONAME`, or for lack of one whose file's name, is `name`.
    fn loaded(&self, name: &OsStr) -> Option<Facts> {
        let maps = self.maps;
        let read = |object: &Object| Facts::in_memory(maps, self.view, object);
        if self.search.musl && name.as_bytes().starts_with(b"libc.") {
            return maps.objects().iter().find(|object| Libc::is_named_so(&object.file)).and_then(read);
        }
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

    /// The loaded library whose file is `entry`. The loader loads no file twice.
    fn loaded_from(&self, entry: &Entry) -> Option<Facts> {
        let maps = self.maps;
        if self.program.as_ref().is_some_and(|program| program.path == entry.path) {
            return None;
        }
        let is_it = |object: &&Object| {
            !object.file.deleted && self.view.inside(&object.file.path).as_ref() == Some(&entry.path)
        };
        Facts::in_memory(maps, self.view, maps.objects().iter().find(is_it)?)
    }

    fn look_for(
        &mut self,
        name: &OsStr,
        requester: &Requester,
        needed_by: Option<&Path>,
    ) -> Result<Facts, LoadError> {
        let (mut unknown, mut late) = (None, None::<PathBuf>);
        for path in self.search.places(name, requester) {
            self.attempts += 1;
            if self.attempts > MOST_ATTEMPTS {
                return Err(LoadError::Unknown(format!("its search paths hold over {MOST_ATTEMPTS} places")));
            }
            let entry = match self.view.find(&path) {
                Ok(entry) if self.view.allows(Access::Read, &entry) != Some(false) => entry,
                Err(error @ PathError::Unknown(_)) => {
                    unknown = Some(format!("{} {error}", for_terminal(&path)));
                    continue;
                }
                _ => continue,
            };
            if let Some(directory) = path.parent().filter(|directory| self.search.came_late(directory)) {
                late.get_or_insert_with(|| directory.into());
                continue;
            }
            match self.read_entry(&entry, &path) {
                // The loader passes over a library for another machine.
                Err(Unfit::Elf(ElfError::WrongMachine)) => {}
                result => {
                    self.doubts.extend(late.map(|directory| {
                        let (name, directory) = (for_terminal(name), for_terminal(directory));
                        format!("{name} may also come from {directory}, which was made after the job started")
                    }));
                    return result.map_err(|unfit| unfit.at(&path));
                }
            }
        }
        let missing =
            LoadError::NotFound { name: name.into(), needed_by: needed_by.map(Path::to_owned), late };
        let doubt = requester.vague
            || self.explicit
            || self.search.is_vague()
            || self.may_know_otherwise(name, requester);
        Err(unknown
            .or_else(|| doubt.then(|| format!("{missing}, as far as that can be worked out")))
            .map_or(missing, LoadError::Unknown))
    }

    /// Whether a loaded object has `name` as its `DT_SONAME` under an unrelated file name, or hands
    /// down an RPATH that holds it: who loaded whom cannot be seen from outside.
    fn may_know_otherwise(&self, name: &OsStr, requester: &Requester) -> bool {
        let maps = self.maps;
        let holds = |directory: &PathBuf| {
            self.view.find(directory.join(name)).is_ok() && !self.search.came_late(directory)
        };
        let objects = maps.objects().iter().take(MOST_LIBRARIES);
        objects.filter_map(|object| Library::of(maps, object).ok()).any(|library| {
            library.image.soname().is_ok_and(|soname| soname.as_deref() == Some(name))
                || (requester.uses_rpath()
                    && self.caller(&library).requester.rpath.iter().take(64).any(holds))
        })
    }

    fn read_file(&self, path: &Path) -> Result<Facts, LoadError> {
        self.read_entry(&find(self.view, path)?, path).map_err(|unfit| unfit.at(path))
    }

    fn read_entry(&self, entry: &Entry, path: &Path) -> Result<Facts, Unfit> {
        self.loaded_from(entry).map_or_else(|| Facts::on_disk(self.view, entry, path), Ok)
    }
}

fn find(view: &View, path: &Path) -> Result<Entry, LoadError> {
    view.find(path).map_err(|error| match error {
        PathError::Missing => LoadError::Absent(path.into()),
        PathError::Barred(_) => LoadError::Unusable { path: path.into(), why: error.to_string() },
        PathError::Unknown(_) => LoadError::Unknown(format!("{} {error}", for_terminal(path))),
    })
}

/// The entries of `LD_PRELOAD`.
pub fn preloads(variables: &Environment) -> Vec<OsString> {
    let list = variables.get("LD_PRELOAD").unwrap_or_default().as_bytes();
    let entries = list.split(|b| b": ".contains(b)).filter(|entry| !entry.is_empty());
    entries.take(64).map(|entry| OsStr::from_bytes(entry).into()).collect()
}
