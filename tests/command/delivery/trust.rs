//! What a job names is reached with no more rights than its user has.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::{captures, results, working};
use crate::support::{Ran, capture, need_root, start, stop};
use elf_fixtures::{Cc, Install, Job, files_under, scratch_dir};

const USER: u32 = 4321;
const TOKEN: &str = "00000000000000ab";

fn make_directory(path: &Path, uid: u32, mode: u32) {
    fs::create_dir(path).unwrap();
    chown(path, Some(uid), Some(uid)).unwrap();
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

fn make_file(path: &Path, uid: u32, text: &[u8]) {
    fs::write(path, text).unwrap();
    chown(path, Some(uid), Some(uid)).unwrap();
}

/// Makes the job say, in the variables of format 1, that it has results which nobody has fetched.
fn name_in_format_1(job: &Job, directory: &Path, staging: &Path) {
    job.ask(&format!("setenv ROCATTACH_STATE 1;{};{:x};detach;returned;", job.pid(), job.dlsym("environ")));
    job.ask(&format!("setenv ROCATTACH_CAPTURE 1;{TOKEN};;{};{}", directory.display(), staging.display()));
}

/// Changes the capture that the job's record of format 2 describes, as the job itself could.
fn name_in_format_2(job: &Job, directory: &Path, staging: &Path) {
    let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", job.pid())).unwrap();
    let word = |address| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).unwrap();
        u64::from_le_bytes(bytes)
    };
    let region = 0x47 << 40 | (job.dlsym("environ") >> 12 & 0xffff) << 24;
    assert_eq!(&word(region).to_le_bytes(), b"rocattch");
    let description = word(region + 7 * 8);
    let mut real = vec![0; word(description) as usize];
    memory.read_exact_at(&mut real, description + 8).unwrap();
    // Of two fields with one key, the first counts.
    let fields = format!("token={TOKEN}\0directory={}\0working={}\0", directory.display(), staging.display());
    let forged = [fields.as_bytes(), &real].concat();
    memory.write_all_at(&[&(forged.len() as u64).to_le_bytes()[..], &forged].concat(), description).unwrap();
}

type Naming = fn(&Job, &Path, &Path);
const FORMATS: [Naming; 2] = [name_in_format_1, name_in_format_2];

/// A job of `USER` that has had a capture, and what a true claim for it holds.
fn captured_job(temporary: &Path) -> (Job, Vec<u8>) {
    let job = Install::new().job().uid(USER).env("TMPDIR", temporary).spawn();
    let started = start(&job).exits(0);
    let claim = fs::read(&started.files()[0]).unwrap();
    stop(&job).exits(0);
    (job, claim)
}

fn stage_planted_file(scratch: &Path) -> PathBuf {
    let staging = scratch.join(format!("rocattach-{TOKEN}"));
    make_directory(&staging, USER, 0o700);
    make_directory(&staging.join("private"), USER, 0o700);
    make_file(&staging.join("private/planted"), USER, b"planted");
    staging
}

