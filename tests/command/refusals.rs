//! What is refused before any ptrace, with the cause and the fix, and the job untouched.

use std::fs;
use std::path::Path;

use crate::support::{BINARY, Ran, Run, capture, listed, rocattach};
use elf_fixtures::{Bystander, Cc, Install, Job, KillAt, Victim, deny, scratch_dir, wait_until};
use nix::sys::signal::Signal;

const TOOL: &str =
    "void *rocprofiler_configure(void) { return 0; } void *rocprofiler_configure_attach(void) { return 0; }";

/// Panics unless `run` refuses, says each of `parts`, names a fix, and makes no ptrace call or file.
#[track_caller]
fn refused(mut run: Run, parts: &[&str]) -> Ran {
    let steps = KillAt::step(0);
    steps.apply(&mut run.command);
    let ran = run.exits(3).says(parts).says(&["error: ", "  The job was not touched.\n", "fix: "]);
    assert_eq!(steps.steps(), [""; 0]);
    assert_eq!(fs::read_dir(ran.cwd()).unwrap().count(), 0);
    ran
}

fn with_tool(job: &Job, tool: impl AsRef<Path>) -> Run {
    capture(job).arg("-t").arg(tool.as_ref())
}

#[test]
fn a_job_without_a_listener_is_told_the_true_reason() {
    let (rocm, wheel) = (Install::new(), Install::builder().wheel().build());
    for (job, reason) in [
        (rocm.job().not_opted_in(), "did not opt in"),
        (rocm.job().env("ROCP_TOOL_ATTACH", "0"), "ROCP_TOOL_ATTACH is '0'"),
        (rocm.job().delay_init(), "has not started its GPU runtime"),
        (rocm.job().env("ROCPROFILER_REGISTER_ENABLED", "0"), "disabled"),
        (rocm.job().env("ROCP_TOOL_LIBRARIES", rocm.tool()), "started under a profiling tool"),
        (rocm.job().torch(), "libtorch_cpu.so exports rocprofiler_configure"),
        (wheel.job(), "librocprofiler-sdk-attach.so does not exist"),
    ] {
        let job = job.spawn();
        refused(capture(&job).args("--force"), &[reason, "ROCP_TOOL_ATTACH=1"]);
        job.ping();
    }
}

#[test]
fn a_preloaded_attach_library_is_refused_and_if_forced_survived() {
    let rocm = Install::new();
    let job = rocm.job().not_opted_in().env("LD_PRELOAD", rocm.attach_file()).spawn();
    refused(capture(&job), &["only by LD_PRELOAD", "--force"]);
    capture(&job).args("--force").exits(1).says(&["SIGSEGV"]);
    job.assert_healthy();
}

#[test]
fn a_stopped_job_is_refused_and_stays_stopped() {
    let job = Install::new().job().spawn();
    job.signal(Signal::SIGSTOP);
    wait_until("every thread to stop", || job.threads().iter().all(|thread| thread.state() == Some('T')));
    refused(capture(&job), &["is stopped", &format!("kill -CONT {}", job.pid())]);
    assert_eq!(job.state(), Some('T'));
}

#[test]
fn another_tracer_is_named() {
    let job = Install::new().job().spawn();
    for thread in [*job, job.thread_named("rocp-bg-attach").unwrap()] {
        let tracer = Bystander::tracer(thread.pid());
        refused(capture(&job), &[&format!("traced by tracer (pid {})", tracer.pid())]);
    }
}

#[test]
fn what_is_no_rocm_job_is_called_what_it_is() {
    refused(capture(&Bystander::zombie()), &["is a zombie"]);
    refused(
        capture(&elf_fixtures::Process::new(std::process::id() as i32)).args("--attach-children=false"),
        &["does not use ROCm"],
    );
    rocattach("--pid 2147483647").exits(3).says(&["no process with pid 2147483647"]);
}

#[test]
#[ignore = "needs a kernel that runs 32-bit programs"]
fn a_32_bit_process_is_refused() {
    refused(capture(&Bystander::thirty_two_bit()), &["32-bit"]);
}

