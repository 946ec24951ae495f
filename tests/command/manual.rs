//! The manual's commands work, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run, rocattach};
use elf_fixtures::{Cc, Image, Install, scratch_dir};

fn pages() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = ["docs", "docs/internals"]
        .into_iter()
        .flat_map(|it| fs::read_dir(top.join(it)).unwrap())
        .map(|entry| entry.unwrap().path());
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

/// The words by which a command needs more than a job on this machine.
const ELSEWHERE: [&str; 4] = ["--container", "--slurm-job", "--pod", "--selector"];

/// The manual's commands that select by `word`, and by nothing that comes after it in [`ELSEWHERE`].
pub fn commands_with(word: &str) -> Vec<String> {
    let pages: Vec<_> = pages().iter().map(|page| fs::read_to_string(page).unwrap()).collect();
    let is_meant = |line: &&str| ELSEWHERE.into_iter().rfind(|it| line.contains(it)) == Some(word);
    let commands: Vec<_> =
        pages.iter().flat_map(|page| blocks(page).concat()).filter(is_meant).map(String::from).collect();
    assert!(!commands.is_empty());
    commands
}

/// Runs a line of the manual in a shell in `directory`, with real names for the manual's, and checks its exit code.
#[track_caller]
pub fn assert_works(line: &str, names: &[(&str, &str)], directory: &Path) {
    let mut script = line.replace(" 10s", " 10ms");
    for (example, real) in names {
        script = script.replace(example, real);
    }
    for program in ["benchmark.sh", "python"] {
        Cc::program(program, "int main(void) { return 0; }").build_into(directory);
    }
    let script = format!("cd \"$1\"; PATH=$PWD:$PATH; rocattach() {{ \"$0\" \"$@\"; }}; {script}");
    let ran = Run::of(Command::new("sh"), "-c").arg(script).arg(BINARY).arg(directory).run();
    // The doctor finds fault with a machine that has no GPU.
    let is_well = ran.code == Some(0) || (line.contains("doctor") && ran.code == Some(1));
    assert!(is_well, "{line}\n{}", ran.stderr);
}

#[test]
fn every_command_for_a_job_on_this_machine_works() {
    let rocm = Install::new();
    Cc::library("librocprof-trace-decoder.so", "int decoder;").build_into(rocm.lib());
    let mut count = 0;
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for block in blocks(&text) {
            let (mut job, directory) = (rocm.job().spawn(), scratch_dir());
            for line in block.into_iter().filter(|line| !ELSEWHERE.iter().any(|word| line.contains(word))) {
                // What a job's first attach collects is final.
                if line.contains("--api-only") {
                    job = rocm.job().not_opted_in().spawn();
                } else if ["--pmc", "--att", "--kernel-trace"].iter().any(|option| line.contains(option)) {
                    job = rocm.job().spawn();
                }
                assert_works(line, &[("4121", &job.pid().to_string())], directory.path());
                count += 1;
            }
        }
    }
    assert!(count >= 15, "only {count} commands were found");
}

#[test]
#[ignore = "needs Docker"]
fn every_command_for_a_container_works() {
    let image = Image::import(&Install::builder().root_fs());
    for line in commands_with("--container") {
        let job = image.job().launcher(2).wipes_environ().spawn();
        assert_works(&line, &[("vllm", job.container().name()), ("_TP1", "")], scratch_dir().path());
    }
}

fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(|line| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    })
}

#[test]
fn every_link_leads_to_a_page_and_the_readme_lists_them_all() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = fs::read_to_string(target).unwrap_or_else(|_| panic!("{page:?} links to {link}"));
            assert!(anchor.is_empty() || anchors(&target).any(|it| it == anchor), "{page:?} links to {link}");
        }
        let name = page.file_name().unwrap().to_str().unwrap();
        let is_internal = page.parent().unwrap().ends_with("internals");
        let (index, link) =
            if is_internal { ("README.md", name.into()) } else { ("../README.md", format!("docs/{name}")) };
        assert!(
            name == "README.md"
                || fs::read_to_string(page.with_file_name(index)).unwrap().contains(&format!("({link})")),
            "{name}"
        );
    }
}

#[test]
fn common_slips_do_what_was_meant_or_name_it() {
    let job = elf_fixtures::Install::new().job().spawn();
    let capture = |options| crate::support::capture(&job).args(options);
    capture("-d 10s").exits(2).says(&["--duration 10s", "-d ./10s"]);
    assert!(capture("-d ./10s").exits(0).cwd().join("10s").is_dir());
    assert!(capture("-d 2024").exits(0).cwd().join("2024").is_dir());
    capture("--format csv").exits(2).says(&["-f csv"]);
    capture("--echo").exits(2).says(&["--dry-run"]);
    assert_eq!(rocattach("help").exits(0).stdout, rocattach("--help").exits(0).stdout);
    assert_eq!(rocattach("help report").exits(0).stdout, rocattach("report --help").exits(0).stdout);
    assert_eq!(rocattach(format!("attach --pid {} --duration 0s", job.pid())).exits(0).files().len(), 1);
}
