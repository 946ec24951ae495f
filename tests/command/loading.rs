//! The load check against the job's own `dlopen`, and the reasons why a job does not listen.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::{Ran, Run, capture, listed};
use elf_fixtures::{Cc, Install, Job, JobBuilder, scratch_dir, wait_until};

const TOOL: &str =
    "void *rocprofiler_configure(void) { return 0; } void *rocprofiler_configure_attach(void) { return 0; }";
const SDK: &str = "librocprofiler-sdk.so";

fn tool(more: &str) -> Cc {
    Cc::library("libtool.so", &format!("{TOOL} {more}"))
}

fn with_tool(job: &Job, tool: &Path) -> Run {
    capture(job).arg("-t").arg(tool)
}

fn dlopen(job: &Job, path: impl AsRef<Path>) -> String {
    job.ask(&format!("dlopen {}", path.as_ref().display()))
}

fn has_loaded(job: &Job, file: &Path) -> bool {
    fs::read_to_string(format!("/proc/{}/maps", job.pid())).unwrap().contains(file.to_str().unwrap())
}

/// The first command in backticks in the fix that `ran` printed.
#[track_caller]
pub fn command_in_fix(ran: &Ran) -> &str {
    ran.stderr.split_once("fix: ").unwrap().1.split('`').nth(1).unwrap()
}

fn shell(command: &str) {
    assert!(Command::new("sh").args(["-c", command]).status().unwrap().success(), "{command}");
}

/// Panics unless the job's `dlopen` fails with `theirs`, and a capture is refused with `ours` even if forced.
#[track_caller]
fn both_refuse(job: &Job, tool: &Path, theirs: &str, ours: &str) {
    with_tool(job, tool).args("--force").exits(3).says(&[ours, "not touched"]);
    let answer = dlopen(job, tool);
    assert!(answer.contains(theirs), "{answer}");
}

/// A job on a copy of the program outside `rocm`, which finds ROCm only by `LD_LIBRARY_PATH=link/lib`.
fn through_link(rocm: &Install, link: &Path) -> Job {
    symlink(rocm.prefix(), link).unwrap();
    let elsewhere = link.with_file_name("bin");
    fs::create_dir(&elsewhere).unwrap();
    let script = format!("cp \"$0\" {0}/job && exec {0}/job \"$@\"", elsewhere.display());
    rocm.job().env("LD_LIBRARY_PATH", link.join("lib")).wrapper(["sh", "-c", &script]).spawn()
}

fn repoint(link: &Path, target: &Path) {
    fs::remove_file(link).unwrap();
    symlink(target, link).unwrap();
}

fn a_changed_link_is_harmless(rocm: &Install) {
    let other = Install::new();
    for target in [Path::new("/absent"), other.prefix()] {
        let dir = scratch_dir();
        let job = through_link(rocm, &dir.path().join("rocm"));
        repoint(&dir.path().join("rocm"), target);
        let ran = capture(&job).exits(0);
        assert!(!ran.stderr.contains("warning") && ran.files().len() == 1, "{}", ran.stderr);
        assert!(has_loaded(&job, &rocm.sdk_file()) && !has_loaded(&job, &other.sdk_file()));
        job.assert_healthy();
    }
}

#[test]
fn a_link_that_was_removed_or_repointed_does_not_decide_the_sdk() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    a_changed_link_is_harmless(&rocm);
    let witness = through_link(&rocm, &dir.path().join("rocm"));
    fs::remove_file(dir.path().join("rocm")).unwrap();
    assert!(dlopen(&witness, SDK).contains("No such file"));
}

#[test]
#[ignore = "needs AMD's register library"]
fn amds_library_loads_the_sdk_that_was_checked() {
    a_changed_link_is_harmless(&Install::builder().amd_register().build());
}

