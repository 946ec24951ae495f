//! The target checks about where a job's ROCm libraries come from.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::prelude::*;
use crate::doctor::viewpoint::Viewpoint;
use crate::elf::Needs;
use crate::process::{Environment, Maps, Object};
use crate::resolve::{Library, LoaderCache, Via, preloads};
use crate::rocm::install::{HIP_LIBRARY, HSA_LIBRARY, Install, listed};
use crate::rocm::names;

const PARTS: [(&str, &str); 6] = [
    ("HIP", HIP_LIBRARY),
    ("HSA", HSA_LIBRARY),
    ("register", names::REGISTER_LIBRARY),
    ("attach", names::ATTACH_LIBRARY),
    ("SDK", names::SDK_LIBRARY),
    ("tool", "librocprofiler-sdk-tool.so"),
];
/// Of one library, and of the objects and search directories that are asked what led to it.
const MOST_COPIES: usize = 3;
const MOST_OBJECTS: usize = 512;
const MOST_DIRECTORIES: usize = 4096;

/// A job's loaded libraries, in its own view.
struct Loaded<'a> {
    maps: &'a Maps,
    viewpoint: &'a Viewpoint,
}

impl<'a> Loaded<'a> {
    fn of(cx: &Context<'a>) -> Result<Self, Box<Finding>> {
        let selected = cx.require_selected()?;
        let seen = selected.maps.as_ref().zip(selected.viewpoint.as_ref());
        seen.map(|(maps, viewpoint)| Self { maps, viewpoint })
            .ok_or_else(|| warn("the job's files cannot be seen from here").into())
    }

    fn copies(&self, name: &'static str) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.maps.objects().iter().filter(move |object| object.file.is_called(name)).take(MOST_COPIES)
    }

    fn path(&self, object: &Object) -> PathBuf {
        self.viewpoint.view.inside(&object.file.path).unwrap_or_else(|| object.file.path.clone())
    }

    /// A library's path, and what led the loader to it.
    fn describe(&self, object: &Object) -> String {
        let origin = self.origin(object).unwrap_or_else(|| "its path or a default directory".into());
        format!("{}, by {origin}", clipped(&for_terminal(self.path(object)), 400))
    }

    /// Who loaded whom cannot be seen from outside, so this is the first rule of the loader's that fits.
    fn origin(&self, object: &Object) -> Option<String> {
        let view = &self.viewpoint.view;
        let file = view.find(self.path(object)).ok()?;
        let soname = Library::of(self.maps, object).ok().and_then(|library| library.image.soname().ok()?);
        let name = soname.or_else(|| file.path.file_name().map(Into::into))?;
        let is_it = |path: &Path| view.find(path).is_ok_and(|found| found.id() == file.id());

        // The loader read these at start-up. The live values serve where that copy is wiped.
        let at_start = Environment::at_start(self.maps.process()).unwrap_or_default();
        let holder =
            |name| if at_start.filled(name).is_some() { &at_start } else { &self.viewpoint.variables };
        if preloads(holder("LD_PRELOAD")).iter().any(|entry| is_it(entry.as_ref())) {
            return Some("LD_PRELOAD".into());
        }

        let objects = self.maps.objects().iter().take(MOST_OBJECTS).filter(|other| *other != object);
        let needs_of = |other| Library::of(self.maps, other).ok()?.image.needs().ok();
        let mut askers: Vec<_> = objects.filter_map(|one| Some((self.path(one), needs_of(one)?))).collect();
        askers.sort_by_key(|(_, needs)| !needs.libraries.contains(&name));
        let through = |via: Via, list: fn(&Needs) -> Option<&OsStr>| {
            // An RPATH is handed down, and a RUNPATH serves only the object that has it.
            let askers =
                askers.iter().filter(|(_, needs)| via == Via::Rpath || needs.libraries.contains(&name));
            let places = askers.flat_map(|(path, needs)| {
                directories(list(needs), path).map(move |directory| (path, directory))
            });
            let (path, _) =
                places.take(MOST_DIRECTORIES).find(|(_, directory)| is_it(&directory.join(&name)))?;
            Some(format!("the {via} of {}", clipped(&for_terminal(path), 400)))
        };
        let by_variable = || {
            let list = listed(holder("LD_LIBRARY_PATH"), "LD_LIBRARY_PATH");
            list.iter().any(|directory| is_it(&directory.join(&name))).then(|| Via::LibraryPath.to_string())
        };
        let by_cache = || {
            let bytes = view.find("/etc/ld.so.cache").ok()?.read_start(LoaderCache::LONGEST).ok()?;
            let cached = LoaderCache::parse(&bytes)?.paths(&name).take(16).any(is_it);
            cached.then(|| Via::Cache.to_string())
        };
        through(Via::Rpath, |needs| needs.rpath.as_deref())
            .or_else(by_variable)
            .or_else(|| through(Via::Runpath, |needs| needs.runpath.as_deref()))
            .or_else(by_cache)
    }
}