#[test]
fn a_filter_on_ptrace_is_told_from_the_other_rules() {
    let job = Install::new().job().spawn();
    let ran = Run::of(deny(&["ptrace"], BINARY), format!("--pid {} --duration 0s", job.pid()))
        .exits(3)
        .says(&["seccomp", "not touched"]);
    assert_eq!(fs::read_dir(ran.cwd()).unwrap().count(), 0);
}

#[test]
fn a_forked_child_is_told_from_a_job_without_a_helper_thread() {
    for rocm in [Install::new(), Install::builder().rocm_7_2().build()] {
        let job = rocm.job().forked_helper().spawn();
        refused(capture(&job.helpers()[0]), &["forked child", &format!("--pid {}", job.pid())]);
        assert_eq!(capture(&job).exits(0).files().len(), 1);
    }
}

#[test]
fn without_a_sleeping_thread_it_takes_force_once() {
    let job = Install::builder().rocm_7_2().build().job().never_sleeps().spawn();
    refused(capture(&job), &["no thread that is safe to borrow", "--force"]);
    capture(&job).args("--force").exits(0).says(&["warning:"]);
    capture(&job).exits(0);
    job.assert_healthy();
}

#[test]
fn a_stack_without_room_is_left_alone() {
    let job =
        Install::builder().rocm_7_2().build().job().victim(Victim::ExactAsHelper).stack_left(32).spawn();
    capture(&job).exits(3).says(&["too little stack", "not touched"]);
    assert_eq!((job.verify(), job.calls().len()), ("exact".into(), 0));
}

#[test]
fn a_tool_that_is_no_loadable_library_is_refused() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let job = rocm.job().spawn();
    let whole = fs::read(rocm.tool()).unwrap();
    let changed = |at: usize, value| [&whole[..at], &[value], &whole[at + 1..]].concat();
    let file = |name: &str, bytes: &[u8]| {
        fs::write(dir.path().join(name), bytes).unwrap();
        dir.path().join(name)
    };
    nix::unistd::mkfifo(&dir.path().join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::os::unix::fs::symlink("loop", dir.path().join("loop")).unwrap();
    for (tool, why) in [
        (dir.path().join("absent"), "does not exist in its root"),
        (dir.path().join("loop"), "does not exist in its root"),
        (dir.path().into(), "not a regular file"),
        (dir.path().join("fifo"), "not a regular file"),
        (file("text", b"INPUT(libtool.so.1)\n"), "not an ELF file"),
        (file("empty", b""), "not an ELF file"),
        (file("arm", &changed(18, 183)), "not a 64-bit x86-64"),
        (file("32", &changed(4, 1)), "not a 64-bit x86-64"),
        (file("short", &whole[..5000]), "cannot be"),
        (rocm.job_program(), "is a program"),
        (Cc::library("libplain.so", "int other;").build(), "does not export rocprofiler_configure"),
    ] {
        refused(
            with_tool(&job, &tool).args("--force"),
            &[why, tool.to_str().unwrap(), "leave out -t", rocm.lib().to_str().unwrap()],
        );
    }
    refused(with_tool(&job, "libabsent.so"), &["libabsent.so", "search path"]);
    refused(with_tool(&job, ""), &["empty"]);
    job.assert_healthy();
}

#[test]
fn a_missing_sdk_or_tool_of_its_own_is_refused() {
    for (file, what) in
        [(Install::sdk_file as fn(&_) -> _, "rocprofiler-sdk"), (Install::tool_file, "the tool library")]
    {
        let rocm = Install::new();
        let job = rocm.job().spawn();
        fs::remove_file(file(&rocm)).unwrap();
        refused(capture(&job), &[&format!("cannot see {what}")]);
    }
}

