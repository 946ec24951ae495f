//! What AMD's report tools need. An attach needs none of it, so nothing here fails.

use std::path::PathBuf;
use std::process::Command;

use super::prelude::*;
use crate::doctor::facts::package_directories;
use crate::rocm::install::on_path;

const fn module(id: &'static str, title: &'static str, run: fn(&Context<'_>) -> CheckResult) -> Check {
    Check::new(id, title, run).after(&["python.interpreter"]).probing(Probe::Process)
}

pub(super) const CHECKS: &[Check] = &[
    Check::new("python.interpreter", "Python 3 runs", interpreter).probing(Probe::Process),
    module("python.sqlite3", "sqlite3 imports, to read rocpd results", |cx| imports(cx, "sqlite3", None)),
    module("python.ctypes", "ctypes imports, for AMD's front ends", |cx| imports(cx, "ctypes", None)),
    module("python.yaml", "yaml imports, for YAML input files", |cx| imports(cx, "yaml", Some("pyyaml"))),
    module("python.pandas", "pandas imports, for rocpd's summaries", |cx| {
        imports(cx, "pandas", Some("pandas"))
    }),
    module("python.otf2", "otf2 imports, to convert results to OTF2", |cx| imports(cx, "otf2", Some("otf2"))),
    module("python.rocprofv3", "AMD's rocprofv3 package imports", package),
];

/// Drops the working directory from the search path, adds the arguments after the first, and imports that.
const IMPORT: &str =
    "import sys; sys.path[:] = [p for p in sys.path if p] + sys.argv[2:]; __import__(sys.argv[1])";
const VERSION: &str = "import sys; print('%d.%d.%d' % sys.version_info[:3])";

/// The interpreter that AMD's tools would run on: the wheel's own, or the one on `PATH`.
fn python(cx: &Context<'_>) -> Result<PathBuf, Box<Finding>> {
    let own = cx.runnable_rocm().ok().and_then(Rocm::python);
    let missing = warn("there is no python3 on PATH")
        .detail("AMD's report tools need it; rocattach does not.")
        .fix("install Python 3 where you will read the results.");
    Ok(own.or_else(|| on_path(&cx.us.view, &cx.us.variables, "python3")).ok_or(missing.blocking())?)
}

fn script(cx: &Context<'_>, text: &str) -> Result<Command, Box<Finding>> {
    let mut command = children::command(cx, python(cx)?);
    command.args(["-c", text]);
    Ok(command)
}

fn interpreter(cx: &Context<'_>) -> CheckResult {
    // Without AMD's tools there is nothing here that needs Python.
    if !cx.shared.python_is_named {
        cx.runnable_rocm()?;
    }
    let path = for_terminal(python(cx)?);
    let finished = children::run_ok(cx, &mut script(cx, VERSION)?, &path, Warn)?;
    Ok(pass(format!("{path} is Python {}", clipped(finished.stdout.trim(), 20))))
}

fn import(cx: &Context<'_>, name: &str, further: &[PathBuf]) -> Result<(), Box<Finding>> {
    let finished = children::run(cx, script(cx, IMPORT)?.arg(name).args(further), "Python", Warn)?;
    if finished.succeeded() {
        return Ok(());
    }
    if finished.stderr.contains(&format!("No module named '{name}'")) {
        return Err(warn(format!("{name} is not installed")).into());
    }
    let finding = warn(format!("importing {name} {}", children::ending(cx, &finished)));
    Err(children::explained(cx, finding, &finished).into())
}

fn imports(cx: &Context<'_>, name: &str, package: Option<&str>) -> CheckResult {
    let python = quoted(python(cx)?);
    let Err(finding) = import(cx, name, &[]) else { return Ok(pass(format!("{name} imports"))) };
    if finding.status == CheckStatus::Skip {
        return Err(finding);
    }
    Ok(match package {
        Some(package) => {
            finding.fix("for AMD's report tools:").command(format!("{python} -m pip install {package}"))
        }
        None => finding.fix(format!("for AMD's report tools, use a Python that was built with {name}.")),
    })
}

fn package(cx: &Context<'_>) -> CheckResult {
    let rocm = cx.runnable_rocm()?;
    let imported = import(cx, "rocprofv3", &package_directories(cx, rocm));
    Ok(imported
        .map_or_else(|finding| rocm.repair("rocprofiler-sdk", *finding), |()| pass("rocprofv3 imports")))
}
