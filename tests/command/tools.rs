//! What an attach needs in the job's own view (the decoder, the devices, the tool), and the dry run.

use std::fs;
use std::os::unix::fs::symlink;

use crate::counters::topology;
use crate::support::{Ran, capture, need_root, rocattach, start, stop};
use elf_fixtures::{Install, RootFs, add_systems_profiler, add_trace_decoder, scratch_dir};

const DECODER_PATH: &str = "ROCPROF_ATT_LIBRARY_PATH";
const DECODER_ROOT: &str = "ROCPROFILER_SDK_TRACE_DECODER_ROOT";

fn planned(ran: &Ran, name: &str) -> String {
    ran.json()["processes"][0]["plan"]["variables"][name].as_str().unwrap().into()
}

#[test]
fn thread_trace_is_refused_without_a_decoder_that_loads() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    let ran =
        capture(&job).args("--att").exits(3).says(&["cannot see the trace decoder", "--att-library-path"]);
    assert_eq!(ran.stderr.matches("Not in").count(), 1);
    capture(&job).env("ROCPROF_ADVANCED_THREAD_TRACE", "1").exits(3);
    let decoder = add_trace_decoder(rocm.lib());
    capture(&job).args("--att --att-library-path /no/such").exits(3).says(&["/no/such"]);
    fs::rename(&decoder, decoder.with_extension("so.0")).unwrap();
    capture(&job).args("--att").exits(3).says(&["versioned name", "--force"]);
    fs::write(&decoder, "<html>").unwrap();
    capture(&job).args("--att").exits(3).says(&["cannot load the trace decoder"]);
    assert!(job.calls().is_empty());
}

#[test]
fn the_decoder_is_looked_for_in_the_promised_order() {
    let (rocm, top) = (Install::new(), scratch_dir());
    let at = |name| top.path().join(name);
    let places = [at("option/deep"), at("variable"), at("root/lib"), rocm.lib(), at("path")];
    let files = places.each_ref().map(add_trace_decoder);
    let job = rocm.job().env("LD_LIBRARY_PATH", at("path")).spawn();
    for (index, place) in places.iter().enumerate() {
        let run = capture(&job)
            .args("--att --dry-run --json")
            .env(DECODER_PATH, at("variable"))
            .env(DECODER_ROOT, at("root"));
        let run = if index == 0 { run.args("--att-library-path /no/such").arg(at("option")) } else { run };
        assert_eq!(planned(&run.exits(0), DECODER_PATH), place.to_str().unwrap());
        fs::remove_file(&files[index]).unwrap();
    }
    // Our own library path says nothing about the job.
    add_trace_decoder(at("ours"));
    capture(&job).args("--att").env("LD_LIBRARY_PATH", at("ours")).exits(3);
}

#[test]
fn a_re_attach_keeps_the_decoders_directory_as_it_was_spelled() {
    let (rocm, top) = (Install::new(), scratch_dir());
    let at = |name| top.path().join(name);
    let (job, first) = (rocm.job().spawn(), add_trace_decoder(at("first/lib")));
    add_trace_decoder(rocm.lib());
    symlink("first", at("link")).unwrap();
    let named = |path| capture(&job).args("--att --att-library-path").arg(path);
    named(at("first")).exits(0);
    named(at("link")).exits(0);
    capture(&job).args("--att").env(DECODER_PATH, at("first")).exits(0);
    capture(&job).exits(0);
    assert_eq!(job.getenv(DECODER_PATH).as_deref(), at("first/lib").to_str());
    named(rocm.lib()).exits(3).says(&["cannot change what it collects", DECODER_PATH]);
    fs::remove_file(first).unwrap();
    capture(&job).exits(3).says(&["no longer in"]);
    assert_eq!(job.count("detached"), 4);
    job.assert_healthy();
}

#[test]
#[ignore = "needs root"]
fn the_decoder_and_the_devices_are_those_of_the_jobs_root() {
    need_root();
    let (root, ours) = (Install::builder().root_fs(), scratch_dir());
    let write = |path: &str, text| {
        fs::create_dir_all(root.outside(path).parent().unwrap()).unwrap();
        fs::write(root.outside(path), text).unwrap();
    };
    write("/dev/dxg", "");
    write("/sys/class/kfd/kfd/topology/nodes/1/properties", "gfx_target_version 110000\n");
    let job = root.chrooted_job().spawn();
    add_trace_decoder(ours.path());
    capture(&job).args("--att --att-library-path").arg(ours.path()).exits(3);
    let sampling = "--pc-sampling-beta-enabled --pc-sampling-unit time --pc-sampling-method host_trap --pc-sampling-interval 1";
    capture(&job).args(sampling).exits(3).says(&["WSL2"]);

    add_trace_decoder(root.outside(RootFs::LIB));
    capture(&job)
        .args("--att-no-intercept --selected-regions")
        .exits(0)
        .says(&["empty thread traces", "gfx1100"]);
    assert_eq!(job.getenv(DECODER_PATH).unwrap(), RootFs::LIB);
}

