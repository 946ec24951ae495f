//! Jobs under the real Apptainer, run by a user. `.ci/with-engines` installs it around these tests.

use crate::names::unique;
use crate::podman::{ROOT, ROOTLESS as USER};
use crate::support::{BINARY, Ran, listed, public_binary};
use elf_fixtures::Install;

/// An image in which the binary under test can run. It lasts as long as the run that has built it.
fn image() -> (String, Ran) {
    let root = Install::builder().root_fs();
    // Its libraries are needed. It is itself in the host's temporary directory, which Apptainer binds.
    root.add_program(BINARY, "/rocattach");
    std::fs::remove_file(root.outside("/rocattach")).unwrap();
    root.add_program("/bin/sh", "/bin/sh");
    let built = ROOT.runs("apptainer", "build image.sif").arg(root.path()).exits(0);
    (built.cwd().join("image.sif").display().to_string(), built)
}

#[test]
#[ignore = "needs Apptainer"]
fn a_job_is_captured_from_outside_with_and_without_a_writable_tmpfs() {
    let (image, _built) = image();
    for options in ["", "--writable-tmpfs", "--writable-tmpfs --containall --bind $STANDIN_LOG"] {
        let job = USER.job(&format!(
            "apptainer exec {options} --env ROCP_TOOL_ATTACH=1,STANDIN_LOG=$STANDIN_LOG {image} /usr/bin/job"
        ));
        let arguments = format!("--pid {} --duration 0s", job.pid());
        USER.has_got_a_trace(&USER.rocattach(&arguments).exits(0));
        USER.has_got_a_trace(&USER.sudo(&arguments).exits(0));
        assert_eq!(job.count("detached"), 2, "{options}");
        job.assert_healthy();
    }
}

#[test]
#[ignore = "needs Apptainer"]
fn an_instance_is_found_by_its_name_and_its_listed_pid() {
    let ((image, _built), name) = (image(), unique());
    USER.runs("apptainer", "instance start").arg(&image).arg(&name).exits(0);
    let job = USER.job(&format!("apptainer exec --pwd /tmp instance://{name} /usr/bin/job"));
    let instances = USER.runs("apptainer", format!("instance list --json {name}")).exits(0).json();
    for selector in [
        format!("--container {name}"),
        format!("--container instance://{name} --pid {}", job.inner_pid().unwrap()),
        format!("--pid {}", instances["instances"][0]["pid"]),
    ] {
        let arguments = format!("{selector} --duration 0s");
        USER.has_got_a_trace(&USER.rocattach(&arguments).exits(0));
        USER.has_got_a_trace(&USER.sudo(&arguments).exits(0));
    }
    assert_eq!(listed(&job)["container"], name);

    let inside = format!("exec instance://{name} {} --name job --duration 0s", public_binary().display());
    USER.has_got_a_trace(&USER.runs("apptainer", inside).exits(0));
    job.assert_healthy();
    USER.runs("apptainer", format!("instance stop --force {name}")).exits(0);
}

#[test]
#[ignore = "needs Apptainer"]
fn from_a_second_exec_the_user_namespace_is_blamed() {
    let (image, _built) = image();
    let exec = format!("exec {image}");
    let job = USER.job(&format!("apptainer {exec} /usr/bin/job"));
    let arguments = format!("--pid {} --duration 0s", job.pid());
    let ran = USER.runs("apptainer", &exec).arg(public_binary()).args(&arguments).exits(3);
    assert!(!ran.says(&["user namespace", "outside that namespace"]).stderr.contains("seccomp"));
    USER.rocattach(&arguments).exits(0);
}