/// The directories in a search path of the object at `owner`.
fn directories<'a>(list: Option<&'a OsStr>, owner: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    list.into_iter().flat_map(std::env::split_paths).map(move |entry| {
        let rest = entry.strip_prefix("$ORIGIN").or_else(|_| entry.strip_prefix("${ORIGIN}"));
        rest.map_or_else(|_| entry.clone(), |rest| owner.parent().unwrap_or(owner).join(rest))
    })
}

pub(super) fn one_install(cx: &Context<'_>) -> CheckResult {
    let loaded = Loaded::of(cx)?;
    let parts: Vec<_> =
        PARTS.iter().flat_map(|(part, name)| loaded.copies(name).map(move |object| (part, object))).collect();
    let installs: Vec<_> = parts
        .iter()
        .map(|(_, object)| Install::holding(&loaded.viewpoint.view, &loaded.path(object)))
        .collect();
    let first = installs.first().ok_or_else(|| blocked_by("target.entry-points"))?;
    if installs.iter().all(|install| install.is_same(first)) {
        return Ok(pass(format!("all are from {}", for_terminal(&first.root))));
    }
    Ok(warn(format!("pid {} mixes libraries of different ROCm installs", loaded.maps.process().pid()))
        .details(parts.iter().map(|(part, object)| format!("{part}: {}", loaded.describe(object))))
        .fix(
            "if its traces are empty or it crashes, start it with the search paths above leading to one \
             install.",
        ))
}

pub(super) fn registration(cx: &Context<'_>) -> CheckResult {
    let loaded = Loaded::of(cx)?;
    let registers = |object: &Object| {
        let Ok(library) = Library::of(loaded.maps, object) else { return true };
        let is_register = |name: &std::ffi::OsString| name.as_bytes().starts_with(b"librocprofiler-register");
        library.image.needs().is_ok_and(|needs| needs.libraries.iter().any(is_register))
            || library.function(names::REGISTER_TABLE).is_ok()
    };
    let runtimes =
        PARTS[..2].iter().flat_map(|(part, name)| loaded.copies(name).map(move |object| (*part, object)));
    let (good, silent): (Vec<_>, Vec<_>) = runtimes.partition(|(_, object)| registers(object));
    let Some((part, _)) = silent.first() else {
        let linked = "each loaded runtime links the register library";
        return Ok(pass(if good.is_empty() { "neither runtime is loaded" } else { linked }));
    };
    let pid = loaded.maps.process().pid();
    Ok(warn(format!("the {part} runtime of pid {pid} was built without profiler registration"))
        .details(silent.iter().map(|(part, object)| format!("{part}: {}", loaded.describe(object))))
        .detail(format!("It does not link {}, so a trace will lack its calls.", names::REGISTER_LIBRARY))
        .fix("start the job on AMD's build of that runtime."))
}
