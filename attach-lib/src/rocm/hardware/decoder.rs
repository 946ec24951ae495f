//! Finds the library that decodes thread traces. Without it, `--att` aborts the job at output time.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::problem::{Cause, Problem, fix};
use crate::process::{Access, Environment, View};
use crate::rocm::loading::libraries::{any_version, entries};
use crate::rocm::names::{ATT_LIBRARY_PATH, DECODER_LIBRARY, DECODER_ROOT};
use crate::rocm::options::option;
use crate::text::{clipped, for_terminal};

/// How many names are looked at below one directory that was named.
const MOST_NAMES: usize = 20_000;
/// How many directories of a list are searched, and how many of them a refusal shows.
const MOST_PLACES: usize = 4096;
const MOST_SHOWN: usize = 8;

/// A trace decoder, as the process whose view was searched would spell it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoder {
    /// The directory that holds it, which is the value for `ROCPROF_ATT_LIBRARY_PATH`.
    pub directory: PathBuf,
    /// The library.
    pub file: PathBuf,
    /// What led to it: an option, a variable, or "the ROCm install".
    pub via: &'static str,
}

/// Where a decoder is looked for, in the order of the fields.
#[derive(Clone, Copy, Debug)]
pub struct DecoderSearch<'a> {
    /// The file system to search: a job's, or our own.
    pub view: &'a View,
    /// The directories of `--att-library-path`. If there are any, nothing else is searched.
    pub explicit: &'a [PathBuf],
    /// Has `ROCPROF_ATT_LIBRARY_PATH` and `ROCPROFILER_SDK_TRACE_DECODER_ROOT`, and for the very
    /// end `LD_LIBRARY_PATH`.
    pub environment: &'a Environment,
    /// The library directories of the ROCm install.
    pub libraries: &'a [PathBuf],
}

/// A directory to search.
struct Place {
    directory: PathBuf,
    via: &'static str,
    /// Whether it was named for this purpose, so that the directories below it count too.
    named: bool,
}

impl Decoder {
    /// Whether it lacks the unversioned name, which is the only one that some releases try.
    pub fn is_versioned_only(&self) -> bool {
        !self.file.ends_with(DECODER_LIBRARY)
    }

    /// The decoder in exactly this directory, if the process may read it.
    pub fn within(view: &View, directory: &Path, via: &'static str) -> Option<Self> {
        let directory = view.absolute(directory);
        let file = any_version(view, &directory.join(DECODER_LIBRARY))?;
        let entry = view.find(&file).ok()?;
        (entry.is_file() && view.allows(Access::Read, &entry) != Some(false)).then_some(Self {
            directory,
            file,
            via,
        })
    }
}

impl DecoderSearch<'_> {
    /// The first decoder found, or a problem that says where it was looked for.
    pub fn find(&self) -> Result<Decoder, Problem> {
        let places = self.places();
        places.iter().find_map(|place| self.search(place)).ok_or_else(|| {
            let looked = places.iter().take(MOST_SHOWN).map(|place| {
                format!("Not in {} ({}).", clipped(&for_terminal(&place.directory), 200), place.via)
            });
            let more = places.len().checked_sub(MOST_SHOWN).filter(|more| *more > 0);
            Problem::new(Cause::Library, format!("the trace decoder {DECODER_LIBRARY} was not found"))
                .details(looked)
                .details(more.map(|more| format!("Nor in {more} more directories.")))
                .fix(fix![
                    "install rocprof-trace-decoder where the job runs, or name its directory with ",
                    option("att-library-path"),
                    "."
                ])
        })
    }

    fn places(&self) -> Vec<Place> {
        let place = |via, named| move |directory| Place { directory, via, named };
        if !self.explicit.is_empty() {
            return self.explicit.iter().cloned().map(place("--att-library-path", true)).collect();
        }
        let listed = |name: &'static str, named| {
            let list = entries(self.environment.get(name).unwrap_or_default());
            let most = if named { MOST_SHOWN } else { MOST_PLACES };
            list.into_iter().take(most).map(PathBuf::from).map(place(name, named))
        };
        listed(ATT_LIBRARY_PATH, true)
            .chain(listed(DECODER_ROOT, true))
            .chain(self.libraries.iter().cloned().map(place("the ROCm install", false)))
            .chain(listed("LD_LIBRARY_PATH", false))
            .collect()
    }

    /// Searches one place, nearest directories first.
    fn search(&self, place: &Place) -> Option<Decoder> {
        let is_the_file = |name: &OsStr| name.as_encoded_bytes().starts_with(DECODER_LIBRARY.as_bytes());
        let start = match place.directory.file_name() {
            Some(name) if is_the_file(name) => place.directory.parent()?,
            _ => &place.directory,
        };
        if !place.named {
            return Decoder::within(self.view, start, place.via);
        }
        let (mut queue, mut seen, mut budget) =
            (VecDeque::from([start.to_owned()]), HashSet::new(), MOST_NAMES);
        while let Some(directory) = queue.pop_front() {
            let Ok(entry) = self.view.find(&directory) else { continue };
            if !entry.is_directory() || !seen.insert(entry.id()) {
                continue;
            }
            if let Some(decoder) = Decoder::within(self.view, &directory, place.via) {
                return Some(decoder);
            }
            let mut names = if budget > 0 { entry.names() } else { Vec::new() };
            names.sort();
            names.truncate(budget);
            budget -= names.len();
            queue.extend(names.into_iter().map(|name| directory.join(name)));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::Process;

    fn tree(files: &[&str]) -> (tempfile::TempDir, View) {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let view = View::of(&Process::ours().unwrap()).unwrap();
        (root, view)
    }

    #[test]
    fn places_are_searched_in_order() {
        let files =
            ["option", "variable", "root/lib", "install", "path"].map(|d| format!("{d}/{DECODER_LIBRARY}"));
        let (root, view) = tree(&files.each_ref().map(String::as_str));
        let at = |path: &str| root.path().join(path);
        let path = std::env::join_paths([at("x"), at("path")]).unwrap().into();
        let variables =
            [(ATT_LIBRARY_PATH, at("variable")), (DECODER_ROOT, at("root")), ("LD_LIBRARY_PATH", path)];
        let search = DecoderSearch {
            view: &view,
            explicit: &[],
            environment: &variables.into_iter().collect(),
            libraries: &[at("install")],
        };
        let explicit = DecoderSearch { explicit: &[at("x"), at("option")], ..search };
        assert_eq!(explicit.find().unwrap().directory, at("option"));
        std::fs::remove_file(root.path().join(&files[0])).unwrap();
        assert!(explicit.find().unwrap_err().to_string().contains("/option (--att-library-path)"));
        for file in &files[1..] {
            assert_eq!(search.find().unwrap().file, at(file));
            std::fs::remove_file(root.path().join(file)).unwrap();
        }
        assert_eq!(search.find().unwrap_err().details.len(), 5);
    }

    #[test]
    fn a_named_place_may_be_the_file_or_far_above_it_and_may_hold_a_loop() {
        let (root, view) = tree(&["a/b/c/librocprof-trace-decoder.so.0.1"]);
        std::os::unix::fs::symlink(".", root.path().join("a/again")).unwrap();
        for named in ["a", "a/b/c/librocprof-trace-decoder.so.0.1"] {
            let environment = &Environment::default();
            let search = DecoderSearch {
                view: &view,
                explicit: &[root.path().join(named)],
                environment,
                libraries: &[],
            };
            let decoder = search.find().unwrap();
            assert_eq!(decoder.directory, root.path().join("a/b/c"));
            assert!(decoder.is_versioned_only());
        }
    }
}
