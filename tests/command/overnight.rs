//! Long runs: `--cycles forever`, `--follow`, `--keep` and `--json-lines`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use elf_fixtures::{Install, LONGEST_WAIT, Process, files_under, scratch_dir, wait_for};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{BINARY, Run, Running, capture, rocattach};

/// The lines of a run's stdout, as they come.
pub struct Stream(Receiver<String>);

impl Stream {
    pub fn of(mut run: Run) -> (Running, Self) {
        run.command.stdout(Stdio::piped());
        let (mut running, (sender, lines)) = (run.spawn(), channel());
        let stdout = BufReader::new(running.child.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        (running, Self(lines))
    }

    fn line(&self) -> String {
        self.0.recv_timeout(LONGEST_WAIT).expect("another line")
    }

    /// The next event of this kind.
    pub fn event(&self, kind: &str) -> Value {
        wait_for(kind, || {
            Some(serde_json::from_str::<Value>(&self.line()).unwrap()).filter(|it| it["event"] == kind)
        })
    }
}

/// The captures in `output`.
fn captures(output: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(output).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> = all.filter(|path| path.to_string_lossy().contains("-capture")).collect();
    found.sort();
    found
}

fn events(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_window_is_listed_as_it_ends_and_a_signal_ends_the_run() {
    let job = Install::new().job().spawn();
    let (running, stream) = Stream::of(capture(&job).args("--cycles Forever --interval 1h"));
    assert!(stream.line().contains("capture1/"));
    assert!(running.process().is_alive());
    running.signal(Signal::SIGTERM);
    running.exits(0).says(&["(cycle 1)"]);
    assert_eq!((stream.0.iter().count(), job.calls()), (0, vec!["attach".into(), "detach".to_owned()]));
}

#[test]
fn a_reader_that_leaves_ends_the_run() {
    let job = Install::new().job().spawn();
    let mut run = capture(&job).args("--cycles forever --keep 1");
    run.command.stdout(Stdio::piped());
    let mut running = run.spawn().once_it_says("cycle 2");
    drop(running.child.stdout.take());
    running.exits(0);
    assert_eq!(job.count("attach"), job.count("detached"));
}

#[test]
fn json_lines_tell_each_event_and_end_with_the_result() {
    let job = Install::new().job().launcher(2).spawn();
    let ran = capture(&job).args("--cycles 3 --keep 2 --json-lines").exits(0);
    let events = events(&ran.stdout);
    let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!(kinds.join(" "), "attached window attached window attached window removed result");
    assert!(events.iter().all(|event| event["schema_version"] == 1));
    let directories = |event: &Value| -> Vec<Value> {
        event["processes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["captures"][0]["directory"].clone())
            .collect()
    };
    assert_eq!(events[6]["directories"], Value::from(directories(&events[1])));
    assert_eq!((&events[5]["cycle"], directories(&events[5])), (&3.into(), directories(&events[7])));
    assert_eq!(
        (&events[7]["exit_code"], &events[7]["processes"][1]["totals"]["files"]),
        (&0.into(), &3.into())
    );
    assert_eq!(captures(&ran.cwd()).len(), 4);
    assert_eq!(
        self::events(&rocattach("--pid 2147483647 --json-lines").exits(3).stdout)[0]["event"],
        "result"
    );
}

#[test]
fn json_lists_every_capture_that_is_still_there() {
    let job = Install::new().job().spawn();
    for (options, count) in [("--cycles 5", 5), ("--cycles 5 --keep 2", 2)] {
        let ran = capture(&job).args(options).args("--json").exits(0);
        let json = ran.json();
        let listed = json["processes"][0]["captures"].as_array().unwrap().iter();
        let listed: Vec<_> = listed.map(|it| PathBuf::from(it["directory"].as_str().unwrap())).collect();
        assert_eq!((listed.len(), listed), (count, captures(&ran.cwd())));
    }
}

#[test]
fn the_table_has_each_title_and_the_files_of_all_windows() {
    let job = Install::new().job().launcher(2).spawn();
    let title = capture(&job).args("--json").exits(0).json()["processes"][0]["title"].clone();
    let start: String = title.as_str().unwrap().chars().take(20).collect();
    let stdout = capture(&job).args("--cycles 3").exits(0).stdout;
    let (files, table) = stdout.split_once("\n\n").unwrap();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!((files.lines().count(), &row[2..4]), (6, &["done", "3"][..]));
    assert!(!start.is_empty() && table.contains("TITLE") && table.contains(&start), "{table}");
}

#[test]
fn keep_removes_nothing_but_what_this_run_delivered() {
    let (job, out, elsewhere) = (Install::new().job().spawn(), scratch_dir(), scratch_dir());
    capture(&job).arg("-d").arg(out.path()).exits(0);
    // Enter ends each window, so that there is time to meddle with the one before.
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut in_terminal = Command::new("setsid");
    in_terminal.args(["--ctty", BINARY]);
    let mut run = Run::of(in_terminal, format!("--pid {} --cycles 7 --keep 1 --json-lines -d", job.pid()));
    run.command.arg(out.path()).stdin(terminal.slave);
    let ((running, stream), mut keyboard) = (Stream::of(run), File::from(terminal.master));
    let mut next = || {
        keyboard.write_all(b"\n").unwrap();
        let capture = stream.event("window")["processes"][0]["captures"][0].clone();
        [&capture["directory"], &capture["files"][0]["path"]]
            .map(|path| PathBuf::from(path.as_str().unwrap()))
    };
    let mut stay = files_under(out.path());
    stay.retain(|file| file.to_string_lossy().contains("-capture1/"));
    let link = |from: &Path, name: &str| {
        fs::rename(from, elsewhere.path().join(name)).unwrap();
        std::os::unix::fs::symlink(elsewhere.path().join(name), from).unwrap();
    };

    let [annotated, removed] = next();
    fs::write(annotated.join("notes"), "mine").unwrap();
    let [linked, through_link] = next();
    link(&linked, "whole");
    let [_, through_inner_link] = next();
    link(through_inner_link.parent().unwrap(), "inner");
    let [_, replaced] = next();
    fs::remove_file(&replaced).unwrap();
    fs::write(&replaced, "mine").unwrap();
    let [emptied, _] = next();
    fs::remove_dir_all(&emptied).unwrap();
    fs::create_dir(&emptied).unwrap();
    let [untouched, _] = next();
    let [_, newest] = next();
    running.exits(0).says(&["--keep leaves"]);

    stay.extend([annotated.join("notes"), through_link, through_inner_link, replaced, emptied, newest]);
    for path in stay {
        assert!(path.exists(), "{path:?} is gone");
    }
    assert!(!removed.exists() && !untouched.exists());
}

#[test]
fn follow_goes_on_while_nothing_is_there_and_captures_the_next_worker() {
    let (rocm, dir) = (Install::new(), scratch_dir());
    // A supervisor, which starts a worker for each line that it reads.
    let mut supervisor = Command::new("sh");
    supervisor
        .args(["-c", "while read name; do \"$0\" --lifeline=9 9<&0 >$name; done"])
        .arg(rocm.job_program());
    supervisor.env("ROCP_TOOL_ATTACH", "1").current_dir(&dir).stdin(Stdio::piped()).stderr(Stdio::null());
    let mut supervisor = supervisor.spawn().unwrap();
    let mut orders = supervisor.stdin.take().unwrap();
    let mut start_worker = |name: &str| {
        writeln!(orders, "{name}").unwrap();
        Process::new(wait_for("a worker", || {
            let greeting =
                fs::read_to_string(dir.path().join(name)).ok().filter(|it| it.contains("ready"))?;
            greeting.split_once("process job ")?.1.lines().next()?.parse().ok()
        }))
    };
    let options = "--cycles forever --follow --duration 0s --interval 100ms --keep 1 --json-lines";
    let (running, stream) = Stream::of(rocattach(format!("--pid {} {options}", supervisor.id())));
    let window_of = |pid: Option<i32>| {
        wait_for("a window", || {
            let row = stream.event("window")["processes"][0].clone();
            pid.map_or(row.is_null(), |pid| row["pid"] == pid && row["outcome"] == "done").then_some(())
        })
    };
    window_of(None);
    let first = start_worker("first");
    window_of(Some(first.pid()));
    first.signal(Signal::SIGKILL);
    window_of(None);
    let second = start_worker("second");
    window_of(Some(second.pid()));

    drop(orders);
    supervisor.wait().unwrap();
    let result = stream.event("result");
    let ran = running.wait().says(&["nothing to capture now", "has exited, so the run ends"]);
    let rows = result["processes"].as_array().unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row["pid"].clone())), [first.pid(), second.pid()]);
    // A worker's end counts only if it fell into a window.
    assert_eq!(ran.code == Some(0), rows.iter().all(|row| row["error"].is_null()), "{result}");
    assert_eq!(captures(&ran.cwd()).len(), 1);
}

#[test]
fn follow_refuses_at_its_start_what_time_does_not_mend() {
    let job = Install::new().job().spawn();
    capture(&job).args("--kernel-trace").exits(0);
    capture(&job).args("--cycles forever --follow --hip-trace").exits(3).says(&["error:"]);
    rocattach("--pid 2147483647 --cycles forever --follow").exits(3).says(&["error:"]);
    capture(&job).args("--cycles 1 --follow --ranks 9").exits(3).says(&["nothing to capture in any cycle"]);
    for options in ["--follow", "--keep 2", "--cycles 2 --keep 0", "--cycles never", "--json --json-lines"] {
        capture(&job).args(options).exits(2);
    }
}
