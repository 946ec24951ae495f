//! A capture around a command: `rocattach --pid N -- COMMAND`.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use elf_fixtures::{Install, Job, Process, scratch_dir, wait_for, wait_until};
use nix::sys::signal::Signal;

use crate::support::{BINARY, Gate, Ran, Run, held_in_the_attach, need_root, rocattach};

/// A capture of `job` around a shell script.
fn around(job: &Job, options: &str, script: &str) -> Run {
    rocattach(format!("--pid {} {options} -- sh -c", job.pid())).arg(script)
}

/// A script that says that it runs, and then waits for `gate`.
fn waiting_for(gate: &Gate) -> String {
    format!("echo running >&2; until test -e {}; do sleep 0.02; done", gate.path().display())
}

fn traces(ran: &Ran) -> usize {
    ran.files().iter().filter(|file| file.extension().is_some_and(|it| it == "csv")).count()
}

#[test]
fn the_command_runs_once_all_are_attached_and_its_end_detaches() {
    let (job, slow, gate) = (Install::new().job().launcher(3).spawn(), Gate::new(), Gate::new());
    let script = format!("test -e {} || exit 9; {}; echo out", slow.path().display(), waiting_for(&gate));
    let running = around(&job, "", &script).env("ROCP_STANDIN_ATTACH", slow.behaviour()).spawn();
    job.wait_for_events("attach", 3);
    slow.open();
    let running = running.once_it_says("running");
    assert_eq!((job.count("attached"), job.count("detach")), (3, 0));
    gate.open();
    let ran = running.exits(0);
    assert!(ran.stdout.starts_with("out\n"), "{ran:?}");
    assert_eq!(traces(&ran), 3);
}

#[test]
fn a_command_that_fails_is_named_and_the_capture_is_delivered() {
    let job = Install::new().job().spawn();
    let ran =
        around(&job, "--json", "echo noise; exit 7").exits(1).says(&["noise", "sh failed with exit code 7"]);
    let json = ran.json();
    assert_eq!((&json["ran"]["exit_code"], &json["exit_code"]), (&7.into(), &1.into()));
    assert_eq!((&json["processes"][0]["outcome"], traces(&ran)), (&"done".into(), 1));
    around(&job, "", "kill -KILL $$").exits(1).says(&["ended by SIGKILL"]);
    around(&job, "", "kill -40 $$").exits(1).says(&["ended by signal 40"]);
}

#[test]
fn a_command_that_cannot_run_is_refused_before_the_attach() {
    let (job, dir) = (Install::new().job().spawn(), scratch_dir());
    for (name, text, mode) in
        [("plain", "", 0o644), ("dos", "#!/bin/sh\r\n", 0o755), ("lost", "#! /no/sh -e\n", 0o755)]
    {
        fs::write(dir.path().join(name), text).unwrap();
        fs::set_permissions(dir.path().join(name), Permissions::from_mode(mode)).unwrap();
    }
    for (program, reason) in [
        ("absent", "not on PATH"),
        ("./absent", "no such file"),
        ("./plain", "chmod +x"),
        ("./dos", "CRLF"),
        ("./lost", "/no/sh"),
        ("lost", "write ./lost"),
        ("/", "directory"),
        ("sleep 1", "sh -c"),
        ("A=b", "env"),
    ] {
        let mut run = rocattach(format!("--pid {} --json --", job.pid())).arg(program);
        run.command.current_dir(&dir);
        assert_eq!(run.exits(3).says(&[reason]).json()["exit_code"], 3);
    }
    around(&job, "--cycles 2", "true").exits(2).says(&["--cycles"]);
    rocattach("--kernel-trace -- ./app").exits(2).says(&["starts no job", "rocattach run"]);
    assert!(!around(&job, "--dry-run", "echo ran").exits(0).stdout.contains("ran\n"));
    assert!(job.calls().is_empty());
}

#[test]
fn without_every_process_the_command_is_not_started() {
    let rocm = Install::new();
    let (job, deaf) = (rocm.job().spawn(), rocm.job().not_opted_in().spawn());
    let ran = around(&job, &format!("--pid {}", deaf.pid()), "touch ran").exits(3).says(&["not started"]);
    assert!(job.calls().is_empty() && ran.files().is_empty());

    let failing = rocm.job().env("ROCP_STANDIN_ATTACH", "fail").spawn();
    let ran = around(&job, &format!("--pid {}", failing.pid()), "touch ran").exits(5).says(&["not started"]);
    assert_eq!(job.calls(), ["attach", "detach"]);
    assert!(!ran.cwd().join("ran").exists());
}

#[test]
fn the_command_outlasts_a_duration_and_a_job_that_dies() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = around(&job, "--duration 0s", &waiting_for(&gate)).spawn().once_it_says("Waiting for sh");
    assert_eq!(job.calls(), ["attach", "detach"]);
    gate.open();
    running.exits(0);

    let gate = Gate::new();
    let running = around(&job, "--json", &waiting_for(&gate)).spawn().once_it_says("running");
    job.finish();
    let running = running.once_it_says("has exited").once_it_says("Waiting for sh");
    gate.open();
    let ran = running.exits(1);
    assert_eq!((&ran.json()["ran"]["exit_code"], traces(&ran)), (&0.into(), 1));
}