#[test]
fn dependencies_are_looked_for_as_the_jobs_loader_would() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let inner = Cc::library("libinner.so.1", "int inner;")
        .soname("libinner.so.1")
        .build_into(dir.path().join("deps"));
    let outer = Cc::library("libouter.so.1", "int outer;")
        .soname("libouter.so.1")
        .link(inner)
        .build_into(dir.path().join("deps"));
    let tool = |name, flags: &[&str]| Cc::library(name, TOOL).link(&outer).flags(flags).build_into(&dir);
    let plain = tool("plain.so", &[]);
    // RPATH is handed down to a dependency's own dependencies, and RUNPATH is not.
    let rpath = tool("rpath.so", &["-Wl,--disable-new-dtags,-rpath,$ORIGIN/deps"]);
    let runpath = tool("runpath.so", &["-Wl,--enable-new-dtags,-rpath,${ORIGIN}/deps"]);
    let with_path = rocm.job().env("LD_LIBRARY_PATH", dir.path().join("deps"));
    for (job, tool, missing) in [
        (rocm.job(), &plain, Some("libouter.so.1")),
        (rocm.job(), &runpath, Some("libinner.so.1")),
        (rocm.job(), &rpath, None),
        (with_path.clone(), &plain, None),
        (with_path.wipes_environ(), &plain, None),
        (rocm.job().env("LD_PRELOAD", dir.path().join("deps/libinner.so.1")), &runpath, None),
    ] {
        let (job, witness) = (job.spawn(), job.spawn());
        assert_eq!(witness.ask(&format!("dlopen {}", tool.display())) == "ok", missing.is_none());
        match missing {
            Some(name) => drop(refused(with_tool(&job, tool), &[&format!("{name}, which"), "--force"])),
            None => assert!(!with_tool(&job, tool).exits(0).stderr.contains("not certain")),
        }
    }
}

#[test]
fn a_library_from_the_loader_cache_is_found() {
    let job = Install::new().job().spawn();
    let tool = Cc::library("libtool.so", TOOL).flags(["-Wl,--no-as-needed", "-lm", "-lgcc_s"]).build();
    assert!(!with_tool(&job, tool).exits(0).stderr.contains("not certain"));
}

#[test]
fn a_missing_symbol_version_is_named() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let versioned = |version: &str| {
        let library = Cc::library("libdep.so.1", "int dep(void) { return 1; }").soname("libdep.so.1");
        library.file("map", &format!("{version} {{ global: dep; }};")).flags(["-Wl,--version-script=map"])
    };
    let source = format!("{TOOL} int dep(void); int use(void) {{ return dep(); }}");
    let tool = Cc::library("libtool.so", &source)
        .link(versioned("DEP_2").build())
        .flags(["-Wl,-rpath,$ORIGIN"])
        .build_into(&dir);
    versioned("DEP_2").build_into(&dir);
    // The copy that is loaded already wins over the good one beside the tool.
    let job = rocm.job().env("LD_PRELOAD", versioned("DEP_1").build()).spawn();
    refused(with_tool(&job, &tool), &["needs version DEP_2 of libdep.so.1"]);
    assert!(job.ask(&format!("dlopen {}", tool.display())).contains("DEP_2"));
    with_tool(&rocm.job().spawn(), &tool).exits(0);
}

#[test]
fn an_uncertain_dependency_warns_and_goes_on() {
    let dir = scratch_dir();
    let dependency = Cc::library("libdep.so.1", "int dep;").soname("libdep.so.1");
    for platform in ["x86_64", "haswell", "xeon_phi"] {
        dependency.build_into(dir.path().join(platform));
    }
    let tool = Cc::library("libtool.so", TOOL)
        .link(dependency.build())
        .flags(["-Wl,-rpath,$ORIGIN/$PLATFORM"])
        .build_into(&dir);
    with_tool(&Install::new().job().spawn(), tool)
        .exits(0)
        .says(&["warning: it is not certain", "libdep.so.1"]);
}

