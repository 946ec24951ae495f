//! `rocattach run`, and the advice to a PyTorch job, with a real Python and a stand-in libtorch.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::loading::command_in_fix;
use crate::support::{BINARY, Ran, Run, Running, capture, rocattach};
use elf_fixtures::{AMD_ROOT_VARIABLE, Cc, Install, scratch_dir};
use tempfile::TempDir;

const PYTHON: &str = "/usr/bin/python3";
const PATH: &str = "/usr/bin:/bin";
const REGISTER: &str = "librocprofiler-register.so.0";
const NOT_PRELOADED: &str = "register library is not preloaded";

/// As PyTorch's, it exports a tool's symbol, and starts the GPU runtime only when asked.
const LIBTORCH: &str = r#"#include "rocm.h"
    static void unprofiled(const char *kind, const char *name) {}
    static struct api_table table = {sizeof table, unprofiled};
    void *rocprofiler_configure(void) { return 0; }
    void import(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
    void use_gpu(void) {
        static void *tables[] = {&table};
        uint64_t id;
        rocprofiler_register_library_api_table("hsa", NULL, 10100, tables, 1, &id);
    }"#;
const TORCH: &str = "import ctypes, os
native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'lib', 'libtorch_cpu.so'))
native['import']()
";
const TRAIN: &str = "import sys, torch
if 'idle' not in sys.argv: torch.native.use_gpu()
print('training', file=sys.stderr, flush=True)
sys.stdin.read()
";

fn succeed(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

fn script(path: &Path, text: &str) -> PathBuf {
    fs::write(path.with_extension("text"), text).unwrap();
    // A file that this process had open for writing could be busy in a child of another test.
    succeed(Command::new("install").arg(path.with_extension("text")).arg(path));
    path.into()
}

/// A virtual environment with a PyTorch.
struct Environment {
    prefix: PathBuf,
    /// Its `site-packages`.
    site: PathBuf,
    top: TempDir,
}

impl Environment {
    /// Its PyTorch finds ROCm in its own directory, or else in `rocm`.
    fn new(name: &str, rocm: &Install) -> Self {
        let top = scratch_dir();
        let prefix = top.path().join(name);
        succeed(Command::new(PYTHON).args(["-m", "venv", "--without-pip"]).arg(&prefix));
        let site =
            fs::read_dir(prefix.join("lib")).unwrap().next().unwrap().unwrap().path().join("site-packages");
        let stub =
            Cc::library(REGISTER, "void rocprofiler_register_library_api_table(void) {}").soname(REGISTER);
        let libtorch = Cc::library("libtorch_cpu.so", LIBTORCH).link(stub.build());
        libtorch
            .flags(["-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/../rocm/lib"])
            .build_into(site.join("torch/lib"));
        symlink(rocm.prefix(), site.join("torch/rocm")).unwrap();
        fs::write(site.join("torch/__init__.py"), TORCH).unwrap();
        fs::write(site.join("train.py"), TRAIN).unwrap();
        Self { prefix, site, top }
    }

    /// Copies the libraries of `rocm` into a package's `lib`, and gives the register library there.
    fn bundle(&self, rocm: &Install, package: &str) -> PathBuf {
        fs::create_dir_all(self.site.join(package)).unwrap();
        succeed(Command::new("cp").arg("-a").arg(rocm.lib()).arg(self.site.join(package)));
        self.site.join(package).join("lib").join(REGISTER).canonicalize().unwrap()
    }

    /// Puts its Python on the glibc that AMD's library needs.
    fn use_amds_glibc(&self) {
        let lib = Path::new(&std::env::var_os(AMD_ROOT_VARIABLE).unwrap()).join("usr/lib/x86_64-linux-gnu");
        fs::remove_file(self.python()).unwrap();
        succeed(Command::new("install").arg(PYTHON).arg(self.python()));
        let patch = |option: &[&str], value: &Path| {
            succeed(Command::new("patchelf").args(option).arg(value).arg(self.python()))
        };
        patch(&["--set-interpreter"], &lib.join("ld-linux-x86-64.so.2"));
        patch(&["--force-rpath", "--set-rpath"], &lib);
    }

    fn python(&self) -> PathBuf {
        self.prefix.join("bin/python3")
    }

    /// `rocattach` with the environment activated.
    fn rocattach(&self, arguments: &str) -> Run {
        rocattach(arguments).env("PATH", format!("{}:{PATH}", self.prefix.join("bin").display()))
    }

    /// A job that a shell starts with the words `before` ahead of it.
    fn train(&self, before: &str, arguments: &str) -> Running {
        let line = format!("exec env {before} \"$0\" -m train {arguments}");
        training(Run::of(Command::new("sh"), "-c").arg(line).arg(self.python()))
    }
}

fn training(mut run: Run) -> Running {
    run.command.stdin(Stdio::piped());
    run.spawn().once_it_says("training")
}

#[track_caller]
fn is_captured(job: &Running) {
    assert_eq!(capture(&job.process()).exits(0).files().len(), 1);
}

/// What `--print` printed for `register`, with no warning.
#[track_caller]
fn preloads(ran: &Ran, register: &Path) {
    let expected = format!("ROCP_TOOL_ATTACH=1\nLD_PRELOAD={}\n", register.display());
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), (expected.as_str(), ""));
}