#[test]
fn the_command_inherits_what_we_were_given_and_nothing_of_ours() {
    let job = Install::new().job().spawn();
    let state = |through: &str| {
        let script = format!(
            "ulimit -Sn 300; trap '' INT; {through} grep -E '^(Sig(Blk|Ign)|Max open)' -h /proc/self/status \
             /proc/self/limits; {through} ls /proc/self/fd"
        );
        let stdout = Run::of(Command::new("sh"), "-c").arg(script).arg(BINARY).exits(0).stdout;
        stdout.lines().filter(|line| !line.ends_with(".csv")).map(String::from).collect::<Vec<_>>()
    };
    let direct = state("");
    assert!(direct.iter().any(|line| line.contains(" 300 ")), "{direct:?}");
    assert_eq!(state(&format!("\"$0\" --pid {} --", job.pid())), direct);
}

#[test]
fn the_command_has_the_terminal_and_gets_ctrl_c_once() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut in_terminal = Command::new("env");
    in_terminal.args(["--default-signal", "setsid", "--ctty", BINARY]);
    let script =
        format!("trap 'echo caught >&2' INT; read line; echo \"read $line\" >&2; {}", waiting_for(&gate));
    let mut run = Run::of(in_terminal, format!("--pid {} -- sh -c", job.pid())).arg(script);
    run.command.stdin(terminal.slave);
    let (running, mut keyboard) = (run.spawn().once_it_says("Attached"), File::from(terminal.master));
    keyboard.write_all(b"this\n").unwrap();
    let running = running.once_it_says("read this").once_it_says("running");
    assert_eq!(job.count("detach"), 0);
    keyboard.write_all(b"\x03").unwrap();
    let running = running.once_it_says("caught").once_it_says("Waiting for sh");
    assert_eq!(job.count("detached"), 1);
    gate.open();
    assert_eq!(running.exits(0).stderr.matches("caught").count(), 1);
}

#[test]
fn a_signal_to_rocattach_alone_ends_the_command_too() {
    let job = Install::new().job().spawn();
    let running = around(&job, "", "echo running >&2; exec sleep 600").spawn().once_it_says("running");
    running.signal(Signal::SIGTERM);
    assert_eq!(traces(&running.exits(1).says(&["ended by SIGTERM"])), 1);
}

#[test]
fn a_rocattach_that_is_killed_first_never_starts_the_command() {
    let (job, gate) = (Install::new().job().spawn(), Gate::new());
    let running = held_in_the_attach(around(&job, "", "touch ran"), &job, &gate);
    let children = format!("/proc/{0}/task/{0}/children", running.child.id());
    let waiting =
        wait_for("the command's process", || fs::read_to_string(&children).ok()?.trim().parse().ok());
    running.signal(Signal::SIGKILL);
    let ran = running.wait();
    wait_until("it to end", || !Process::new(waiting).is_alive());
    gate.open();
    assert!(!ran.cwd().join("ran").exists());
}

#[test]
#[ignore = "needs root"]
fn under_sudo_the_command_runs_as_the_invoking_user_with_that_users_groups() {
    need_root();
    let (job, dir) = (Install::new().job().spawn(), scratch_dir());
    fs::write(dir.path().join("passwd"), "ada:x:4321:4321::/home/ada:/bin/sh\n").unwrap();
    fs::write(dir.path().join("group"), "ada:x:4321:\nrender:x:4400:ada\nother:x:4500:bob\n").unwrap();
    let sudo = |uid: &str, command: &[&str]| {
        let mut private = Command::new("unshare");
        let mount = "mount --bind $0/passwd /etc/passwd && mount --bind $0/group /etc/group && exec \"$@\"";
        private.args(["--mount", "sh", "-c", mount]).arg(dir.path()).arg(BINARY);
        let mut run = Run::of(private, format!("--pid {} --", job.pid()));
        run.command.args(command);
        run.env("SUDO_UID", uid).env("SUDO_GID", "4321")
    };
    let script = "echo $(id -u) $(id -ru) $(id -G) $USER $HOME $SUDO_UID $(grep CapEff /proc/self/status)";
    let ran = sudo("4321", &["sh", "-c", script]).exits(0);
    assert_eq!(
        ran.stdout.lines().next().unwrap(),
        "4321 4321 4321 4400 ada /home/ada CapEff: 0000000000000000"
    );

    let roots = dir.path().join("roots");
    fs::copy(Path::new("/bin/true"), &roots).unwrap();
    fs::set_permissions(&roots, Permissions::from_mode(0o700)).unwrap();
    sudo("4321", &[roots.to_str().unwrap()]).exits(3).says(&["user 4321 may not"]);
    sudo("ada", &["true"]).exits(3).says(&["SUDO_UID"]);
    assert_eq!(job.count("attach"), 1);
}

#[test]
fn the_command_gets_every_signal_setting_that_we_were_given() {
    let job = Install::new().job().spawn();
    for given in ["", "--ignore-signal=PIPE,CHLD,INT,USR1 --block-signal=TSTP,USR2"] {
        let under = |program: &str, arguments: String| {
            let mut command = Command::new("env");
            command.args(given.split_whitespace()).arg(program);
            Run::of(command, arguments)
        };
        let look = "-E ^Sig(Ign|Blk) /proc/self/status";
        let alone = under("grep", look.into()).exits(0);
        let beside = under(BINARY, format!("--pid {} -- grep {look}", job.pid())).exits(0);
        assert!(beside.stdout.starts_with(&alone.stdout), "{}\n{}", alone.stdout, beside.stdout);
        under(BINARY, format!("--pid {} -- false", job.pid())).exits(1).says(&["failed with exit code 1"]);
    }
}