#[test]
fn a_changed_frozen_setting_is_refused_whoever_attached_before() {
    let rocm = Install::new();
    let job = rocm.job().wipes_environ().spawn();
    assert_eq!(job.ask(&format!("attach {} ROCPROF_KERNEL_TRACE=1", rocm.tool().display())), "0");
    assert_eq!(job.ask("detach"), "0");

    let changed =
        capture(&job).args("--force").env("ROCPROF_KERNEL_TRACE", "0").env("ROCPROF_RCCL_API_TRACE", "1");
    refused(
        changed,
        &["ROCPROF_KERNEL_TRACE: was '1', now '0'", "ROCPROF_RCCL_API_TRACE: was unset, now '1'"],
    );
    capture(&job).exits(0).says(&["keeping", "--kernel-trace"]);
    capture(&job).env("ROCPROF_KERNEL_TRACE", "true").exits(0);
    refused(capture(&job).args("--kfd-queue-trace"), &["ROCPROF_KFD_QUEUE_TRACE: was unset"]);
    job.assert_healthy();
}

#[test]
fn the_refusal_of_a_change_gives_the_command_that_collects_both() {
    let rocm = Install::new();
    for (first, second, both) in [
        ("--kernel-trace", "--rccl-trace", "--kernel-trace --rccl-trace"),
        ("--pmc SQ_WAVES --stats", "--pmc GRBM_COUNT SQ_WAVES", "--pmc SQ_WAVES GRBM_COUNT"),
        ("", "--hsa-trace --hip-trace", "--sys-trace"),
    ] {
        let job = rocm.job().spawn();
        capture(&job).args(first).exits(0);
        refused(capture(&job).args(second), &[&format!("`rocattach --pid PID {both}` collects both")]);

        let restarted = rocm.job().spawn();
        for options in [both, both, ""] {
            capture(&restarted).args(options).exits(0);
        }
    }
}

#[test]
fn an_attach_that_loads_no_tool_fails_each_time_and_leaves_no_session() {
    let job = Install::new().job().starts_sdk().spawn();
    refused(capture(&job), &["started rocprofiler-sdk itself"]);
    job.ask("unsetenv ROCPROFILER_REGISTER_FORCE_LOAD");
    job.ask("unsetenv ROCPROFILER_REGISTER_LIBRARY");
    for _ in 0..2 {
        assert!(capture(&job).exits(1).says(&["has not loaded the tool"]).files().is_empty());
        assert_eq!(listed(&job)["state"], "ready");
    }
    job.assert_healthy();
}

#[test]
fn a_re_attach_keeps_the_first_tool_and_its_spelling() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    with_tool(&job, rocm.tool_file()).exits(0);
    refused(
        with_tool(&job, Cc::library("libtool.so", TOOL).build()),
        &["another tool", rocm.tool_file().to_str().unwrap()],
    );
    with_tool(&job, rocm.tool()).exits(0);
    capture(&job).exits(0);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").unwrap(), rocm.tool_file().to_str().unwrap());
}

#[test]
fn a_job_first_attached_by_amds_old_front_end_can_be_attached_again() {
    let rocm = Install::new();
    let (job, path) = (rocm.job().spawn(), "/opt/rocm/lib/rocprofiler-sdk/librocprofv3-attach.so");
    assert_eq!(
        job.ask(&format!(
            "attach {path} ROCPROF_ATTACH_TOOL_LIBRARY={path} ROCP_TOOL_LIBRARIES={}",
            rocm.tool().display()
        )),
        "0"
    );
    assert_eq!(job.ask("detach"), "0");
    for _ in 0..2 {
        assert_eq!(with_tool(&job, rocm.tool()).exits(0).files().len(), 1);
    }
}

#[test]
fn directories_that_cannot_be_written_are_refused() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    refused(capture(&job).arg("-d").arg(rocm.tool_file().join("out")), &["cannot write results", "-d"]);
    refused(
        capture(&job).env("ROCPROF_TMPDIR", rocm.tool_file()),
        &["temporary directory", "ROCPROF_TMPDIR"],
    );
    refused(capture(&job).env("ROCPROF_OUTPUT_FILE_NAME", "../x"), &["leads out"]);
}
