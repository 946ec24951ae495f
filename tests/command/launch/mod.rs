//! `rocattach run`, and the library that it preloads.

pub mod server;
pub mod vllm;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf_fixtures::{Cc, Install, Job, JobBuilder, scratch_dir};
use tempfile::TempDir;

use crate::support::{BINARY, Ran, Run, capture, need_root, rocattach};
use server::succeed;

fn script(path: &Path, text: &str) -> PathBuf {
    fs::write(path.with_extension("text"), text).unwrap();
    // A file that this process had open for writing could be busy in a child of another test.
    succeed(Command::new("install").arg(path.with_extension("text")).arg(path));
    path.into()
}

/// The last library in the `LD_PRELOAD` that `--print` has printed.
fn printed_library(ran: &Ran) -> PathBuf {
    let list = ran.stdout.strip_prefix("ROCP_TOOL_ATTACH=1\nLD_PRELOAD=").unwrap();
    list.trim().rsplit(':').next().unwrap().into()
}

fn through_run(job: JobBuilder) -> (Job, TempDir) {
    let home = TempDir::new().unwrap();
    (job.not_opted_in().env("HOME", home.path()).wrapper([BINARY, "run", "--"]).spawn(), home)
}

#[test]
fn a_job_with_libtorch_listens_with_its_pages_as_they_were() {
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        let (job, _home) = through_run(rocm.job().torch());
        let pages = |job: &Job| {
            let maps = String::from_utf8(job.maps()).unwrap();
            let lines = maps.lines().filter(|line| line.contains("librocprofiler-register"));
            Vec::from_iter(lines.map(|line| line.split(' ').skip(1).take(2).collect::<String>()))
        };
        assert_eq!(pages(&job), pages(&rocm.job().spawn()));
        assert_eq!((capture(&job).exits(0).files().len(), job.stderr()), (1, String::new()));
    }
}

#[test]
#[ignore = "needs musl-gcc"]
fn the_library_loads_on_another_c_library() {
    let rocm = Install::builder().musl().build();
    let (job, _home) = through_run(rocm.job().torch());
    capture(&job).exits(0);
}

#[test]
fn a_program_that_links_libtorch_listens_and_the_register_library_in_use_is_found() {
    let (rocm, other, dir) = (Install::new(), Install::new(), scratch_dir());
    let source = r#"#include "common.h"
        void allow_tracing(void), use_gpu(void);
        int main(int count, char **words) {
            allow_tracing(), use_gpu();
            if (!dlopen(words[1], RTLD_NOW)) return 1;
            fputs("running\n", stderr);
            for (;;) pause();
        }"#;
    let torch = server::libtorch(dir.path(), &rocm.lib());
    let flags = [
        format!("-Wl,-rpath,{0},-rpath-link,{1}", dir.path().display(), rocm.lib().display()),
        "-ldl".into(),
    ];
    let program = Cc::program("linked", source).link(torch).flags(flags).build();
    let job = rocattach("run --library-dir . --")
        .arg(program)
        .arg(other.register_file())
        .spawn()
        .once_it_says("running");
    assert_eq!(capture(&job.process()).exits(0).files().len(), 1);
}

#[test]
fn a_tool_that_the_user_preloads_or_names_still_starts_and_one_line_says_so() {
    let rocm = Install::new();
    for name in ["LD_PRELOAD", "ROCP_TOOL_LIBRARIES"] {
        let (job, _home) = through_run(rocm.job().torch().env(name, rocm.tool_file()));
        assert!(String::from_utf8(job.maps()).unwrap().contains("librocprofiler-sdk.so"));
        assert_eq!(job.stderr().matches("does not listen for an attach").count(), 1, "{}", job.stderr());
        assert!(
            !capture(&job).exits(3).stderr.contains("`rocattach run -- COMMAND`") || name != "LD_PRELOAD"
        );
    }
}

