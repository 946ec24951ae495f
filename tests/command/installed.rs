//! Each installed form attaches to a live job. `.ci/install-all DIR` installs them, and
//! `ROCATTACH_TEST_INSTALLS` names that directory.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::Run;
use elf_fixtures::{Cc, Image, Install, files_under, scratch_dir};

fn installed(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("ROCATTACH_TEST_INSTALLS").expect("run .ci/install-all")).join(path)
}

#[test]
#[ignore = "needs .ci/install-all"]
fn every_installed_command_captures() {
    let job = Install::new().job().spawn();
    for form in ["cargo", "crates", "static", "wheel", "tarball"] {
        let command = Command::new(installed(form).join("bin/rocattach"));
        assert_eq!(
            Run::of(command, format!("--pid {} --duration 0s", job.pid())).exits(0).files().len(),
            1,
            "{form}"
        );
    }
    let amd_name = Command::new(installed("tarball/libexec/rocattach/rocprof-attach"));
    assert!(
        Run::of(amd_name, format!("-p {} -d 1", job.pid()))
            .env("ROCPROF_OUTPUT_PATH", job.cwd())
            .exits(0)
            .stdout
            .contains(":: success")
    );
}

#[test]
#[ignore = "needs .ci/install-all and Docker"]
fn the_static_binary_is_small_and_works_in_a_container_with_nothing_else() {
    let binary = installed("static/bin/rocattach");
    assert!(binary.metadata().unwrap().len() < 10_000_000);
    let (job, bare, out) = (
        Image::import(&Install::builder().root_fs()).job().spawn(),
        Install::builder().root_fs(),
        scratch_dir(),
    );
    for entry in fs::read_dir(bare.path()).unwrap().flatten() {
        fs::remove_dir_all(entry.path()).unwrap();
    }
    fs::copy(binary, bare.outside("/rocattach")).unwrap();
    let bare = Image::import(&bare);
    let options = format!(
        "--rm --network=none --pid container:{} --volume {}:/out",
        job.container().id(),
        out.path().display()
    );
    Run::of(
        Command::new("docker"),
        format!("run {options} {} /rocattach --pid 1 --duration 0s -d /out", bare.name()),
    )
    .exits(0);
    assert_eq!(files_under(&out).len(), 1);
}

#[test]
#[ignore = "needs .ci/install-all and pkg-config"]
fn a_c_program_builds_against_the_tarball_and_attaches() {
    let flags = Run::of(Command::new("pkg-config"), "--cflags --libs rocattach")
        .env("PKG_CONFIG_PATH", installed("tarball/lib/pkgconfig"));
    let source = "#include <stdlib.h>
        #include <rocprofiler-sdk-rocattach/rocattach.h>
        int main(int count, char **words) { return rocattach_attach(atoi(words[1])) || rocattach_detach(atoi(words[1])); }";
    let program = Cc::program("attacher", source).flags(flags.exits(0).stdout.split_whitespace()).build();
    let job = Install::new().job().spawn();
    Run::of(Command::new(program), job.pid().to_string())
        .env("LD_LIBRARY_PATH", installed("tarball/lib"))
        .exits(0);
    assert_eq!(job.calls(), ["attach", "detach"]);
}

#[test]
#[ignore = "needs .ci/install-all and man"]
fn the_tarballs_man_page_and_completions_work() {
    let page = Run::of(Command::new("man"), "--warnings rocattach")
        .env("MANPATH", installed("tarball/share/man"))
        .env("MANWIDTH", "200")
        .exits(0);
    assert_eq!(page.stderr, "");
    for word in ["--container", "--kernel-trace", "ROCATTACH DOCTOR", "--list-checks", "refused"] {
        assert!(page.stdout.contains(word), "{word}:\n{}", page.stdout);
    }
    let complete = r#". "$0"; COMP_WORDS=(rocattach stop --conta); COMP_CWORD=2; _rocattach rocattach --conta stop; echo "${COMPREPLY[@]}""#;
    let bash = Run::of(Command::new("bash"), "-c")
        .arg(complete)
        .arg(installed("tarball/share/bash-completion/completions/rocattach"));
    assert_eq!(bash.exits(0).stdout, "--container\n");
}
