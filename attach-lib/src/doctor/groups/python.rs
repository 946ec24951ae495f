//! What AMD's report tools need. An attach needs none of it, so nothing here fails.

use std::path::PathBuf;
use std::process::Command;

use crate::doctor::check::{Check, Finding, Probe, Status, Verdict, pass, warn};
use crate::doctor::children;
use crate::doctor::rocm::Rocm;
use crate::doctor::site::Site;
use crate::rocm::install::on_path;
use crate::text::{clipped, quoted, shown};

const fn module(id: &'static str, title: &'static str, run: fn(&Site<'_>) -> Verdict) -> Check {
    Check::new(id, title, run).after(&["python.interpreter"]).probing(Probe::Process)
}

pub(super) const CHECKS: &[Check] = &[
    Check::new("python.interpreter", "Python 3 runs", interpreter).probing(Probe::Process),
    module("python.sqlite3", "sqlite3 imports, to read rocpd results", |site| imports(site, "sqlite3", None)),
    module("python.ctypes", "ctypes imports, for AMD's front ends", |site| imports(site, "ctypes", None)),
    module("python.yaml", "yaml imports, for YAML input files", |site| imports(site, "yaml", Some("pyyaml"))),
    module("python.pandas", "pandas imports, for rocpd's summaries", |site| {
        imports(site, "pandas", Some("pandas"))
    }),
    module("python.otf2", "otf2 imports, to convert results to OTF2", |site| {
        imports(site, "otf2", Some("otf2"))
    }),
    module("python.rocprofv3", "AMD's rocprofv3 package imports", package),
];

/// Drops the working directory from the search path, adds the arguments after the first, and imports that.
const IMPORT: &str =
    "import sys; sys.path[:] = [p for p in sys.path if p] + sys.argv[2:]; __import__(sys.argv[1])";
const VERSION: &str = "import sys; print('%d.%d.%d' % sys.version_info[:3])";

/// The interpreter that AMD's tools would run on: the wheel's own, or the one on `PATH`.
fn python(site: &Site<'_>) -> Result<PathBuf, Box<Finding>> {
    let own = site.runnable_rocm().ok().and_then(Rocm::python);
    own.or_else(|| on_path(&site.us.view, &site.us.variables, "python3")).ok_or_else(|| {
        warn("there is no python3 on PATH")
            .detail("AMD's report tools need it; rocattach does not.")
            .fix("install Python 3 where you will read the results.")
            .blocking()
            .into()
    })
}

fn script(site: &Site<'_>, text: &str) -> Result<Command, Box<Finding>> {
    let mut command = children::command(site, python(site)?);
    command.args(["-c", text]);
    Ok(command)
}

fn interpreter(site: &Site<'_>) -> Verdict {
    // Without AMD's tools there is nothing here that needs Python.
    if !site.asks_for("python") {
        site.runnable_rocm()?;
    }
    let path = shown(python(site)?);
    let ran = children::succeed(site, &mut script(site, VERSION)?, &path, Status::Warn)?;
    Ok(pass(format!("{path} is Python {}", clipped(ran.stdout.trim(), 20))))
}

fn import(site: &Site<'_>, name: &str, further: &[PathBuf]) -> Result<(), Box<Finding>> {
    let ran = children::run(site, script(site, IMPORT)?.arg(name).args(further), "Python", Status::Warn)?;
    match () {
        () if ran.succeeded() => Ok(()),
        () if ran.stderr.contains(&format!("No module named '{name}'")) => {
            Err(warn(format!("{name} is not installed")).into())
        }
        () => Err(children::explained(
            site,
            warn(format!("importing {name} {}", children::ending(site, &ran))),
            &ran,
        )
        .into()),
    }
}

fn imports(site: &Site<'_>, name: &str, package: Option<&str>) -> Verdict {
    let python = quoted(python(site)?);
    let mend = |finding: Box<Finding>| match package {
        _ if finding.status == Status::Skip => *finding,
        Some(package) => {
            finding.fix("for AMD's report tools:").command(format!("{python} -m pip install {package}"))
        }
        None => finding.fix(format!("for AMD's report tools, use a Python that was built with {name}.")),
    };
    Ok(import(site, name, &[]).map_or_else(mend, |()| pass(format!("{name} imports"))))
}

/// The directories in which an install keeps its Python packages.
fn package_directories(site: &Site<'_>, rocm: &Rocm<'_>) -> Vec<PathBuf> {
    let mut names = site.us.view.find(&rocm.install.lib).map(|lib| lib.names()).unwrap_or_default();
    names.retain(|name| name.as_encoded_bytes().starts_with(b"python3"));
    names.sort();
    names.into_iter().take(32).map(|name| rocm.install.lib.join(name).join("site-packages")).collect()
}

fn package(site: &Site<'_>) -> Verdict {
    let rocm = site.runnable_rocm()?;
    let imported = import(site, "rocprofv3", &package_directories(site, rocm));
    Ok(imported
        .map_or_else(|finding| rocm.repair("rocprofiler-sdk", *finding), |()| pass("rocprofv3 imports")))
}

/// Why Python did not find `module`, if it is AMD's and the install shows why.
pub(in crate::doctor) fn missing_package(site: &Site<'_>, module: &str) -> Option<String> {
    let (rocm, name) =
        (site.rocm().ok()?, module.split('.').next().filter(|name| ["rocprofv3", "rocpd"].contains(name))?);
    Some(
        match package_directories(site, rocm)
            .into_iter()
            .find(|directory| site.us.view.find(directory.join(name)).is_ok())
        {
            Some(directory) => format!("{} is not on PYTHONPATH", shown(directory)),
            None => format!("the install lacks its {name} package"),
        },
    )
}
