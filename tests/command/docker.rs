//! Jobs in containers of the real Docker engine, on AMD's real register library and another glibc.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::delivery::secrets::{assert_clean, plant};
use crate::delivery::{follow, outside, record_in, spool};
use crate::support::{BINARY, Run, capture, listed, rocattach};
use elf_fixtures::{Image, Install, Job, RootFs, files_under, scratch_dir};

/// An image that also holds the binary under test.
fn image() -> Image {
    crate::support::need_root();
    let root = Install::builder().amd_register().root_fs();
    root.add_program(BINARY, "/usr/bin/rocattach");
    Image::import(&root)
}

fn by_name(job: &Job) -> Run {
    rocattach(format!("--container {} --duration 0s", job.container().name()))
}

/// What is left in the container's writable directories, besides the temporary directory of each job.
fn leftovers(job: &Job) -> Vec<String> {
    let changes = job.container().docker("diff");
    let added = changes.lines().filter(|line| line.starts_with("A /tmp/") || line.starts_with("A /work/"));
    let is_temporary = |line: &str| {
        line.trim_end_matches("/.rocprofv3")
            .strip_prefix("A /tmp/rocattach-tmp-")
            .is_some_and(|token| token.len() == 16)
    };
    added.filter(|line| !is_temporary(line)).map(String::from).collect()
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn a_default_container_is_found_by_name_id_or_pid() {
    let job = image().job().spawn();
    let (name, id) = (job.container().name(), job.container().id());
    let ran = by_name(&job).args("-d out").env("SUDO_UID", "1234").env("SUDO_GID", "1234").exits(0);
    let [file] = &ran.files()[..] else { panic!("{:?}", ran.files()) };
    assert!(file.starts_with(ran.cwd().join(format!("out/{name}-pid{}-capture1", job.pid()))), "{file:?}");
    assert_eq!(file.metadata().unwrap().uid(), 1234);

    // With no engine to ask, as under Kubernetes.
    for spelling in [id.into(), id[..12].to_uppercase(), format!("containerd://{id}")] {
        rocattach(format!("--container {spelling} --pid 1 --duration 0s")).env("PATH", "/nowhere").exits(0);
    }
    capture(&job).exits(0);
    assert_eq!(leftovers(&job), [""; 0]);
    let entry = listed(&job);
    assert_eq!(
        (&entry["container"], &entry["inner_pid"], &entry["install"]),
        (&name.into(), &1.into(), &"/opt/rocm-7.2.4".into())
    );

    rocattach(format!("--container {name} --pid {}", job.pid())).exits(3).says(&["use --pid 1"]);
    rocattach("--pid 1").exits(3).says(&["inside container"]);
    rocattach(format!("--container {name}-absent")).exits(3).says(&["no running container"]);
    job.assert_healthy();
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn podman_is_asked_when_docker_does_not_know_the_name() {
    let (job, programs) = (image().job().spawn(), scratch_dir());
    // It takes the same arguments as Docker, so Docker answers for it.
    let docker = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join("docker"))
        .find(|path| path.exists());
    std::os::unix::fs::symlink(docker.unwrap(), programs.path().join("podman")).unwrap();
    assert_eq!(by_name(&job).env("PATH", programs.path()).exits(0).files().len(), 1);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn a_read_only_container_with_another_user_stages_in_its_tmpfs() {
    let image = image();
    for tmpfs in ["/tmp", "/scratch:mode=1777"] {
        let job = image.job().uid(1234).docker_args(["--read-only", "--tmpfs", tmpfs]).spawn();
        let ran = by_name(&job).exits(0);
        assert_eq!(ran.files()[0].metadata().unwrap().uid(), 0);
        let mount = tmpfs.split(':').next().unwrap();
        assert!(job.getenv("ROCPROF_OUTPUT_PATH").unwrap().starts_with(mount));
        assert!(files_under(outside(&job, mount)).is_empty());
    }
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn a_launcher_with_eight_workers_gives_eight_captures() {
    let job = image().job().launcher(8).spawn();
    assert_eq!(by_name(&job).exits(0).files().len(), 8);
    let started = rocattach(format!("start --container {} -d out", job.container().name())).exits(0);
    rocattach(format!("stop --container {}", job.container().name())).exits(0);
    assert_eq!((started.files().len(), job.count("attach"), job.count("detach")), (8, 16, 16));
    assert_eq!(leftovers(&job), [""; 0]);
    job.assert_healthy();
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn two_containers_whose_jobs_are_both_pid_1_do_not_collide() {
    let image = image();
    let jobs = [(); 2].map(|()| image.job().docker_args(["--hostname", "same"]).spawn());
    assert_eq!(capture(&jobs[0]).args(format!("--pid {}", jobs[1].pid())).exits(0).files().len(), 2);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn the_tool_is_looked_for_inside_and_a_paused_container_is_refused() {
    let (job, host) = (image().job().spawn(), Install::new());
    by_name(&job).arg("-t").arg(host.tool()).exits(3).says(&["cannot see the tool library", RootFs::LIB]);
    job.container().docker("pause");
    let paused = by_name(&job).run();
    job.container().docker("unpause");
    assert_eq!(paused.says(&["paused", "docker unpause"]).code, Some(3));
    // Through /opt/rocm, an absolute link.
    by_name(&job).args(format!("-t {}", RootFs::TOOL)).exits(0);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn a_directory_mounted_at_the_same_path_is_written_directly() {
    let out = scratch_dir();
    let job = image().job().docker_args(["--volume", &format!("{0}:{0}", out.path().display())]).spawn();
    by_name(&job).arg("-d").arg(out.path()).exits(0);
    assert!(job.getenv("ROCPROF_OUTPUT_PATH").unwrap().starts_with(out.path().to_str().unwrap()));
    assert_eq!(files_under(&out).len(), 1);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn what_a_container_wrote_as_it_ended_is_collected() {
    let image = image();
    for job in [image.job(), image.job().docker_args(["--tmpfs", "/tmp"])] {
        let job = job.spawn();
        let running =
            rocattach(format!("--container {}", job.container().name())).spawn().once_it_says("Attached");
        job.ask("exit");
        assert_eq!(running.exits(1).says(&["has exited"]).files().len(), 1);
    }
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn rocattach_works_inside_the_container_and_shares_sessions_with_the_host() {
    let job = image().job().spawn();
    let inside = |arguments| {
        Run::of(Command::new("docker"), format!("exec {} rocattach {arguments}", job.container().id()))
    };
    assert!(inside("--pid 1 --duration 0s -d /work/out").exits(0).stdout.contains("trace.csv"));
    assert_eq!(files_under(format!("/proc/{}/root/work/out", job.pid())).len(), 1);

    let _started = crate::support::start(&job).exits(0);
    inside("start --pid 1").exits(3).says(&["session open already"]);
    crate::support::stop(&job).exits(0);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn rocattach_works_in_a_sidecar_that_shares_the_pid_namespace() {
    let (image, out) = (image(), scratch_dir());
    let sidecar = |job: &Job, options| {
        let shared = format!(
            "--pid container:{} --volume {}:/out {options}",
            job.container().id(),
            out.path().display()
        );
        Run::of(
            Command::new("docker"),
            format!(
                "run --rm --network=none {shared} {} rocattach --pid 1 --duration 0s -d /out",
                image.name()
            ),
        )
    };
    sidecar(&image.job().spawn(), "").exits(0);
    let job = image.job().uid(1234).spawn();
    sidecar(&job, "").exits(3).says(&["another user", "--cap-add SYS_PTRACE"]);
    sidecar(&job, "--cap-add SYS_PTRACE").exits(0);
    assert_eq!(files_under(&out).len(), 2);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn stop_fetches_results_from_a_container_that_has_ended_or_restarted() {
    let (image, volume) = (image(), scratch_dir());
    let on_volume = image.job().docker_args(["--volume", &format!("{}:/tmp", volume.path().display())]);
    for (job, restarts) in [(image.job(), false), (image.job(), true), (on_volume, false)] {
        let job = job.spawn();
        let name = job.container().name();
        let started = rocattach(format!("start --container {name}")).exits(0);
        job.ask("exit");
        job.container().docker("wait");
        if restarts {
            job.container().docker("start");
        }
        let ran = rocattach(format!("stop --container {name}")).exits(1).says(&["has exited"]);
        assert!(started.files().len() == 1 && ran.stdout.contains("trace.csv"), "{ran:?}");
        assert_eq!(record_in(started.cwd())["container"], name);
    }
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn results_that_ended_with_a_containers_memory_are_said_to_be_lost() {
    let job = image().job().docker_args(["--tmpfs", "/tmp"]).spawn();
    let name = job.container().name();
    let _started = rocattach(format!("start --container {name} -e ROCPROF_TMPDIR=/tmp")).exits(0);
    job.ask("exit");
    job.container().docker("wait");
    let stop = || rocattach(format!("stop --container {name}"));
    let ran = stop().exits(1).says(&["cannot be reached", "/tmp/.rocattach-", name, "in memory"]);
    follow(&ran.stderr, "rm ");
    stop().exits(3);
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn a_capture_in_a_tmpfs_is_ended_before_the_containers_memory_limit() {
    let job = image().job().docker_args(["--memory=128m", "--read-only", "--tmpfs", "/tmp:size=1g"]).spawn();
    let running =
        rocattach(format!("--container {}", job.container().name())).spawn().once_it_says("Attached");
    spool(&job, 65_000_000);
    assert_eq!(running.exits(1).says(&["ended early"]).files().len(), 1);
    job.assert_healthy();
}

#[test]
#[ignore = "needs Docker and AMD's register library"]
fn no_secret_leaves_a_container() {
    let job = image().job().spawn();
    let started = rocattach(format!("start --container {}", job.container().name())).exits(0);
    plant(&crate::delivery::outside(&job, crate::delivery::working(&job)));
    rocattach(format!("stop --container {}", job.container().name())).exits(0);
    assert_clean(&started.cwd());
}
