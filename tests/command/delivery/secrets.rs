//! The job's environment and arguments, which the tool writes into its files, reach nobody.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use elf_fixtures::{CAPTURE_RECORD, Install, Job, KillAt, files_under, scratch_dir};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::{both_outputs, captures, job_with_tmpdir, results, working};
use crate::report::fixtures::{SECRET, SUFFIX, edit, holds, mixed, real_traces, report};
use crate::support::{capture, start, stop};

fn field(number: u64, value: &[u8]) -> Vec<u8> {
    let tag = number << 3 | 2;
    let tag = if tag < 128 { vec![tag as u8] } else { vec![tag as u8 | 128, (tag >> 7) as u8] };
    [&tag[..], &[value.len() as u8], value].concat()
}

/// Writes into a working directory what AMD's tool would in each format that holds secrets.
pub fn plant(directory: &Path) {
    let command = ["/usr/bin/python3", "serve.py", "--api-key", SECRET];
    let environment = json!({"HF_TOKEN": SECRET, "PLAIN": SECRET, "NCCL_AUTH_TOKEN": SECRET, "RANK": "3", "HSA_XNACK": "1"});
    let tool = |metadata| json!({"rocprofiler-sdk-tool": [{"metadata": metadata}]});
    let config = tool(json!({"command": command, "environment": environment}));
    fs::write(directory.join("7_config.json"), format!("{config:#}")).unwrap();
    fs::write(directory.join("7_results.json"), tool(json!({"command": command})).to_string()).unwrap();
    let words = command.map(|word| field(2, word.as_bytes())).concat();
    fs::write(directory.join("7_results.pftrace"), field(1, &field(60, &field(3, &words)))).unwrap();
    // SQLite cannot open a path that leads through another root.
    let scratch = scratch_dir();
    let database = mixed().database(scratch.path(), 7);
    // The first environment stays behind in free pages.
    let changed = format!("UPDATE rocpd_info_process@ SET environment = '{environment}'");
    edit(&database, &format!("PRAGMA secure_delete = OFF; {changed}"));
    fs::copy(database, directory.join("7_results.db")).unwrap();
}

/// Panics unless all that was planted has arrived in an output directory, with no secret in any byte of that.
#[track_caller]
pub fn assert_clean(out: &Path) {
    let records = captures(out).into_iter().map(|capture| capture.join(CAPTURE_RECORD));
    for file in files_under(out).into_iter().chain(records) {
        assert!(!holds(&file, SECRET) && !holds(&file, &SECRET.to_lowercase()), "{file:?}");
    }
    let config: Value = serde_json::from_slice(&fs::read(find(out, "7_config.json")).unwrap()).unwrap();
    let kept =
        json!({"command": ["/usr/bin/python3", "serve.py"], "environment": {"RANK": "3", "HSA_XNACK": "1"}});
    assert_eq!(config["rocprofiler-sdk-tool"][0]["metadata"], kept);
    assert!(holds(&find(out, "7_results.pftrace"), "serve.py"));
    let database = Connection::open(find(out, "7_results.db")).unwrap();
    let text = |sql: &str| database.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(text("PRAGMA integrity_check"), "ok");
    let row = text(&format!("SELECT command || ' ' || environment FROM rocpd_info_process{SUFFIX}"));
    assert_eq!(row, format!("/usr/bin/python3 serve.py {}", kept["environment"]));
}

#[track_caller]
fn find(out: &Path, name: &str) -> PathBuf {
    files_under(out).into_iter().find(|file| file.ends_with(name)).unwrap()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().mode() & 0o777
}

fn open_and_plant(job: &Job, out: &Path, options: &str) {
    start(job).args(options).arg("-d").arg(out).exits(0);
    plant(&working(job));
}