#[test]
fn pc_sampling_is_judged_by_the_jobs_gpus() {
    let rocm = Install::new();
    let options = |method| {
        let unit = if method == "stochastic" { "cycles" } else { "time" };
        format!(
            "--pc-sampling-beta-enabled --pc-sampling-method {method} --pc-sampling-unit {unit} --pc-sampling-interval 512"
        )
    };
    for (gpus, method, code, said) in [
        (&[90402][..], "stochastic", 0, "firmware"),
        (&[90010], "host_trap", 0, "firmware"),
        (&[90010], "stochastic", 3, "set --pc-sampling-method to host_trap and --pc-sampling-unit to time"),
        (&[90008], "host_trap", 3, "shows gfx908"),
        (&[90012], "host_trap", 3, "shows gfx90c"),
        (&[110000], "host_trap", 3, "--force"),
        (&[90008, 90500], "stochastic", 0, "Nothing is sampled on the job's gfx908"),
        (&[], "host_trap", 0, "GPU cannot be told"),
    ] {
        let nodes = topology(gpus);
        let job = rocm.job().env("HSA_MODEL_TOPOLOGY", nodes.path()).spawn();
        capture(&job).args(options(method)).exits(code).says(&[said]);
        assert_eq!(job.calls().is_empty(), code == 3);
    }
}

#[test]
fn thread_trace_and_pc_sampling_are_judged_by_the_jobs_release() {
    let sampling = "--pc-sampling-beta-enabled --pc-sampling-unit time --pc-sampling-method host_trap --pc-sampling-interval 1";
    let job_with_sdk = |version: &str| {
        let rocm = Install::new();
        add_trace_decoder(rocm.lib());
        let (file, link) =
            (format!("librocprofiler-sdk.so.{version}"), rocm.lib().join("librocprofiler-sdk.so.1"));
        fs::rename(rocm.sdk_file(), rocm.lib().join(&file)).unwrap();
        fs::remove_file(&link).unwrap();
        symlink(file, link).unwrap();
        rocm.job().spawn()
    };
    let old = Install::builder().rocm_7_2().build().job().spawn();
    capture(&old).args(sampling).exits(3).says(&["needs ROCm 7.13", "1.1.0", "--kernel-trace"]);
    capture(&old).args("--kernel-trace").exits(0);
    let job = job_with_sdk("1.3.5");
    capture(&job).args("--att").exits(3).says(&["needs ROCm 10.0.1", "1.3.5", "--force"]);
    assert!(!capture(&job).args(sampling).exits(0).stderr.contains("needs ROCm"));
    assert!(!capture(&job_with_sdk("1.4.1")).args("--att").exits(0).stderr.contains("warning"));
    capture(&job_with_sdk("1.2.0")).args("--att").exits(0).says(&["release cannot be told"]);
}

#[test]
fn rocm_root_names_the_install_that_the_tool_comes_from() {
    let (job, other) = (Install::new().job().spawn(), Install::new());
    capture(&job).args("--rocm-root /no/such").exits(3).says(&["/no/such/lib", "leave out --rocm-root"]);
    capture(&job).arg("--rocm-root").arg(other.prefix()).exits(0);
    assert_eq!(job.getenv("ROCPROF_ATTACH_TOOL_LIBRARY").as_deref(), other.tool().to_str());
}