#[track_caller]
fn preloads_nothing(ran: Ran, why: &str) -> Ran {
    assert_eq!(ran.stdout, "ROCP_TOOL_ATTACH=1\n");
    ran.says(&[NOT_PRELOADED, why])
}

fn the_advice_to_pytorch_works(rocm: &Install, venv: &Environment) {
    let idle = venv.train("ROCP_TOOL_ATTACH=1", "idle");
    let ran =
        capture(&idle.process()).exits(3).says(&["has not started its GPU runtime", "--wait", "LD_PRELOAD="]);
    assert!(!ran.stderr.contains("later ROCm"), "{}", ran.stderr);

    for (before, first) in [("ROCP_TOOL_ATTACH=1", "takes for a start-up tool"), ("", "did not opt in")] {
        let job = venv.train(before, "");
        let ran = capture(&job.process()).exits(3).says(&[first, "libtorch_cpu.so exports", "rocattach run"]);
        assert!(!ran.stderr.contains("without ROCPROFILER"), "{}", ran.stderr);
        assert_eq!(command_in_fix(&ran), format!("LD_PRELOAD={}", rocm.register_file().display()));
        is_captured(&venv.train(&format!("ROCP_TOOL_ATTACH=1 {}", command_in_fix(&ran)), ""));
    }
    is_captured(&training(venv.rocattach("run -- python3 -m train")));
}

#[test]
#[ignore = "needs /usr/bin/python3"]
fn a_pytorch_job_listens_once_the_advice_is_followed() {
    let rocm = Install::new();
    the_advice_to_pytorch_works(&rocm, &Environment::new("venv", &rocm));
}

#[test]
#[ignore = "needs AMD's register library, /usr/bin/python3 and patchelf"]
fn a_pytorch_job_listens_through_amds_library() {
    let rocm = Install::builder().amd_register().build();
    let venv = Environment::new("venv", &rocm);
    // On the host's glibc that library cannot load, and a preload would end the command.
    venv.bundle(&rocm, "torch");
    venv.rocattach("run -- python3 -c pass").exits(0).says(&[NOT_PRELOADED, "might not load by itself"]);

    let venv = Environment::new("venv", &rocm);
    venv.use_amds_glibc();
    the_advice_to_pytorch_works(&rocm, &venv);
}

