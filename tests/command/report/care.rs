//! Files that are damaged or hostile, secrets, and the rights with which files are parsed.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

use elf_fixtures::{files_under, scratch_dir, wait_for};

use super::fixtures::{SECRET, SUFFIX, edit, holds, json, mixed, report};
use crate::support::{BINARY, Run, need_root, public_binary};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";

#[test]
fn a_cut_or_foreign_database_gets_a_clear_message() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    let whole = fs::read(&path).unwrap();
    for (length, cause) in [(0, "it is empty"), (50, "within its header"), (whole.len() - 1, "cut short")] {
        fs::write(&path, &whole[..length]).unwrap();
        report(dir.path()).exits(1).says(&["7_results.db", cause]);
    }
    fs::write(&path, &whole).unwrap();
    edit(&path, "UPDATE rocpd_metadata@ SET value = '4.0.0'");
    report(&path).exits(1).says(&["version 4.0.0"]);
    fs::remove_file(&path).unwrap();
    let other = dir.path().join("other.db");
    edit(&other, "CREATE TABLE rocpd_op (id)");
    report(&other).exits(1).says(&["RPD"]);
    mixed().database(dir.path(), 7);
    report(dir.path()).exits(0);
}

#[test]
fn damage_anywhere_in_a_database_never_crashes_its_reader() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    let whole = fs::read(&path).unwrap();
    for page in 0..whole.len() / 4096 {
        let mut bytes = whole.clone();
        // The rows of a page are at its end.
        for back in [2, 9, 14] {
            bytes[4096 * (page + 1) - back] ^= 0xa5;
        }
        fs::write(&path, bytes).unwrap();
        let ran = report(&path).args("--timeline t.pftrace").run();
        assert!(
            matches!(ran.code, Some(0 | 1)) && !ran.stderr.contains("its reader"),
            "page {page}: {ran:?}"
        );
    }
}

#[test]
fn no_sql_of_the_file_is_run() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    edit(
        &path,
        &format!(
            "CREATE VIEW top_kernels AS {ENDLESS}; CREATE VIEW rocpd_kernel_dispatch AS {ENDLESS};
             CREATE TRIGGER t BEFORE UPDATE ON rocpd_info_process@ BEGIN SELECT RAISE(IGNORE); END"
        ),
    );
    assert_eq!(json(&path)["processes"][0]["kernel_count"], 4);
    report(&path).arg("--scrub").exits(0);
    assert!(!holds(&path, SECRET));
    edit(&path, "ALTER TABLE rocpd_region@ ADD COLUMN computed AS (hex(zeroblob(1000)))");
    report(&path).exits(1).says(&["computes a column"]);
    edit(
        &path,
        &format!("DROP TABLE rocpd_kernel_dispatch@; CREATE VIEW rocpd_kernel_dispatch@ AS {ENDLESS}"),
    );
    report(&path).exits(1).says(&[&format!("no plain table rocpd_kernel_dispatch{SUFFIX}")]);
}

#[test]
fn impossible_times_are_left_out_and_said() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    edit(
        &path,
        r#"UPDATE rocpd_kernel_dispatch@ SET start = -1 WHERE id = 1; UPDATE rocpd_kernel_dispatch@ SET "end" = 'x' WHERE id = 2"#,
    );
    let ran = report(&path).arg("--json").exits(1).says(&["left out: 2"]);
    assert_eq!(ran.json()["processes"][0]["kernel_count"], 2);
}

#[test]
fn a_search_follows_no_link_and_opens_no_pipe() {
    let (dir, elsewhere) = (scratch_dir(), scratch_dir());
    let link = dir.path().join("8_results.db");
    symlink(mixed().database(elsewhere.path(), 8), &link).unwrap();
    symlink(elsewhere.path(), dir.path().join("directory")).unwrap();
    let pipe = dir.path().join("9_results.db");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    report(dir.path()).exits(1).says(&["passed over", "there is no trace"]);
    report(dir.path()).arg("--scrub").exits(1);
    assert!(holds(&link, SECRET));
    report(&pipe).exits(1).says(&["neither a regular file"]);
    report(&link).exits(0);
}

#[test]
fn an_odd_path_is_only_a_path() {
    let dir = scratch_dir();
    let odd = dir.path().join("a b?mode=memory#%41\x1b[2J");
    fs::create_dir(&odd).unwrap();
    fs::rename(mixed().database(dir.path(), 7), odd.join("7_results.db")).unwrap();
    let ran = report(&odd).exits(0);
    assert!(ran.stdout.contains("relu") && !ran.stderr.contains('\x1b'), "{ran:?}");
}

#[test]
fn nothing_of_the_environment_or_the_arguments_gets_out() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    for format in ["--top all", "--json"] {
        let ran = report(&path).args(format).args("--timeline t.pftrace").exits(0).says(&["report --scrub"]);
        for secret in [SECRET, &SECRET.to_lowercase(), "HF_TOKEN"] {
            assert!(!(ran.stdout.contains(secret) || ran.stderr.contains(secret)), "{ran:?}");
            assert!(!holds(&ran.cwd().join("t.pftrace"), secret));
        }
    }
}

