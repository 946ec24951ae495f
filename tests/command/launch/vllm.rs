//! A job of vLLM's shape listens behind every wrapper, has ranks, and is explained where it does not listen.

use std::fs;
use std::process::Command;

use elf_fixtures::{Image, Install};

use super::script;
use super::server::{Server, Serving, image, succeed};
use crate::loading::command_in_fix;
use crate::support::{Ran, Run, capture, rocattach, unique_number};

/// Panics unless a run has captured rank 1 alone.
#[track_caller]
pub fn assert_rank_1(ran: &Ran) {
    let json = ran.json();
    let [row] = &json["processes"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!(
        (row["title"].as_str(), row["rank"].as_u64(), ran.files().len()),
        (Some("VLLM::Worker_TP1"), Some(1), 1)
    );
}

fn attach(job: &Serving) -> Run {
    capture(&job.0.process())
}

#[test]
#[ignore = "needs AMD's register library, Python with setproctitle, patchelf, numactl, uv and micromamba"]
fn it_listens_behind_every_wrapper() {
    let rocm = Install::builder().amd_register().build();
    let server = Server::new(&rocm).on_amds_glibc();
    let top = server.top.path();
    script(&top.join("entrypoint.sh"), "#!/bin/sh\nset -e\n\"$@\"\n");
    script(&top.join("shim"), "#!/usr/bin/env bash\nexec \"$PYTHON\" \"$@\"\n");
    fs::create_dir_all(top.join("conda/conda-meta")).unwrap();
    for wrapper in [
        "$PYTHON",
        "taskset -c 0 $PYTHON",
        "numactl --physcpubind=0 $PYTHON",
        "env A=1 $PYTHON",
        "./entrypoint.sh $PYTHON",
        "./shim",
        "uv run --offline --no-project --python /usr/bin/python3 $PYTHON",
        "micromamba run --prefix ./conda $PYTHON",
    ] {
        let job = server.start(&format!("$RUN {wrapper} serve.py"));
        assert_rank_1(&attach(&job).args("--ranks 1 --json").exits(0));
    }
}

#[test]
#[ignore = "needs Python with setproctitle"]
fn without_our_library_the_workers_are_explained_and_not_their_launcher() {
    let rocm = Install::new();
    let server = Server::new(&rocm);
    for (variables, how, cause) in [
        ("ROCP_TOOL_ATTACH=1", "", "takes for a start-up tool"),
        ("ROCP_TOOL_ATTACH=1", "local", "takes for a start-up tool"),
        ("", "", "did not opt in"),
    ] {
        let job = server.start(&format!("env {variables} $PYTHON serve.py {how}"));
        let ran = attach(&job).args("--json").exits(3).says(&[
            cause,
            "libtorch_cpu.so exports",
            "`rocattach run -- COMMAND`",
        ]);
        assert_eq!([0, 1].map(|rank| ran.json()["processes"][rank]["rank"].clone()), [0, 1]);
        let doctor = rocattach(format!("doctor --only target --pid {}", job.0.child.id())).exits(1);
        assert!(!doctor.stdout.contains("--wait") && !ran.stderr.contains("--wait"), "{doctor:?}");
    }
    let job = server.start("env HSA_TOOLS_DISABLE_REGISTER=1 $RUN $PYTHON serve.py");
    attach(&job).exits(3).says(&["without HSA_TOOLS_DISABLE_REGISTER"]);
}

#[test]
#[ignore = "needs Python with setproctitle"]
fn a_manager_is_no_missing_worker_and_an_inherited_variable_no_rank() {
    let rocm = Install::new();
    let server = Server::new(&rocm);
    let job = server.start("env SLURM_PROCID=0 $RUN $PYTHON serve.py untitled");
    let json = attach(&job).args("--json -- true").exits(0).json();
    assert_eq!(
        Vec::from_iter(json["processes"].as_array().unwrap().iter().map(|row| row["rank"].is_null())),
        [true; 2]
    );
}

#[test]
#[ignore = "needs Python with setproctitle"]
fn a_wheel_without_the_attach_library_is_told_where_one_is() {
    let rocm = Install::new();
    let server = Server::new(&rocm);
    fs::copy(rocm.register_file(), server.top.path().join("torch/lib/librocprofiler-register.so.0")).unwrap();
    // Its libtorch then finds nothing but its own directory.
    let torch = super::server::libtorch(&server.top.path().join("other"), "/absent".as_ref());
    succeed(Command::new("install").arg(torch).arg(server.top.path().join("torch/lib")));
    let line = format!(
        "env -u LD_LIBRARY_PATH ROCM_PATH={} sh -c 'STEP; exec $RUN $PYTHON serve.py'",
        rocm.prefix().display()
    );
    let Serving(job) = &server.start(&line.replace("STEP", ":"));
    let ran = capture(&job.process()).exits(3).says(&["cannot load ROCm's attach library"]);
    assert_eq!(command_in_fix(&ran), format!("export LD_LIBRARY_PATH={}", rocm.lib().display()));
    assert_rank_1(
        &attach(&server.start(&line.replace("STEP", command_in_fix(&ran)))).args("--ranks 1 --json").exits(0),
    );
}

/// A container that is removed at the end.
struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "--force", &self.0]).output();
    }
}

#[test]
#[ignore = "needs Docker, AMD's register library and Python with setproctitle"]
fn it_listens_in_docker_from_outside_and_from_inside() {
    let (image, home) = (Image::import(&image()), elf_fixtures::scratch_dir());
    let options =
        "--detach --network=none --read-only --tmpfs /tmp:exec --env LIBTORCH=/torch/libtorch_cpu.so --name";
    for (outside, inside) in [(true, ""), (false, "/usr/bin/rocattach run --")] {
        let container = Container(format!("vllm-{}", unique_number()));
        let words =
            format!("run {options} {} {} {inside} /usr/bin/python3 /serve.py", container.0, image.name());
        let run = if outside {
            rocattach(format!("run -- docker {words}"))
        } else {
            Run::of(Command::new("docker"), words)
        };
        run.env("HOME", home.path()).exits(0);
        let run = rocattach(format!("--container {} --ranks 1 --wait 25s --duration 0s --json", container.0));
        assert_rank_1(&run.exits(0));
    }
}