#[test]
#[ignore = "needs /usr/bin/python3"]
fn every_way_to_start_python_leads_to_its_own_register_library() {
    let rocm = Install::new();
    let venv = Environment::new("venv", &rocm);
    let (python, bin) = (venv.python().display().to_string(), venv.prefix.join("bin"));
    let relaunch = |word: &str| format!("#!/bin/sh\n'''exec' {word} \"$0\" \"$@\"\n' '''");
    for (name, head) in [
        ("torchrun", format!("#!{python}")),
        ("flagged", format!("#! {python} -u")),
        ("portable", "#!/usr/bin/env python3".into()),
        ("split", "#!/usr/bin/env -S python3 -u".into()),
        ("by-pip", relaunch(&format!("\"{python}\""))),
        ("by-uv", relaunch(r#""$(dirname -- "$(realpath -- "$0")")"/'python3'"#)),
    ] {
        script(&bin.join(name), &format!("{head}\n{TRAIN}"));
        preloads(&venv.rocattach("run --print").arg(name).exits(0), &rocm.register_file());
        is_captured(&training(venv.rocattach("run").arg(name)));
    }

    let print = || rocattach("run --print --").arg(&python).args("-m vllm --help").exits(0);
    preloads(&print(), &rocm.register_file());
    for package in ["_rocm_sdk_core", "torch"] {
        let register = venv.bundle(&rocm, package);
        preloads(&print(), &register);
    }
}

#[test]
#[ignore = "needs /usr/bin/python3"]
fn the_pytorch_that_is_preloaded_for_is_the_one_that_python_imports() {
    let rocm = Install::new();
    let [venv, other, user] = ["venv", "other", ".local"].map(|name| Environment::new(name, &rocm));
    for environment in [&venv, &other, &user] {
        environment.bundle(&rocm, "torch");
    }
    let agree = |python: &Path, options: &str, variables: &[(&str, &Path)]| {
        let run = |own: &str| {
            let mut run = rocattach(own)
                .arg(python)
                .args(options)
                .arg("-c")
                .arg("import torch; print(torch.__path__[0])");
            run.command.envs(variables.iter().copied());
            run.exits(0)
        };
        let torch = PathBuf::from(run("run --").stdout.trim());
        preloads(&run("run --print --"), &torch.join("lib").join(REGISTER).canonicalize().unwrap());
    };
    agree(&venv.python(), "", &[("PYTHONPATH", &other.site)]);
    agree(&venv.python(), "-W ignore -uE", &[("PYTHONPATH", &other.site)]);
    agree(&venv.python(), "", &[("HOME", user.top.path())]);
    agree(Path::new(PYTHON), "", &[("HOME", user.top.path())]);
    fs::remove_dir_all(venv.site.join("torch")).unwrap();
    fs::write(venv.site.join("editable.pth"), format!("# A checkout.\n{}\n", other.site.display())).unwrap();
    agree(&venv.python(), "", &[]);
}

#[test]
#[ignore = "needs /usr/bin/python3"]
fn a_path_that_ld_preload_cannot_hold_takes_a_link() {
    let rocm = Install::new();
    let venv = Environment::new("my venv", &rocm);
    let register = venv.bundle(&rocm, "torch");
    let job = venv.train("ROCP_TOOL_ATTACH=1", "");
    capture(&job.process()).exits(3).says(&["make a link to"]);
    preloads_nothing(venv.rocattach("run --print python3").exits(0), "make a link to");

    let link = venv.top.path().join("link");
    symlink(register.parent().unwrap(), &link).unwrap();
    let run =
        venv.rocattach("run python3 -m train").env("LD_PRELOAD", link.join(register.file_name().unwrap()));
    is_captured(&training(run));

    let colon = venv.top.path().join("a:b");
    fs::rename(&venv.prefix, &colon).unwrap();
    preloads_nothing(
        rocattach("run --print").arg(colon.join("bin/python3")).exits(0),
        "cannot hold the path",
    );
}

#[test]
fn a_program_gets_the_library_that_it_links_or_else_the_installs() {
    let (rocm, other) = (Install::new(), Install::new());
    let print = |program: &Path| rocattach("run --print").arg(program).env("ROCM_PATH", other.prefix());
    preloads(&print(&rocm.job_program()).exits(0), &rocm.register_file());
    let plain = Cc::program("plain", "int main(void) { return 0; }").build();
    preloads(&print(&plain).exits(0), &other.register_file());
    preloads_nothing(print(&plain).env("LD_LIBRARY_PATH", rocm.lib()).exits(0), "might load");

    let job = rocm.job().not_opted_in().wrapper([BINARY, "run", "--"]).spawn();
    assert_eq!(job.getenv("LD_PRELOAD").as_deref(), rocm.register_file().to_str());
    capture(&job).exits(0);
}

#[test]
fn a_preload_does_not_keep_a_newer_library_of_the_commands_out() {
    let (rocm, conda) = (Install::new(), scratch_dir());
    let runtime = |version: &str, lib: &Path| {
        let name = format!("libruntime.so.{version}");
        let file = Cc::library(&name, "int runtime;").soname("libruntime.so.6").build_into(lib);
        symlink(&name, lib.join("libruntime.so.6")).unwrap();
        file
    };
    let (old, new) = (runtime("6.0.30", &rocm.lib()), runtime("6.0.33", &conda.path().join("lib")));
    let register = Cc::library(REGISTER, "int entry;").link(old).flags(["-Wl,-rpath,$ORIGIN"]);
    fs::copy(register.build(), rocm.register_file()).unwrap();
    let program = Cc::program("plain", "int main(void) { return 0; }").build_into(conda.path().join("bin"));
    let run = |own: &str| rocattach(own).arg(&program).env("ROCM_PATH", rocm.prefix());
    let ran = preloads_nothing(run("run --print").exits(0), "the newer");
    let list = command_in_fix(&ran).strip_prefix("LD_PRELOAD=").unwrap();
    assert!(list.starts_with(new.to_str().unwrap()));
    assert_eq!(run("run").env("LD_PRELOAD", list).exits(0).stderr, "");
}

#[test]
fn a_command_that_only_leads_to_the_job_gets_no_preload() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let print = |words: &str| rocattach(format!("run --print -- {words}")).env("ROCM_PATH", rocm.prefix());
    let wrapper = script(&dir.path().join("train.sh"), "#!/bin/sh\nexec python3 train.py\n");
    for words in ["sh -c true", "nice true", "env A=b true", wrapper.to_str().unwrap()] {
        preloads_nothing(print(words).exits(0), "right before the job's own program");
        preloads(&print(words).env("LD_PRELOAD", rocm.register_file()).exits(0), &rocm.register_file());
    }
    preloads_nothing(print("absent").exits(0), "no program absent");
}

#[test]
fn an_existing_preload_stays_first() {
    let (rocm, first) = (Install::new(), Cc::library("libfirst.so", "int first;").build());
    let both = PathBuf::from(format!("{}:{}", first.display(), rocm.register_file().display()));
    for given in [&first, &both] {
        preloads(&rocattach("run --print").arg(rocm.job_program()).env("LD_PRELOAD", given).exits(0), &both);
    }
}

#[test]
fn what_would_stand_in_the_way_is_said_at_once() {
    let print = |rocm: &Install| rocattach("run --print").arg(rocm.job_program());
    let rocm = Install::new();
    for (name, value) in [
        ("ROCP_TOOL_LIBRARIES", "/tool.so"),
        ("ROCPROFILER_REGISTER_LIBRARY", "/sdk.so"),
        ("ROCPROFILER_REGISTER_FORCE_LOAD", "1"),
        ("ROCPROFILER_REGISTER_FORCE_LOAD", "0"),
        ("ROCPROFILER_REGISTER_ENABLED", "0"),
    ] {
        print(&rocm).env(name, value).exits(0).says(&[&format!("`unset {name}`")]);
    }
    let tool = Cc::library("libtool.so", "void *rocprofiler_configure(void) { return 0; }").build();
    print(&rocm).env("LD_PRELOAD", &tool).exits(0).says(&["take it out of LD_PRELOAD"]);
    let linked = Cc::program("linked", "int main(void) { return 0; }").link(&tool).build();
    rocattach("run --print")
        .arg(linked)
        .env("ROCM_PATH", rocm.prefix())
        .exits(0)
        .says(&["linked with a profiling tool"]);
    for (file, lack) in [
        (rocm.tool_file(), "no tool library"),
        (rocm.sdk_file(), "no rocprofiler-sdk"),
        (rocm.attach_file(), "will not listen"),
    ] {
        fs::remove_file(file).unwrap();
        print(&rocm).exits(0).says(&[lack]);
    }

    let wheel = Install::builder().wheel().build();
    let ran = print(&wheel).exits(0).says(&["only the unversioned name"]);
    succeed(Command::new("sh").args(["-c", command_in_fix(&ran)]));
    preloads(&print(&wheel).exits(0), &wheel.register_file());
    capture(&wheel.job().not_opted_in().wrapper([BINARY, "run"]).spawn()).exits(0);
}

#[test]
fn the_process_its_signals_and_its_exit_status_are_the_commands_own() {
    let running =
        rocattach("run -- sh -c").arg("echo $$ $ROCP_TOOL_ATTACH \"$0\"; exit 42").arg("--a b").spawn();
    let pid = running.child.id();
    assert_eq!(running.exits(42).stdout, format!("{pid} 1 --a b\n"));

    let signals = |before: &[&str]| {
        let mut command = Command::new("env");
        command.args(["--ignore-signal=HUP,PIPE", "--block-signal=USR1"]).args(before);
        command.args(["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).output().unwrap().stdout
    };
    assert!(signals(&[]).starts_with(b"SigBlk"));
    assert_eq!(signals(&[BINARY, "run", "--"]), signals(&[]));
    let piped = Command::new(BINARY).args(["run", "sh", "-c", "kill -PIPE $$"]).output().unwrap();
    assert_eq!(piped.status.signal(), Some(nix::libc::SIGPIPE));
}

#[test]
fn a_command_that_cannot_run_exits_as_in_a_shell() {
    let dir = scratch_dir();
    let file = script(&dir.path().join("file"), "#!/absent/python3\n");
    rocattach("run -- absent").env("PATH", dir.path()).exits(127).says(&["cannot run absent"]);
    rocattach("run -- A=b true").env("PATH", dir.path()).exits(127).says(&["set variables before"]);
    rocattach("run").arg(&file).exits(127).says(&["/absent/python3"]);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    rocattach("run").arg(&file).exits(126);
    rocattach("run").arg(dir.path()).exits(126);
    rocattach("run").exits(2);
}