#[test]
#[ignore = "needs root"]
fn a_planted_claim_does_not_make_root_write_for_the_job() {
    need_root();
    let commands: [fn(&Job) -> Ran; 2] = [|job| capture(job).run(), |job| stop(job).run()];
    for name in FORMATS {
        for (owner, mode) in [(0, 0o777), (0, 0o1777), (USER, 0o755)] {
            for (command, names_the_job) in commands.into_iter().flat_map(|it| [(it, false), (it, true)]) {
                let scratch = scratch_dir();
                let (job, true_claim) = captured_job(scratch.path());
                let directory = scratch.path().join(format!("host-pid{}-capture1", job.pid()));
                let private = directory.join("private");
                make_directory(&directory, owner, mode);
                make_directory(&private, 0, 0o700);
                make_file(&private.join("secret"), 0, b"secret");
                let claim = if names_the_job { &true_claim[..] } else { b"" };
                make_file(&directory.join(format!(".rocattach-incomplete-{TOKEN}")), USER, claim);
                name(&job, &directory, &stage_planted_file(scratch.path()));

                let ran = command(&job);
                assert_eq!(files_under(&private), [private.join("secret")], "{ran:?}");
                assert_eq!(
                    (private.metadata().unwrap().uid(), private.metadata().unwrap().mode() & 0o777),
                    (0, 0o700)
                );
                if owner == USER {
                    ran.says(&["is in the way"]);
                } else {
                    let ran = ran.says(&["go to the current directory"]);
                    assert!(ran.files().iter().any(|file| file.ends_with("private/planted")), "{ran:?}");
                }
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_directory_that_the_job_cannot_reach_is_neither_read_nor_emptied() {
    need_root();
    for name in FORMATS {
        // The job's own behind a door of root's, and root's in the open.
        for (door, owner) in [(0o700, USER), (0o755, 0)] {
            let scratch = scratch_dir();
            let (job, _) = captured_job(scratch.path());
            let staging = scratch.path().join(format!("door/rocattach-{TOKEN}"));
            make_directory(staging.parent().unwrap(), 0, door);
            make_directory(&staging, owner, 0o755);
            make_file(&staging.join("secret"), owner, b"secret");
            name(&job, &scratch.path().join("absent"), &staging);

            assert!(stop(&job).exits(3).files().is_empty());
            assert_eq!(capture(&job).exits(0).files().len(), 1);
            assert_eq!(files_under(&staging).len(), 1);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_claim_that_the_job_cannot_reach_does_not_count() {
    need_root();
    for name in FORMATS {
        let scratch = scratch_dir();
        let (job, claim) = captured_job(scratch.path());
        let directory = scratch.path().join(format!("door/host-pid{}-capture1", job.pid()));
        make_directory(directory.parent().unwrap(), 0, 0o700);
        make_directory(&directory, USER, 0o755);
        make_file(&directory.join(format!(".rocattach-incomplete-{TOKEN}")), USER, &claim);
        name(&job, &directory, &stage_planted_file(scratch.path()));
        assert_eq!(stop(&job).exits(0).says(&["go to the current directory"]).files().len(), 1);
        assert!(!directory.join("private").exists());
    }
}

#[test]
#[ignore = "needs root"]
fn another_jobs_capture_cannot_be_named() {
    need_root();
    let scratch = scratch_dir();
    let (job, _) = captured_job(scratch.path());
    let other = Install::new().job().env("TMPDIR", scratch.path()).spawn();
    let started = start(&other).exits(0);
    let [directory] = &captures(started.cwd())[..] else { panic!() };
    let claim = files_under(directory).remove(0);
    let token = claim.to_str().unwrap().rsplit('-').next().unwrap();
    let staging = stage_planted_file(scratch.path());
    name_in_format_1(&job, directory, &staging);
    job.ask(&format!("setenv ROCATTACH_CAPTURE 1;{token};;{};{}", directory.display(), staging.display()));

    let _ran = stop(&job).exits(0).says(&["go to the current directory"]);
    assert_eq!(files_under(directory), [claim]);
    other.finish();
    stop(&other).exits(1).says(&["has exited"]);
    assert_eq!(results(started.cwd()).len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_sparse_file_takes_no_more_room_than_it_took_the_job() {
    need_root();
    let temporary = scratch_dir();
    let job = Install::new().job().uid(USER).env("TMPDIR", temporary.path()).spawn();
    let started = start(&job).exits(0);
    let (path, size) = (working(&job).join("a.bin"), (1 << 40) + 1);
    make_file(&path, USER, b"start");
    let sparse = File::options().write(true).open(path).unwrap();
    sparse.write_all_at(b"middle", size / 2).unwrap();
    sparse.set_len(size).unwrap();

    stop(&job).exits(0);
    let copy = File::open(started.files().iter().find(|file| file.ends_with("a.bin")).unwrap()).unwrap();
    let (metadata, mut middle) = (copy.metadata().unwrap(), [0; 6]);
    copy.read_exact_at(&mut middle, size / 2).unwrap();
    assert_eq!((metadata.len(), &middle), (size, b"middle"));
    assert!(metadata.blocks() < 10_000, "{} blocks", metadata.blocks());
}

/// A process of `uid` that holds the lock on `job` until its standard input is closed.
fn hold_lock(job: &Job, uid: u32) -> Child {
    let source = r#"#define _GNU_SOURCE
        #include <fcntl.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct flock byte = {F_RDLCK, SEEK_SET, atoi(words[1]), 1};
            if (fcntl(open("/proc/self/ns/pid", O_RDONLY), F_OFD_SETLK, &byte)) return 1;
            return write(1, "!", 1) != 1 || read(0, &byte, 1);
        }"#;
    let mut command = Command::new(Cc::program("hold-lock", source).build());
    command.arg(job.pid().to_string()).uid(uid).gid(uid).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut holder = command.spawn().unwrap();
    holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    holder
}

#[test]
#[ignore = "needs root"]
fn only_who_could_trace_the_job_can_lock_it() {
    need_root();
    let job = Install::new().job().spawn();
    let started = start(&job).exits(0);
    for (uid, code) in [(0, 3), (USER, 0)] {
        let mut holder = hold_lock(&job, uid);
        stop(&job).exits(code);
        assert!(holder.wait().unwrap().success());
    }
    assert_eq!(results(started.cwd()).len(), 1);
}