#[test]
fn a_dependency_from_another_install_is_refused_until_the_link_is_restored() {
    let (rocm, other, dir) = (Install::new(), Install::new(), scratch_dir());
    let part = Cc::library("libamd_comgr.so.3", "int part;").soname("libamd_comgr.so.3");
    let [own, foreign] = [&rocm, &other].map(|install| part.build_into(install.lib()));
    let tool = tool("").link(part.build()).flags(["-Wl,--enable-new-dtags,-rpath,$ORIGIN"]);
    let (tool, link) = (tool.build_into(rocm.lib()), dir.path().join("rocm"));
    let job = through_link(&rocm, &link);
    let witness = rocm.job().env("LD_LIBRARY_PATH", link.join("lib")).spawn();
    repoint(&link, other.prefix());
    with_tool(&job, &tool).exits(3).says(&["another ROCm", foreign.to_str().unwrap(), "make it lead to"]);
    assert!(dlopen(&witness, &tool) == "ok" && has_loaded(&witness, &foreign));

    repoint(&link, rocm.prefix());
    with_tool(&job, &tool).exits(0);
    assert!(has_loaded(&job, &own));
}

#[test]
fn an_sdk_or_tool_of_another_install_is_never_taken_in_silence() {
    let (rocm, other) = (Install::new(), Install::new());
    with_tool(&rocm.job().spawn(), &other.tool()).exits(0).says(&["warning", "another ROCm"]);

    let job = rocm.job().env("LD_LIBRARY_PATH", other.lib()).spawn();
    fs::remove_file(rocm.sdk_file()).unwrap();
    let ran = capture(&job).exits(3).says(&["no rocprofiler-sdk in its own ROCm"]);
    let (_, advice) = ran.stderr.split_once("choose it with ").unwrap();
    capture(&job).args(advice).exits(0).says(&["warning", "another ROCm"]);
    assert!(has_loaded(&job, &other.sdk_file()));
}

#[test]
fn an_sdk_that_is_loaded_is_the_one_that_is_used() {
    let (rocm, other) = (Install::new(), Install::new());
    let job = rocm.job().spawn();
    assert_eq!(dlopen(&job, other.sdk_file()), "ok");
    assert_eq!(capture(&job).exits(0).says(&["another ROCm"]).files().len(), 1);
    assert!(!has_loaded(&job, &rocm.sdk_file()));
}

#[test]
fn an_upgrade_in_place_is_told_from_a_reinstall() {
    let (rocm, same, newer) = (Install::new(), Install::new(), Install::builder().rocm_7_2().build());
    let job = rocm.job().spawn();
    let install = |from: &Install| {
        fs::remove_file(rocm.attach_file()).unwrap();
        fs::copy(from.attach_file(), rocm.attach_file()).unwrap();
    };
    install(&newer);
    capture(&job).exits(3).says(&["was replaced while it ran", "install the job's release again"]);
    install(&same);
    capture(&job).exits(0);
}

#[test]
fn a_job_at_a_limit_is_refused_until_the_limit_is_raised() {
    let rocm = Install::new();
    let large = tool("char buffer[64 << 20];").build();
    for (limit, used, what) in [("nofile", None, "file descriptors"), ("as", Some("VmSize"), "address space")]
    {
        let job = rocm.job().spawn();
        let value = used.map_or(3, |name| job.bytes(name).unwrap() + (16 << 20));
        shell(&format!("prlimit --pid {} --{limit}={value}:", job.pid()));
        assert_ne!(dlopen(&job, &large), "ok");
        let ran = with_tool(&job, &large).args("--force").exits(3).says(&["has no room", what]);
        shell(command_in_fix(&ran));
        assert!(!with_tool(&job, &large).exits(0).stderr.contains("too few"));
        assert!(has_loaded(&job, &large));
    }
}

#[test]
fn a_job_near_a_limit_gets_a_warning() {
    let job = Install::new().job().spawn();
    shell(&format!("prlimit --pid {} --nofile=16: --data=200000000:", job.pid()));
    capture(&job).exits(0).says(&["may have too few", "of its 16 file descriptors", "bytes of data"]);
}