#[test]
fn the_library_is_kept_where_no_other_user_can_change_it() {
    let (home, open) = (TempDir::new().unwrap(), scratch_dir());
    let print = |home: &Path| rocattach("run --print").env("HOME", home).env("XDG_DATA_HOME", "").exits(0);
    let library = printed_library(&print(home.path()));
    assert!(library.starts_with(home.path().join(".local/share/rocattach")));
    assert!(library.ancestors().take(4).all(|path| path.metadata().unwrap().mode() & 0o022 == 0));
    let bytes = fs::read(&library).unwrap();
    fs::remove_file(&library).unwrap();
    fs::write(&library, "other").unwrap();
    assert_eq!(fs::read(printed_library(&print(home.path()))).unwrap(), bytes);
    for unfit in [open.path(), &home.path().join("with space")] {
        assert!(!printed_library(&print(unfit)).starts_with(unfit));
    }
    let named = rocattach("run --print --library-dir lib").exits(0);
    assert_eq!(printed_library(&named), named.cwd().join("lib/librocattach-listen.so"));
    rocattach("run --print --library-dir /dev/null/lib").exits(2).says(&["cannot keep the library"]);
}

#[test]
#[ignore = "needs root"]
fn without_a_place_for_programs_it_says_what_to_do_and_starts_the_command() {
    need_root();
    let mut confined = Command::new("unshare");
    let mounts =
        r#"for place in /var/tmp /tmp /dev/shm; do mount -t tmpfs -o noexec none $place; done; exec "$@""#;
    confined.args(["--mount", "sh", "-c", mounts, "sh", "/proc/self/fd/0"]);
    let mut run =
        Run::of(confined, "run -- printenv ROCP_TOOL_ATTACH").env("HOME", "/tmp").env("XDG_DATA_HOME", "");
    run.command.stdin(fs::File::open(BINARY).unwrap());
    assert_eq!(run.exits(0).says(&["noexec", "--library-dir"]).stdout, "1\n");
}

#[test]
fn a_sanitizer_stays_first_and_a_register_library_comes_after_ours() {
    let (rocm, first) = (Install::new(), Cc::library("libfirst.so", "int first;").build());
    let (first, register) = (first.display(), rocm.register_file().display().to_string());
    let print = |given: &str| {
        rocattach("run --print --library-dir").arg(rocm.prefix()).env("LD_PRELOAD", given).exits(0).stdout
    };
    let all = format!("{first}:{}/librocattach-listen.so:{register}", rocm.prefix().display());
    for given in [&format!("{first} {register}"), &all] {
        assert_eq!(print(given), format!("ROCP_TOOL_ATTACH=1\nLD_PRELOAD={all}\n"));
    }
}

#[test]
fn what_would_stand_in_the_way_is_said_at_once() {
    let print = |command: &str| rocattach(format!("run --print --library-dir . -- {command}"));
    assert_eq!(print("taskset 1 python3").exits(0).stderr, "");
    for (name, value) in [
        ("ROCP_TOOL_LIBRARIES", "/tool.so"),
        ("ROCPROFILER_REGISTER_LIBRARY", "/sdk.so"),
        ("ROCPROFILER_REGISTER_FORCE_LOAD", "1"),
        ("ROCPROFILER_REGISTER_FORCE_LOAD", "0"),
        ("ROCPROFILER_REGISTER_ENABLED", "0"),
        ("HSA_TOOLS_DISABLE_REGISTER", "1"),
    ] {
        print("true").env(name, value).exits(0).says(&[&format!("`unset {name}`")]);
    }
    for (command, way) in [
        ("deepspeed --hostfile hosts train.py", ">> .deepspeed_env"),
        ("docker exec vllm python3", "inside the container"),
        ("docker run -e LD_PRELOAD=a image", "inside the container"),
        ("ssh node python3", "after ssh"),
    ] {
        print(command).exits(0).says(&["may not pass", way]);
    }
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
