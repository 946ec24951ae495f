//! What matters to a loader of one library, loaded or on disk.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::FsFlags;

use super::{Library, LoadError};
use crate::elf::{Demands, ElfError, Image, Needs, References, Source, VersionNeed};
use crate::process::{Access, Entry, Maps, Object, View};
use crate::text::for_terminal;

type Definitions = Box<dyn Fn(&str) -> Result<bool, ElfError>>;

/// One library or program.
pub struct Facts {
    /// Its path as the loader spells it, from which `$ORIGIN` follows.
    pub path: PathBuf,
    pub soname: Option<OsString>,
    pub needs: Needs,
    /// The symbol versions that it defines.
    pub versions: HashSet<OsString>,
    pub requires: Vec<VersionNeed>,
    /// What loading it takes, unless it is loaded.
    pub unloaded: Option<Unloaded>,
    definitions: Definitions,
}

/// A file that is yet to be loaded.
pub struct Unloaded {
    /// Its path with no links in it.
    pub file: PathBuf,
    /// Whether `dlopen` takes its kind of file.
    pub can_be_opened: bool,
    pub demands: Demands,
    pub references: Result<References, ElfError>,
}

/// What is wrong with one file.
pub enum Unfit {
    Because(String),
    Elf(ElfError),
    Unread(std::io::Error),
}

impl Unfit {
    /// The error of loading it by `path`.
    pub fn at(self, path: &Path) -> LoadError {
        match self {
            Self::Because(why) => LoadError::Unusable { path: path.into(), why },
            Self::Elf(error) => {
                LoadError::Unusable { path: path.into(), why: format!("cannot be loaded: {error}") }
            }
            Self::Unread(error) => {
                LoadError::Unknown(format!("{} cannot be checked: {error}", for_terminal(path)))
            }
        }
    }
}

impl Facts {
    fn of(
        image: Image<impl Source + 'static>,
        path: PathBuf,
        unloaded: Option<Unloaded>,
    ) -> Result<Self, ElfError> {
        Ok(Self {
            path,
            soname: image.soname()?,
            needs: image.needs()?,
            versions: image.versions_defined()?.into_iter().collect(),
            requires: image.versions_needed()?,
            unloaded,
            definitions: Box::new(move |name| image.defines(name)),
        })
    }

    /// Reads a loaded object from memory.
    pub fn in_memory(maps: &Maps, view: &View, object: &Object) -> Option<Self> {
        let library = Library::holding(maps, object, object.code.first()?.start).ok()?;
        Self::of(library.image, view.inside(&object.file.path).unwrap_or_default(), None).ok()
    }

    /// Reads the file `entry`, which was found at `path`.
    pub fn on_disk(view: &View, entry: &Entry, path: &Path) -> Result<Self, Unfit> {
        let unfit = |why: &str| Err(Unfit::Because(why.into()));
        if !entry.is_file() {
            return unfit("is not a regular file");
        }
        if view.allows(Access::Read, entry) == Some(false) {
            return unfit(&format!("is not readable for the job's user, uid {}", view.user.uid));
        }
        if entry.is_mounted(FsFlags::ST_NOEXEC) {
            return unfit("is on a noexec mount");
        }
        let bytes = entry.source().map_err(Unfit::Unread)?;
        let demands = Demands::read(&bytes).map_err(Unfit::Elf)?;
        let image = Image::from_file(bytes).map_err(Unfit::Elf)?;
        if image.headers().file_size() > entry.stat.st_size as u64 {
            return unfit("is cut short");
        }
        let unloaded = Unloaded {
            file: entry.path.clone(),
            can_be_opened: image.can_be_opened(),
            demands,
            references: image.references(),
        };
        // $ORIGIN is the directory as the path spells it, not the one that a link leads to.
        Self::of(image, view.absolute(path), Some(unloaded)).map_err(Unfit::Elf)
    }

    /// Whether a reference to `name` could be bound to it.
    pub fn defines(&self, name: &str) -> Result<bool, ElfError> {
        (self.definitions)(name)
    }
}
