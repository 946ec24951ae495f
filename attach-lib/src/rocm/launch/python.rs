//! Where a Python interpreter would import PyTorch and ROCm from, worked out as its `site` module does.

use std::path::{Path, PathBuf};

use super::command::Program;
use super::surroundings::{Doubt, Surroundings, register_among};
use crate::process::View;
use crate::resolve::Loader;
use crate::rocm::install::listed;
use crate::rocm::loading::libraries::any_version;
use crate::rocm::names;
use crate::text::for_terminal;

/// Of `pyvenv.cfg` and `.pth` files, which have a few lines.
const LONGEST_FILE: u64 = 64 << 10;
const MOST_DIRECTORIES: usize = 1024;

/// One interpreter's search path for packages.
pub(super) struct Python<'a> {
    view: &'a View,
    directories: Vec<PathBuf>,
}

fn text_of(view: &View, path: &Path) -> Option<String> {
    let bytes = view.find(path).ok()?.read_start(LONGEST_FILE).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn names_in(view: &View, directory: &Path) -> Vec<String> {
    let names = view.find(directory).map(|directory| directory.names()).unwrap_or_default();
    let mut names: Vec<_> = names.into_iter().flat_map(|name| name.into_string()).collect();
    names.sort();
    names
}

/// The name of the interpreter's directory in `lib`, such as `python3.12`.
fn versioned_name(view: &View, file: &Path, prefix: &Path) -> Option<String> {
    let is_versioned = |name: &str| name.starts_with("python3.");
    if let Some(name) = file.file_name()?.to_str().filter(|name| is_versioned(name)) {
        return Some(name.into());
    }
    let mut names = names_in(view, &prefix.join("lib"));
    names.retain(|name| is_versioned(name));
    (names.len() == 1).then(|| names.remove(0))
}

impl<'a> Python<'a> {
    /// The search path of `program`, a Python that is given the option letters `options`.
    pub fn of(here: &'a Surroundings, program: &Program, options: &str) -> Result<Self, Doubt> {
        let view = &here.view;
        let variable = |name| if options.contains(['E', 'I']) { None } else { here.variables.filled(name) };
        let above = |path: &Path| path.ancestors().nth(2).unwrap_or(path).to_owned();
        let environment = above(&program.path);
        let configuration = text_of(view, &environment.join("pyvenv.cfg"))
            .or_else(|| text_of(view, &program.path.with_file_name("pyvenv.cfg")));
        let setting = |key: &str| {
            let mut pairs = configuration.as_ref()?.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
        };
        let base = match (variable("PYTHONHOME"), setting("home")) {
            (Some(home), _) => std::env::split_paths(home).next().unwrap_or_default(),
            (None, Some(bin)) => Path::new(bin).parent().unwrap_or(Path::new("/")).into(),
            (None, None) => above(&program.file),
        };
        let own = if configuration.is_some() { &environment } else { &base };
        let name = versioned_name(view, &program.file, own).ok_or_else(|| {
            Doubt::new(format!("The version of {} cannot be told", for_terminal(&program.path)))
        })?;

        let mut python = Self { view, directories: Vec::new() };
        if variable("PYTHONPATH").is_some() {
            python.directories = listed(&here.variables, "PYTHONPATH");
        }
        if configuration.is_some() {
            python.add_prefix(&environment, &name);
        }
        if setting("include-system-site-packages").is_some_and(|value| !value.eq_ignore_ascii_case("true")) {
            return Ok(python);
        }
        let home = here.variables.filled("HOME").map(|home| Path::new(home).join(".local"));
        let user = here.variables.filled("PYTHONUSERBASE").map(PathBuf::from).or(home);
        if let Some(user) = user
            && !options.contains(['s', 'I'])
            && variable("PYTHONNOUSERSITE").is_none()
        {
            python.add_prefix(&user, &name);
        }
        // A distribution's Python looks in /usr/local first, and Debian's has names of its own.
        if base == Path::new("/usr") {
            python.add_site(base.join("local/lib").join(&name).join("dist-packages"));
            python.add_site(base.join("lib/python3/dist-packages"));
            if view.find("/usr/lib/python3/dist-packages").is_err() {
                python.add_prefix(&base.join("local"), &name);
            }
        }
        python.add_prefix(&base, &name);
        Ok(python)
    }

    fn add_prefix(&mut self, prefix: &Path, name: &str) {
        for lib in ["lib64", "lib"] {
            self.add_site(prefix.join(lib).join(name).join("site-packages"));
        }
    }

    /// Adds a directory of packages, and those that its `.pth` files name.
    fn add_site(&mut self, site: PathBuf) {
        self.directories.push(site.clone());
        for name in names_in(self.view, &site).iter().filter(|name| name.ends_with(".pth")) {
            let text = text_of(self.view, &site.join(name)).unwrap_or_default();
            let is_path =
                |line: &&str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("import ");
            self.directories
                .extend(text.lines().map(str::trim_end).filter(is_path).map(|line| site.join(line)));
            self.directories.truncate(MOST_DIRECTORIES);
        }
    }

    /// The library directory of the package that `import name` would get, if that has one.
    fn libraries_of(&self, name: &str) -> Option<PathBuf> {
        let mut places = self.directories.iter().map(|directory| directory.join(name).join("lib"));
        places.find(|place| self.view.find(place).is_ok())
    }

    /// The register library that its packages bring or lead to, if they do. `loader` is the interpreter's.
    pub fn register(&self, loader: &mut Loader<'_>) -> Result<Option<PathBuf>, Doubt> {
        let torch = self.libraries_of("torch");
        let inside = |lib: &Path| any_version(self.view, &lib.join(names::REGISTER_LIBRARY));
        let wheel = || inside(&self.libraries_of("_rocm_sdk_core")?);
        if let Some(register) = torch.as_deref().and_then(inside).or_else(wheel) {
            return Ok(Some(register));
        }
        let Some(torch) = torch else { return Ok(None) };
        // PyTorch opens the first of these by hand, and its extension module needs the others.
        for name in ["libtorch_global_deps.so", "libtorch_cpu.so", "libtorch_hip.so"] {
            let path = torch.join(name);
            if self.view.find(&path).is_err() {
                continue;
            }
            let opened = loader.open(path.as_os_str(), None);
            let opened =
                opened.map_err(|error| Doubt::new(format!("PyTorch's ROCm cannot be told: {error}")))?;
            if let Some(register) = register_among(&opened) {
                return Ok(Some(register));
            }
        }
        Err(Doubt::new(format!("The PyTorch in {} does not seem to use one", for_terminal(&torch))))
    }
}