#[test]
#[ignore = "needs a vm.max_map_count that a test can reach, such as the default"]
fn a_job_with_no_mapping_left_is_refused() {
    let source = r#"#include "common.h"
        int fill(void) {
            for (int n = 0; mmap(0, 4096, n & 1, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED; n++) {}
            return 0;
        }"#;
    let rocm = Install::new();
    let job = rocm.job().env("LD_PRELOAD", Cc::library("libfill.so", source).build()).spawn();
    assert_eq!(job.ask("call fill"), "0");
    both_refuse(&job, &rocm.tool(), "map", "vm.max_map_count");
}

#[test]
fn a_symbol_that_is_bound_at_once_must_be_defined() {
    let rocm = Install::new();
    let calls = tool("int absent(void); int use(void) { return absent(); }");
    let (eager, lazy) = (calls.clone().flags(["-Wl,-z,now"]).build(), calls.flags(["-Wl,-z,lazy"]).build());
    let data = tool("extern int absent; int use(void) { return absent; }").build();
    for (job, tool) in
        [(rocm.job(), &eager), (rocm.job(), &data), (rocm.job().env("LD_BIND_NOW", "1"), &lazy)]
    {
        both_refuse(&job.spawn(), tool, "undefined symbol: absent", "uses the symbol absent");
    }
    with_tool(&rocm.job().spawn(), &lazy).exits(0).says(&["not certain", "a call to it would end the job"]);

    let provider = Cc::library("libprovider.so", "int absent(void) { return 0; }").build();
    let weak = tool("extern int absent __attribute__((weak)); int *use(void) { return &absent; }").build();
    for (job, tool) in [(rocm.job().env("LD_PRELOAD", &provider), &eager), (rocm.job(), &weak)] {
        assert!(!with_tool(&job.spawn(), tool).exits(0).stderr.contains("not certain"));
    }
}

#[test]
#[ignore = "needs libstdc++ and zlib"]
fn real_system_libraries_raise_no_doubt() {
    let tool = tool("").flags(["-Wl,--no-as-needed", "-l:libstdc++.so.6", "-lm", "-l:libz.so.1"]).build();
    let ran = with_tool(&Install::new().job().spawn(), &tool).exits(0);
    assert!(!ran.stderr.contains("not certain"), "{}", ran.stderr);
}

#[test]
fn static_thread_local_storage_must_fit() {
    let rocm = Install::new();
    let with = |bytes: usize, model: &str| {
        let source = format!("static __thread char own[{bytes}]; char *use(void) {{ return own; }}");
        tool(&source).flags([format!("-ftls-model={model}")]).build()
    };
    both_refuse(
        &rocm.job().spawn(),
        &with(8192, "initial-exec"),
        "static TLS",
        "static thread-local storage",
    );
    with_tool(&rocm.job().spawn(), &with(8, "initial-exec")).exits(0).says(&["not certain", "8 bytes"]);
    let tuned = rocm.job().env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384");
    with_tool(&tuned.spawn(), &with(8192, "initial-exec")).exits(0).says(&["not certain"]);
    let ran = with_tool(&rocm.job().spawn(), &with(8192, "global-dynamic")).exits(0);
    assert!(!ran.stderr.contains("not certain"));
}

#[test]
#[ignore = "needs musl-gcc"]
fn musl_has_no_static_thread_local_storage_to_spare() {
    let job = Install::builder().musl().build().job().spawn();
    let tool =
        tool("static __thread char own; char *use(void) { return &own; }").libc(elf_fixtures::Libc::Musl);
    both_refuse(
        &job,
        &tool.flags(["-ftls-model=initial-exec"]).build(),
        "initial-exec",
        "static thread-local",
    );
    assert!(!capture(&job).exits(0).stderr.contains("not certain"));
}

/// Panics unless a capture is refused exactly where the job's `dlopen` fails. Gives what the capture said.
#[track_caller]
fn agree(job: &JobBuilder, tool: &Path) -> Ran {
    let loads = dlopen(&job.spawn(), tool) == "ok";
    with_tool(&job.spawn(), tool).exits(if loads { 0 } else { 3 })
}

#[test]
fn an_executable_stack_is_refused_or_warned_of_as_the_jobs_glibc_has_it() {
    agree(&Install::new().job(), &tool("").flags(["-Wl,-z,execstack"]).build()).says(&["executable stack"]);
}

#[test]
#[ignore = "needs AMD's register library, for the glibc that comes with it"]
fn a_new_glibc_refuses_an_executable_stack() {
    let job = Install::builder().amd_register().build().job().spawn();
    both_refuse(&job, &tool("").flags(["-Wl,-z,execstack"]).build(), "executable stack", "glibc 2.41");
}

/// A tool with a GNU note of this type, made of these words.
fn noted(section: &str, alignment: usize, kind: u32, words: [u32; 4]) -> PathBuf {
    let words = words.map(|word| word.to_string()).join(",");
    let note =
        format!(r#".section {section},\"a\",@note; .balign {alignment}; .long 4,16,{kind}; .asciz \"GNU\""#);
    tool(&format!(r#"__asm__("{note}; .long {words}; .text");"#)).build()
}

#[test]
fn headers_flags_and_notes_are_judged_as_glibc_judges_them() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let (job, whole) = (rocm.job().spawn(), fs::read(tool("").build()).unwrap());
    for (at, value, theirs, ours) in [
        (6, 2, "version", "unknown ELF version"),
        (7, 9, "OS ABI", "ABI of another system"),
        (8, 9, "ABI version", "ABI of another system"),
        (12, 1, "padding", "damaged ELF header"),
        (20, 2, "version", "unknown ELF version"),
        // The offset of the second segment.
        (64 + 56 + 8, 1, "aligned", "not aligned"),
    ] {
        let path = dir.path().join(format!("{at}.so"));
        fs::write(&path, [&whole[..at], &[value], &whole[at + 1..]].concat()).unwrap();
        both_refuse(&job, &path, theirs, ours);
    }
    both_refuse(&job, &tool("").flags(["-Wl,-z,nodlopen"]).build(), "cannot be dlopen", "can be opened");
    let isolated = tool("").flags(["-Wl,-z,nodefaultlib,--no-as-needed", "-lm"]).build();
    agree(&rocm.job(), &isolated).says(&["libm.so.6, which"]);
    for level in 0..5 {
        agree(&rocm.job(), &noted(".note.gnu.property", 8, 5, [0xc000_8002, 4, 1 << level, 0]));
    }
    let future = noted(".note.ABI-tag", 4, 1, [0, 99, 0, 0]);
    with_tool(&job, &future).args("--dry-run").exits(0).says(&["marked for Linux 99.0"]);
}

#[test]
fn a_search_directory_that_was_made_after_the_start_is_not_searched() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    let dependency = Cc::library("libdep.so.1", "int dep;").soname("libdep.so.1");
    let tool = tool("").link(dependency.build()).build();
    let builder = rocm.job().env("LD_LIBRARY_PATH", dir.path().join("late"));
    let (job, started) = (builder.spawn(), SystemTime::now());
    wait_until("the kernel's clocks to tick", || started.elapsed().unwrap() > Duration::from_millis(50));
    dependency.build_into(dir.path().join("late"));
    with_tool(&job, &tool).exits(3).says(&["made after the job started", "start the job again"]);
    assert!(dlopen(&job, &tool).contains("No such file"));
    with_tool(&builder.spawn(), &tool).exits(0);
}

#[test]
fn a_library_that_shrinks_while_it_is_read_raises_no_signal() {
    // Truncates the tool as soon as the attacher has mapped it or read from it.
    let source = r#"#include "common.h"
        static void shrink(int file) {
            char link[64], path[4096] = "";
            snprintf(link, sizeof link, "/proc/self/fd/%d", file);
            if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "libtool.so") && truncate(path, 0)) abort();
        }
        ssize_t pread64(int file, void *to, size_t size, off_t at) {
            ssize_t length = syscall(SYS_pread64, file, to, size, at);
            return shrink(file), length;
        }
        void *mmap64(void *at, size_t size, int access, int flags, int file, off_t offset) {
            void *mapped = (void *)syscall(SYS_mmap, at, size, access, flags, file, offset);
            return shrink(file), mapped;
        }"#;
    let (job, dir) = (Install::new().job().spawn(), scratch_dir());
    let run = with_tool(&job, &tool("").build_into(&dir));
    run.env("LD_PRELOAD", Cc::library("libshrink.so", source).build()).exits(3).says(&["cannot be read"]);
}