#[test]
fn scrubbing_removes_every_copy_and_keeps_the_rest() {
    for journal in ["DELETE", "WAL"] {
        let dir = scratch_dir();
        let path = mixed().database(dir.path(), 7);
        // This leaves a stale copy in the file's free pages.
        edit(
            &path,
            &format!(
                "CREATE TABLE old AS SELECT * FROM rocpd_info_process@; DROP TABLE old; PRAGMA journal_mode = {journal}"
            ),
        );
        fs::set_permissions(&path, Permissions::from_mode(0o440)).unwrap();
        let killed = format!(".rocattach-scrub-{}-0-0", fs::metadata(&path).unwrap().ino());
        fs::copy(&path, dir.path().join(killed)).unwrap();
        let before = json(&path);
        assert!(report(dir.path()).arg("--scrub").exits(0).stdout.contains("7_results.db"));
        assert!(!holds(&path, SECRET) && !holds(&path, "HF_TOKEN") && !holds(&path, "zzzz"));
        let after = json(&path);
        assert_eq!((&after["processes"], &after["warnings"]), (&before["processes"], &serde_json::json!([])));
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o7777, 0o440);
        assert_eq!(files_under(dir.path()).len(), 1);
    }
}

#[test]
fn a_scrub_that_fails_changes_nothing_and_one_that_leaves_copies_says_so() {
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    fs::hard_link(&path, dir.path().join("backup")).unwrap();
    report(&path).arg("--scrub").exits(1).says(&["other hard links"]);
    edit(&path, "ALTER TABLE rocpd_info_process@ DROP COLUMN command");
    let before = fs::read(&path).unwrap();
    report(&path).arg("--scrub").exits(1).says(&["cannot scrub", "unchanged"]);
    assert_eq!((fs::read(&path).unwrap(), files_under(dir.path()).len()), (before, 2));
    fs::write(dir.path().join("7_results.db-journal"), SECRET).unwrap();
    report(&path).arg("--scrub").exits(1).says(&["journal"]);
}

/// A database that keeps its reader busy: with no index, each of its calls costs a scan of all events.
fn slow_database(directory: &Path) -> std::path::PathBuf {
    let path = mixed().database(directory, 7);
    edit(
        &path,
        "DROP TABLE rocpd_event@; CREATE TABLE rocpd_event@ (id, category_id, stack_id, extdata);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 60000) INSERT INTO rocpd_event@ SELECT 1, 1, 0, '' FROM n;
         INSERT INTO rocpd_region@ SELECT NULL, 7, 1, 1, 2, 1, 1 FROM rocpd_event@;
         INSERT INTO rocpd_sample@ SELECT NULL, 1, 1, 1 FROM rocpd_event@",
    );
    path
}

#[test]
fn a_capture_does_not_wait_long_for_a_slow_file() {
    let job = elf_fixtures::Install::new().job().spawn();
    let (_started, working) = super::after_capture::open(&job);
    slow_database(&working);
    crate::support::stop(&job).args("--keep-environment").exits(0).says(&["not counted", "HF_TOKEN"]);
}

#[test]
#[ignore = "needs root"]
fn root_parses_as_nobody_within_limits_and_its_reader_dies_with_it() {
    need_root();
    let dir = scratch_dir();
    let path = slow_database(dir.path());
    let running = report(&path).spawn();
    let read = |pid: &str, name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    let parent = running.child.id().to_string();
    let child = wait_for("a confined reader", || {
        let child = words(read(&parent, &format!("task/{parent}/children")));
        (!child.is_empty() && words(read(&child, "limits")).contains("Max file size 0 0")).then_some(child)
    });
    let facts = words(read(&child, "status") + &read(&child, "limits"));
    for fact in [
        "Uid: 65534 65534 65534 65534",
        "Gid: 65534 65534 65534 65534",
        "CapPrm: 0000000000000000",
        "NoNewPrivs: 1",
        "Max open files 0 0",
        "Max cpu time 10 10",
        "Max data size 2147483648",
    ] {
        assert!(facts.contains(fact), "{fact} is not in {facts}");
    }
    drop(running);
    elf_fixtures::wait_until("the reader's end", || {
        !elf_fixtures::Process::new(child.parse::<i32>().unwrap()).is_alive()
    });
}

#[test]
#[ignore = "needs root"]
fn root_reads_and_scrubs_in_a_private_directory_and_keeps_the_owner() {
    need_root();
    let dir = scratch_dir();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o700)).unwrap();
    for owner in [0, 1234] {
        let path = mixed().database(dir.path(), owner + 1);
        chown(&path, Some(owner), Some(4321)).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        report(&path).exits(0);
        report(&path).arg("--scrub").exits(0);
        let after = fs::metadata(&path).unwrap();
        assert_eq!(
            (after.uid(), after.gid(), after.mode() & 0o7777, holds(&path, SECRET)),
            (owner, 4321, 0o600, false)
        );
    }
}

#[test]
#[ignore = "needs root"]
fn root_that_cannot_become_nobody_reads_only_its_own_files() {
    need_root();
    let dir = scratch_dir();
    let path = mixed().database(dir.path(), 7);
    let run = || {
        Run::of(Command::new("setpriv"), "--bounding-set -setuid,-setgid")
            .arg(BINARY)
            .arg("report")
            .arg(&path)
    };
    run().exits(0);
    chown(&path, Some(1234), None).unwrap();
    run().exits(1).says(&["belongs to user 1234", "CAP_SETUID"]);
    // The fix works.
    fs::set_permissions(dir.path(), Permissions::from_mode(0o777)).unwrap();
    chown(&path, None, Some(1234)).unwrap();
    for action in ["--json", "--scrub"] {
        let user = Run::of(Command::new("setpriv"), "--reuid 1234 --regid 1234 --clear-groups");
        user.arg(public_binary()).arg("report").arg(&path).arg(action).exits(0);
    }
    assert!(!holds(&path, SECRET));
}

#[test]
fn scrubbing_enters_working_directories() {
    let dir = scratch_dir();
    let late = mixed().database(&dir.path().join(".rocattach-00000000000000ab/node1"), 7);
    report(dir.path()).arg("--scrub").exits(0);
    assert!(!holds(&late, SECRET));
}