#[test]
fn the_systems_profiler_gets_its_own_variables_and_its_results_are_delivered() {
    let rocm = Install::new();
    let job = rocm.job().spawn();
    capture(&job).args("--tool rocprof-sys").exits(3).says(&["librocprof-sys-dl.so", "rocprofiler-systems"]);
    let tool = add_systems_profiler(rocm.lib());
    capture(&job).args("--tool rocprof-sys --kernel-trace").exits(2).says(&["does not apply"]);
    capture(&job).args("--tool rocprof-sys -f csv").exits(2).says(&["perfetto and rocpd"]);

    let ran = capture(&job).args("--tool rocprof-sys -f perfetto -d out").exits(0);
    let [file] = &ran.files()[..] else { panic!("{:?}", ran.files()) };
    assert!(file.starts_with(ran.cwd().join("out")) && ran.stdout.contains(".proto"), "{}", ran.stdout);
    let has = job.environ();
    assert_eq!(has["ROCPROF_ATTACH_TOOL_LIBRARY"], tool.to_str().unwrap());
    let switches = ["TRACE", "USE_ROCPD", "REATTACH_ADD_SESSION_ID", "OUTPUT_USE_CURRENT_TIME"];
    assert_eq!(switches.map(|name| &has[&format!("ROCPROFSYS_{name}")]), ["true", "false", "true", "true"]);
    assert!(!has.contains_key("ROCPROF_KERNEL_TRACE") && !has.contains_key("ROCPROF_OUTPUT_PATH"));

    // The job remembers its tool.
    let started = start(&job).exits(0);
    stop(&job).exits(0);
    assert_eq!(started.files().len(), 1);
    capture(&job).args("--tool rocprofv3").exits(3).says(&["another tool", "leave out --tool"]);
}

#[test]
fn a_dry_run_prints_the_plan_and_touches_nothing() {
    let rocm = Install::new();
    let job = rocm.job().launcher(2).spawn();
    let before = job.ask("rank 0 environ");
    for command in ["", "start"] {
        let run = rocattach(format!(
            "{command} --pid {} --dry-run --kernel-trace -d out --start-at +1h",
            job.pid()
        ));
        let ran = run.exits(0);
        for worker in job.workers() {
            let thread = worker.thread_named("rocp-bg-attach").unwrap().pid();
            let plan = format!("\n  thread: {thread} (rocp-bg-attach)\n  tool: {}\n", rocm.tool().display());
            assert!(
                ran.stdout.contains(&format!("pid {} on", worker.pid())) && ran.stdout.contains(&plan),
                "{}",
                ran.stdout
            );
        }
        assert!(ran.stdout.contains("    ROCPROF_KERNEL_TRACE=1\n"));
        assert_eq!(fs::read_dir(ran.cwd()).unwrap().count(), 0);
    }
    assert_eq!((job.ask("rank 0 environ"), job.calls().len()), (before, 0));
    capture(&job).args("--dry-run -t /no/such.so").exits(3);
}

#[test]
fn every_capture_of_the_systems_profiler_arrives_and_is_checked() {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    let job = rocm.job().spawn();
    for _ in 0..2 {
        assert_eq!(capture(&job).args("--tool rocprof-sys --cycles 2").exits(0).files().len(), 2);
    }
    capture(&job).env("ROCP_STANDIN_DETACH", "cut").exits(1).says(&["ends in the middle of a packet"]);
}

#[test]
fn the_systems_profiler_is_found_in_its_wheel_and_refused_where_it_cannot_be_stopped() {
    let old = Install::builder().rocm_7_2().build();
    add_systems_profiler(old.lib());
    capture(&old.job().spawn()).args("--tool rocprof-sys").exits(3).says(&["cannot be stopped"]);

    let (rocm, site) = (Install::new(), elf_fixtures::scratch_dir());
    let core = site.path().join("_rocm_sdk_core");
    fs::create_dir(&core).unwrap();
    assert!(
        std::process::Command::new("cp").arg("-a").arg(rocm.lib()).arg(&core).status().unwrap().success()
    );
    add_systems_profiler(site.path().join("_rocm_profiler/lib"));
    let job = rocm.job().env("LD_PRELOAD", core.join("lib/librocprofiler-register.so.0")).spawn();
    assert_eq!(capture(&job).args("--tool rocprof-sys").exits(0).files().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn the_systems_profiler_is_refused_where_selinux_would_make_it_exit() {
    let rocm = Install::new();
    add_systems_profiler(rocm.lib());
    let script = r#"mount -t tmpfs none /sys/fs && mkdir /sys/fs/selinux && printf 1 >/sys/fs/selinux/enforce && exec "$@""#;
    let job = rocm.job().wrapper(["unshare", "--mount", "sh", "-c", script, "sh"]).spawn();
    capture(&job).args("--tool rocprof-sys").exits(3).says(&["calls exit at its start"]);
    capture(&job).exits(0);
}