#[test]
fn a_job_that_started_the_sdk_itself_is_told_just_that() {
    let rocm = Install::new();
    let jax = rocm.job().starts_sdk().delay_init().spawn();
    jax.init();
    for job in [rocm.job().starts_sdk().spawn(), jax] {
        let ran = capture(&job).args("--force").exits(3).says(&["has started rocprofiler-sdk itself"]);
        assert!(!ran.stderr.contains("ROCPROFILER_REGISTER"), "{}", ran.stderr);
        assert_eq!(listed(&job)["state"], "unavailable");
    }
    let forced = rocm.job().env("ROCPROFILER_REGISTER_FORCE_LOAD", "1").spawn();
    capture(&forced).exits(3).says(&["start the job without ROCPROFILER_REGISTER_FORCE_LOAD, and with"]);
}

#[test]
fn a_job_that_has_only_loaded_pytorch_is_told_to_wait() {
    let job = Install::new().job().torch().delay_init().spawn();
    let ran = capture(&job).exits(3).says(&["has not started its GPU runtime yet", "--wait"]);
    assert!(!ran.stderr.contains("later ROCm"), "{}", ran.stderr);
}

#[test]
fn every_obstacle_is_named_so_that_one_restart_is_enough() {
    let rocm = Install::builder().wheel().build();
    let job = rocm.job().not_opted_in().env("ROCP_TOOL_LIBRARIES", rocm.tool()).delay_init().spawn();
    let ran = capture(&job).exits(3).says(&[
        "did not opt in",
        "Also, it was started under a profiling tool",
        "librocprofiler-sdk-attach.so does not exist",
        "then start the job without ROCP_TOOL_LIBRARIES, and with ROCP_TOOL_ATTACH=1.",
    ]);
    shell(command_in_fix(&ran));
    capture(&rocm.job().spawn()).exits(0);

    let job = Install::new().job().not_opted_in().torch().spawn();
    capture(&job).exits(3).says(&["did not opt in", "libtorch_cpu.so exports", "`rocattach run -- COMMAND`"]);
}

