//! The manual's commands work, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run};
use elf_fixtures::{Cc, Install};

fn pages() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(top.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([top.join("README.md")])
        .collect()
}

/// The `rocattach` commands in each of a page's shell blocks.
fn blocks(page: &str) -> Vec<Vec<&str>> {
    let fenced = page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter(|block| block.starts_with("sh\n") || block.starts_with("console\n"));
    let command = |line| {
        Some(str::trim_start_matches(line, "$ ").trim_start_matches("sudo "))
            .filter(|line| line.starts_with("rocattach "))
    };
    fenced.map(|block| block.lines().filter_map(command).collect()).collect()
}

/// Runs a line of the manual in a shell, against the job with this pid.
fn run(line: &str, pid: i32) -> crate::support::Ran {
    // With no Docker and no Slurm to ask, a command that needs them gets as far as a refusal.
    let script = format!(
        "rocattach() {{ PATH=/nowhere \"$0\" \"$@\"; }}; {}",
        line.replace("4121", &pid.to_string()).replace(" 10s", " 10ms")
    );
    Run::of(Command::new("sh"), "-c").arg(script).arg(BINARY).run()
}

#[test]
fn every_command_in_a_shell_block_works() {
    let rocm = Install::new();
    Cc::library("librocprof-trace-decoder.so", "int decoder;").build_into(rocm.lib());
    let mut count = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for block in blocks(&text) {
            let mut job = rocm.job().spawn();
            for line in block {
                // A job's first attach fixes what it collects.
                if ["--pmc", "--att", "--kernel-trace"].iter().any(|option| line.contains(option)) {
                    job = rocm.job().spawn();
                }
                let ran = run(line, job.pid());
                let is_elsewhere = line.contains("--container") || line.contains("--slurm-job");
                // The doctor finds fault with a machine that has no GPU.
                let expected: &[_] = if line.contains("doctor") {
                    &[0, 1]
                } else if is_elsewhere {
                    &[3]
                } else {
                    &[0]
                };
                assert!(expected.contains(&ran.code.unwrap()), "{page:?}: {line}\n{}", ran.stderr);
                count += 1;
            }
        }
    }
    assert!(count >= 15, "only {count} commands were found");
}

#[test]
fn every_link_leads_to_a_page_and_the_readme_lists_them_all() {
    let readme = fs::read_to_string(pages().last().unwrap()).unwrap();
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(link.is_empty() || page.with_file_name(link).exists(), "{page:?} links to {link}");
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("(docs/{name})")), "{name}");
    }
}