#[test]
fn every_format_arrives_clean_and_no_more_readable_than_the_job_made_it() {
    let wrapper = ["bash", "-c", r#"exec -a "job --api-key $HF_TOKEN" "$0" "$@""#];
    let job = Install::new().job().env("HF_TOKEN", SECRET).wrapper(wrapper).spawn();
    for out in both_outputs() {
        open_and_plant(&job, out.path(), "");
        for (name, mode) in [("7_results.db", 0o600), ("7_config.json", 0o640)] {
            fs::set_permissions(working(&job).join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        assert!(!stop(&job).exits(0).stderr.contains("warning"));
        assert_clean(out.path());
        assert_eq!(
            ["7_results.db", "7_config.json"].map(|name| mode(find(out.path(), name))),
            [0o600, 0o640]
        );
    }
}

#[test]
fn a_delivery_that_is_killed_at_any_step_shows_no_secret_and_ends_clean() {
    let (job, _temporary) = job_with_tmpdir();
    for step in 1.. {
        let mut has_finished = true;
        for out in both_outputs() {
            open_and_plant(&job, out.path(), "");
            let (kill, mut run) = (KillAt::file_step(step), stop(&job));
            kill.apply(&mut run.command);
            has_finished &= run.run().code.is_some();
            for file in files_under(&out).iter().filter(|file| holds(file, SECRET)) {
                let mut above = file.ancestors().take_while(|path| *path != out.path());
                assert!(above.any(|path| mode(path) == 0o700), "{file:?} after {:?}", kill.steps());
            }
            stop(&job).run();
            assert_clean(out.path());
        }
        if has_finished {
            return;
        }
    }
}

#[test]
fn what_is_kept_or_cannot_be_cleaned_is_its_owners_alone() {
    let (job, _temporary) = job_with_tmpdir();
    for out in both_outputs() {
        open_and_plant(&job, out.path(), "--keep-environment");
        stop(&job).exits(0).says(&["with HF_TOKEN"]);
        assert!(holds(&find(out.path(), "7_results.db"), SECRET));
        assert!(results(&out).iter().all(|file| mode(file) == 0o600));
    }
    let out = scratch_dir();
    open_and_plant(&job, out.path(), "");
    fs::write(working(&job).join("7_results.db-journal"), SECRET).unwrap();
    stop(&job).exits(1).says(&["7_results.db may hold the job's environment", "Only its owner"]);
    for file in results(&out) {
        assert_eq!(mode(&file) == 0o600, holds(&file, SECRET), "{file:?}");
    }
}

#[test]
fn the_library_delivers_for_the_owner_alone() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let session =
        attach_lib::Session::attach(job.pid() as u32, &attach_lib::Options::new().output_directory(&out))
            .unwrap();
    plant(&working(&job));
    let files = session.detach().unwrap().files;
    assert_eq!(Vec::from_iter(files.iter().map(|file| mode(&file.path))), [0o600; 5]);
}

#[test]
fn the_copy_at_exit_lands_in_a_private_directory_of_which_only_the_latest_stays() {
    let (job, out) = (Install::new().job().spawn(), scratch_dir());
    let mut directories = Vec::new();
    for _ in 0..2 {
        capture(&job).args("--output-config -d").arg(out.path()).exits(0);
        directories.push(working(&job));
    }
    job.finish();
    assert!(!directories[0].exists() && !files_under(&directories[1]).is_empty());
    assert_eq!(mode(&directories[1]), 0o700);
}

#[test]
fn scrubbing_covers_the_same_and_leaves_other_programs_files_alone() {
    let dir = scratch_dir();
    let (hidden, other) = (dir.path().join(".hidden"), dir.path().join("launch_config.json"));
    fs::create_dir(&hidden).unwrap();
    plant(&hidden);
    fs::write(&other, r#"{"command": ["a", "b"]}"#).unwrap();
    assert_eq!(report(dir.path()).arg("--scrub").exits(0).stdout.lines().count(), 4);
    assert_clean(dir.path());
    assert!(holds(&other, r#""b""#));
}

#[test]
#[ignore = "needs ROCATTACH_TEST_DATA"]
fn amds_own_files_arrive_clean_with_their_schema() {
    let (job, out, source) = (Install::new().job().spawn(), scratch_dir(), scratch_dir());
    start(&job).arg("-d").arg(out.path()).exits(0);
    let script =
        r#"tar -xf "$0/windows/out.tar.gz" && cp out/*1/*/*.db "$0"/formats/* "$1" && chmod u+w "$1"/*"#;
    let mut copy = Command::new("sh");
    assert!(
        copy.args(["-c", script])
            .args([real_traces(), working(&job)])
            .current_dir(&source)
            .status()
            .unwrap()
            .success()
    );
    assert!(stop(&job).exits(0).stderr.contains("68 kernels"));
    for file in files_under(&out) {
        assert!(["sk-MADEUP", "hf_FAKE", "alice"].iter().all(|secret| !holds(&file, secret)), "{file:?}");
        if file.extension().unwrap() == "json" {
            serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
        }
    }
    let schema = |directory: &Path| -> String {
        let database = Connection::open(find(directory, "17375_results.db")).unwrap();
        database.query_row("SELECT group_concat(sql) FROM sqlite_master", [], |row| row.get(0)).unwrap()
    };
    assert_eq!(schema(out.path()), schema(source.path()));
}