#[test]
fn what_a_capture_leaves_in_a_childs_environment_is_no_obstacle() {
    let inherited = Install::new()
        .job()
        .env("ROCP_TOOL_LIBRARIES", "")
        .env("ROCPROFILER_REGISTER_LIBRARY", "")
        .env("ROCPROFILER_REGISTER_TOOL_ATTACHED", "0");
    let job = inherited.delay_init().spawn();
    capture(&job).exits(3).says(&["has not started its GPU runtime yet"]);
    job.init();
    capture(&job).exits(0);
}

#[test]
fn a_job_that_was_attached_to_needs_no_proof_that_it_opted_in() {
    let job = Install::builder().rocm_7_2().build().job().spawn();
    capture(&job).exits(0);
    job.ask("unsetenv ROCP_TOOL_ATTACH");
    capture(&job).exits(0);
}

#[test]
fn a_rocm_without_a_register_library_is_still_rocm() {
    let loader = elf_fixtures::elf::Loader::spawn(elf_fixtures::Libc::Glibc);
    loader.dlopen(Cc::library("libhsa-runtime64.so.1", "int hsa_init(void) { return 0; }").build());
    let ran = capture(&loader).exits(3).says(&["uses a ROCm that cannot be attached to", "7.1 or later"]);
    assert!(!ran.stderr.contains("does not use ROCm"));
    assert_eq!(listed(&loader)["state"], "unavailable");
}

#[test]
fn a_dependency_that_only_the_programs_rpath_holds_is_hidden_by_a_runpath() {
    let rocm = Install::new();
    let dependency = Cc::library("libdep.so", "int dep;").soname("libdep.so").build_into(rocm.lib());
    let elsewhere = scratch_dir();
    let tool =
        tool("").link(dependency).flags(["-Wl,--enable-new-dtags,-rpath,/nowhere"]).build_into(&elsewhere);
    let job = rocm.job().spawn();
    with_tool(&job, &tool).exits(3).says(&["libdep.so", "not touched"]);
    assert!(dlopen(&job, &tool).contains("libdep.so"));
}

#[test]
fn an_address_space_without_room_for_our_own_mappings_is_refused() {
    let job = Install::builder().rocm_7_2().build().job().spawn();
    let leave = |megabytes: u64| {
        shell(&format!(
            "prlimit --pid {} --as={}:",
            job.pid(),
            job.bytes("VmSize").unwrap() + (megabytes << 20)
        ));
    };
    leave(40);
    capture(&job).args("--force").exits(3).says(&["no room to load", "not touched"]);
    leave(60);
    let refusal = capture(&job).exits(3).says(&["no room to load", "guess"]);
    shell(command_in_fix(&refusal));
    capture(&job).exits(0);
    job.assert_healthy();
}

#[test]
fn a_register_library_on_huge_pages_is_found() {
    let job = Install::new().job().huge_pages().spawn();
    assert_eq!(listed(&job)["state"], "ready");
    assert_eq!(capture(&job).args("--cycles 2").exits(0).files().len(), 2);
}
