//! Hardware counters: unknown names, sets that exceed one pass, and `rocattach counters`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use elf_fixtures::{Install, Job, JobBuilder, scratch_dir};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ran, Run, capture, rocattach};

const GFX942: u32 = 90402;
const GFX1100: u32 = 110000;
const COUNTERS: &str = "ROCPROF_COUNTERS";
const GROUPS: &str = "ROCPROF_COUNTER_GROUPS";
const INTERVAL: &str = "ROCPROF_COUNTER_GROUPS_INTERVAL";
const METRICS_PATH: &str = "ROCPROFILER_METRICS_PATH";
const IN_TURNS: &str = "pmc: FETCH_SIZE\npmc: WRITE_SIZE";

/// A topology for `HSA_MODEL_TOPOLOGY`: a CPU, then GPUs of these versions.
pub fn topology(gpus: &[u32]) -> TempDir {
    let top = scratch_dir();
    for (node, version) in [0].iter().chain(gpus).enumerate() {
        write(
            &top.path().join(format!("nodes/{node}/properties")),
            format!("gfx_target_version {version}\n"),
        );
    }
    top
}

fn write(path: &Path, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// A file of definitions. A counter is `NAME=EXPRESSION`, or a hardware counter that begins with its block.
fn definitions(counters: &[&str]) -> String {
    let mut text = "rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n".to_owned();
    for (event, counter) in counters.iter().enumerate() {
        let (name, rule) = match counter.split_once('=') {
            Some((name, expression)) => (name, format!("expression: '{expression}'")),
            None => {
                (*counter, format!("block: {}\n      event: {event}", counter.split('_').next().unwrap()))
            }
        };
        let others = if name.starts_with("SQ_") { ", gfx1100, gfx1201" } else { "" };
        text += &format!(
            "  - name: {name}\n    description: About {name}.\n    definitions:\n    \
             - architectures: [gfx941, gfx942{others}]\n      {rule}\n"
        );
    }
    text
}

/// An install with definitions of the counters that the stand-in tool knows, on a machine with GPUs.
struct Machine {
    rocm: Install,
    nodes: TempDir,
}

impl Machine {
    fn new(gpus: &[u32]) -> Self {
        let machine = Self { rocm: Install::new(), nodes: topology(gpus) };
        let counters = "SQ_WAVES SQ_CYCLES SQ_BUSY_CYCLES SQ_WAVE_CYCLES SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM \
            SQ_INSTS_LDS SQ_INSTS_FLAT GRBM_COUNT TCC_HIT TCC_MISS TCC_BUBBLE TCC_EA0_RDREQ TCC_EA0_RDREQ_32B \
            TCC_EA0_WRREQ TCC_EA0_WRREQ_64B TCC_HIT_sum=reduce(TCC_HIT,sum) NEW_A NEW_B \
            FETCH_SIZE=(TCC_BUBBLE*128+TCC_EA0_RDREQ+TCC_EA0_RDREQ_32B)/simd_count \
            WRITE_SIZE=(TCC_EA0_WRREQ+TCC_EA0_WRREQ_64B)/1024 TRAFFIC=FETCH_SIZE+WRITE_SIZE";
        write(&machine.file(), definitions(&counters.split_whitespace().collect::<Vec<_>>()));
        machine
    }

    fn file(&self) -> PathBuf {
        self.rocm.prefix().join("share/rocprofiler-sdk/counter_defs.yaml")
    }

    fn job(&self) -> JobBuilder {
        self.rocm.job().env("HSA_MODEL_TOPOLOGY", self.nodes.path())
    }
}

fn dry(job: &Job, options: &str) -> Run {
    capture(job).args("--dry-run --json").args(options)
}

fn sent(ran: &Ran) -> Value {
    let variables = &ran.json()["processes"][0]["plan"]["variables"];
    json!([variables[COUNTERS], variables[GROUPS], variables[INTERVAL]])
}

/// The counters of a capture, as `GROUP,NAME`.
fn collected(ran: &Ran) -> Vec<String> {
    let file =
        ran.files().into_iter().find(|file| file.to_string_lossy().ends_with("counter_collection.csv"));
    let text = fs::read_to_string(file.unwrap()).unwrap();
    text.lines().filter(|line| line.starts_with(|c: char| c.is_ascii_digit())).map(String::from).collect()
}

#[test]
fn counters_that_exceed_a_pass_take_turns_and_the_command_can_be_repeated() {
    let machine = Machine::new(&[GFX942]);
    let job = machine.job().spawn();
    for options in
        ["--pmc FETCH_SIZE WRITE_SIZE", "--pmc FETCH_SIZE WRITE_SIZE", "--pmc write_size,FETCH_SIZE"]
    {
        assert_eq!(sent(&dry(&job, options).exits(0)), json!([null, IN_TURNS, "1"]));
        let ran =
            capture(&job).args(options).exits(0).says(&["2 groups take turns", "[FETCH_SIZE] [WRITE_SIZE]"]);
        assert_eq!(collected(&ran), ["0,FETCH_SIZE", "1,WRITE_SIZE"]);
        job.assert_healthy();
    }
}

#[test]
fn a_set_that_fits_is_sent_as_it_is_in_the_right_letter_case() {
    let machine = Machine::new(&[GFX942]);
    let job = machine.job().spawn();
    let ran = dry(&job, "--pmc tcc_hit_SUM TCC_HIT FETCH_SIZE sq_waves:Device=0 TCC_HIT").exits(0);
    assert_eq!(sent(&ran), json!(["pmc: TCC_HIT_sum TCC_HIT FETCH_SIZE SQ_WAVES:device=0", null, null]));
    let ran = ran.says(&["warning: collecting counters can stall"]);
    assert!(ran.stderr.matches("warning").count() == 1 && !ran.stderr.contains("turns"), "{}", ran.stderr);
}

#[test]
fn a_refusal_names_the_counters_that_work() {
    let machine = Machine::new(&[GFX942]);
    let parts = "TCC_BUBBLE TCC_EA0_RDREQ TCC_EA0_RDREQ_32B TCC_EA0_WRREQ TCC_EA0_WRREQ_64B";
    for (counters, advice, followed) in [
        ("SQ_WAVEZ FETCHSIZE", "Nearest to SQ_WAVEZ: SQ_WAVES", "SQ_WAVES FETCH_SIZE"),
        ("SQ_WAVES:device=1", "write SQ_WAVES, for", "SQ_WAVES"),
        ("TRAFFIC", parts, parts),
    ] {
        let job = machine.job().spawn();
        capture(&job).args("--pmc").args(counters).exits(3).says(&[advice]);
        assert!(job.calls().is_empty());
        let ran = capture(&job).args("--pmc").args(followed).exits(0);
        assert_eq!(collected(&ran).len(), followed.split(' ').count());
        job.assert_healthy();
    }
    let job = machine.job().spawn();
    let ran = capture(&job).args("--pmc NOTHING_LIKE_IT").exits(3);
    let command = ran.stderr.split('`').nth(1).unwrap().strip_prefix("rocattach").unwrap();
    assert!(rocattach(command).exits(0).stdout.contains("SQ_WAVES"));
}

#[test]
fn groups_from_a_file_and_the_jobs_own_counters_are_checked_too() {
    let (machine, directory) = (Machine::new(&[GFX942]), scratch_dir());
    let (job, file) = (machine.job().spawn(), directory.path().join("groups.yaml"));
    write(&file, "jobs: [{pmc_groups: [[SQ_WAVES], [WRITE_SIZE, FETCH_SIZE]], pmc_group_interval: 4}]");
    let ran = dry(&job, "-i").arg(&file).exits(0);
    assert_eq!(sent(&ran), json!([null, format!("pmc: SQ_WAVES\n{IN_TURNS}"), "4"]));
    write(&file, "jobs: [{pmc_groups: [[SQ_WAVES], [SQ_WAVEZ]]}]");
    dry(&job, "-i").arg(&file).exits(3).says(&["no counter SQ_WAVEZ"]);

    let with_own = |counters| {
        machine.job().idle().env("ROCPROF_COUNTER_COLLECTION", "1").env(COUNTERS, counters).spawn()
    };
    let job = with_own("pmc: FETCH_SIZE WRITE_SIZE");
    assert_eq!(collected(&capture(&job).exits(0)), ["0,FETCH_SIZE", "1,WRITE_SIZE"]);
    capture(&job).exits(0);
    let job = with_own("pmc: SQ_WAVEZ");
    capture(&job).exits(3).says(&["own environment", "--pmc"]);
    assert_eq!(collected(&capture(&job).args("--pmc SQ_WAVES").exits(0)), ["0,SQ_WAVES"]);
}

#[test]
fn every_gpu_of_the_job_must_fit_its_own_counters() {
    let nine = "--pmc SQ_WAVES SQ_CYCLES SQ_BUSY_CYCLES SQ_WAVE_CYCLES SQ_INSTS_VALU SQ_INSTS_SALU SQ_INSTS_SMEM \
        SQ_INSTS_LDS SQ_INSTS_FLAT";
    for (gpus, options, groups, said) in [
        (&[120001][..], nine, 0, ""),
        (&[120001, GFX1100], nine, 2, "take turns"),
        (&[GFX942, GFX942], "--pmc FETCH_SIZE:device=0 WRITE_SIZE:device=1", 0, ""),
        (&[GFX942, GFX942], "--pmc FETCH_SIZE WRITE_SIZE:device=1", 2, "take turns"),
        (&[GFX1100, GFX942], "--pmc SQ_WAVES FETCH_SIZE", 0, "gfx1100 are counted without FETCH_SIZE"),
        (&[90401], "--pmc FETCH_SIZE WRITE_SIZE", 2, "those of its family"),
        (&[GFX942], "--pmc NEW_A NEW_B", 0, "abort the job"),
    ] {
        let machine = Machine::new(gpus);
        let ran = dry(&machine.job().spawn(), options).exits(0).says(&[said]);
        assert_eq!(sent(&ran)[1].as_str().unwrap_or_default().lines().count(), groups, "{gpus:?} {options}");
    }
    let machine = Machine::new(&[GFX1100, GFX942]);
    dry(&machine.job().spawn(), "--pmc FETCH_SIZE:device=0").exits(3).says(&["That GPU is a gfx1100"]);
    let machine = Machine::new(&[GFX1100]);
    dry(&machine.job().spawn(), "--pmc FETCH_SIZE").exits(3).says(&["no counter FETCH_SIZE for gfx1100"]);
}

#[test]
fn extra_definitions_count_and_broken_ones_are_refused() {
    let (machine, directory) = (Machine::new(&[GFX942]), scratch_dir());
    let (job, file) = (machine.job().spawn(), directory.path().join("extra.yaml"));
    let with = |text: String, counters: &str| {
        write(&file, text);
        dry(&job, "-E").arg(&file).arg("--pmc").args(counters)
    };
    let ran = with(definitions(&["MINE=2*FETCH_SIZE"]), "MINE WRITE_SIZE").exits(0);
    assert_eq!(sent(&ran)[1], "pmc: MINE\npmc: WRITE_SIZE");

    let chain = |count: usize| {
        let links = (1..count).map(|n| format!("L{n}=L{0}+L{0}*R{0}", n - 1));
        let others = (1..count).map(|n| format!("R{n}=L{0}-R{0}", n - 1));
        let all: Vec<_> = links.chain(others).rev().chain(["L0=SQ_WAVES".into(), "R0=1".into()]).collect();
        definitions(&all.iter().map(String::as_str).collect::<Vec<_>>())
    };
    with(chain(60), "L59").exits(0);
    with(chain(200), "L199").exits(3).says(&["nested"]);
    with(definitions(&["A=B+1", "B=A"]), "SQ_WAVES").exits(3).says(&["A is defined in terms of itself"]);
    with(definitions(&["A=SQ_WAVEZ"]), "A").exits(3).says(&["it uses SQ_WAVEZ"]);
    with(definitions(&["A=1"]).replace("description", "about"), "A").exits(2).says(&["A has no description"]);
    with("A: {architectures: {gfx942: {expression: B}}}".into(), "A").exits(2).says(&["defines no counters"]);
}

#[test]
fn the_metrics_path_replaces_the_installs_definitions() {
    let (machine, other) = (Machine::new(&[GFX942]), scratch_dir());
    let job = machine.job().env(METRICS_PATH, other.path()).spawn();
    let ran = dry(&job, "--pmc SQ_WAVES").exits(3).says(&["no counter definitions", "--force"]);
    let advice = ran.stderr.lines().find_map(|line| line.split_once("has them, with ")).unwrap().1;
    dry(&job, "--pmc SQ_WAVES").args(advice).exits(0);
    write(&other.path().join("config.yaml"), definitions(&["SQ_OTHER"]));
    dry(&job, "--pmc SQ_OTHER").exits(0);
    dry(&job, "--pmc SQ_WAVES").exits(3).says(&["no counter SQ_WAVES"]);
}

#[test]
fn what_cannot_be_checked_is_sent_with_a_warning() {
    let as_given = json!(["pmc: FETCH_SIZE WRITE_SIZE", null, null]);
    let check = |job: &Job, why: &str| {
        let ran = dry(job, "--pmc FETCH_SIZE WRITE_SIZE").exits(0).says(&[
            "cannot be checked",
            why,
            "abort the job",
        ]);
        assert_eq!(sent(&ran), as_given);
    };
    let machine = Machine::new(&[]);
    check(&machine.job().spawn(), "no AMD GPU");
    dry(&machine.job().spawn(), "--pmc SQ_WAVEZ").exits(3).says(&["for any GPU"]);

    let machine = Machine::new(&[GFX942]);
    let job = machine.job().spawn();
    for (text, why) in
        [("a: [".into(), "not YAML"), ("- ".repeat(99), "nested"), ("#".repeat(5 << 20), "longer")]
    {
        write(&machine.file(), text);
        check(&job, why);
    }
    fs::remove_file(machine.file()).unwrap();
    check(&job, "were not found");
    nix::unistd::mkfifo(&machine.file(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    check(&job, "not a regular file");
    assert!(!dry(&job, "--kernel-trace").exits(0).stderr.contains("counter"));
}

#[test]
fn the_command_lists_the_counters_of_a_job_or_of_this_machine() {
    let machine = Machine::new(&[GFX942, GFX1100, GFX942]);
    let job = machine.job().launcher(2).spawn();
    let of_job = |arguments: &str| rocattach(format!("counters --pid {} {arguments}", job.pid()));
    assert_eq!(
        of_job("*_hit*").exits(0).stdout,
        "TCC_HIT  gfx942  block TCC\n    About TCC_HIT.\n\
         TCC_HIT_sum  gfx942  = reduce(TCC_HIT,sum)\n    About TCC_HIT_sum.\n"
    );
    let waves = |gpu| json!({"name": "SQ_WAVES", "gpu": gpu, "block": "SQ", "expression": null, "description": "About SQ_WAVES."});
    let expected = json!([waves("gfx942"), waves("gfx1100")]);
    assert_eq!(of_job("--json waves").exits(0).json()["counters"], expected);
    assert_eq!(of_job("nothing").exits(0).says(&["No counter"]).stdout, "");
    assert_eq!(of_job("***_hit**").exits(0).stdout, of_job("*_hit*").exits(0).stdout);
    of_job("[").exits(2).says(&["invalid pattern"]);
    assert!(job.calls().is_empty());

    let here = |nodes: &TempDir| {
        rocattach("counters --json waves")
            .env("ROCM_PATH", machine.rocm.prefix())
            .env("HSA_MODEL_TOPOLOGY", nodes.path())
    };
    assert_eq!(here(&machine.nodes).exits(0).json()["counters"], expected);
    assert_eq!(
        here(&topology(&[])).exits(3).says(&["no AMD GPU", "--pid"]).json()["errors"][0]["cause"],
        "not_found"
    );
    here(&topology(&[100300])).exits(3).says(&["no counters for gfx1030"]);
    let ran = rocattach(format!("counters --pid {}", job.workers()[0].pid())).exits(0);
    assert!(ran.stdout.contains("FETCH_SIZE"));
}

#[test]
#[ignore = "needs AMD's definitions and the SDK's verdicts, in ROCATTACH_TEST_DATA"]
fn the_check_agrees_with_the_sdk_on_every_recorded_set() {
    let data = Path::new(&std::env::var_os("ROCATTACH_TEST_DATA").unwrap()).join("counters");
    let machine = Machine::new(&[GFX942]);
    fs::copy(data.join("counter_defs.yaml"), machine.file()).unwrap();
    let (job, file) = (machine.job().idle().spawn(), machine.nodes.path().join("sets.json"));
    // Each group of a file is judged alone, so one run takes many sets.
    let split = |sets: &[Vec<String>]| -> Vec<Vec<String>> {
        write(&file, json!({"jobs": [{"pmc_groups": sets}]}).to_string());
        let ran = dry(&job, "-i").arg(&file).exits(0);
        assert_eq!(ran.stderr.matches("warning").count(), 1, "more than that of a stall: {}", ran.stderr);
        let names = |line: &str| line.split(' ').skip(1).map(String::from).collect();
        sent(&ran)[1].as_str().unwrap().lines().map(names).collect()
    };
    let table = fs::read_to_string(data.join("gfx942-sets.tsv")).unwrap();
    let rows: Vec<_> = table.lines().map(|line| line.split_once('\t').unwrap()).collect();
    assert!(rows.len() > 1600);
    for rows in rows.chunks(40) {
        let sets: Vec<Vec<_>> =
            rows.iter().map(|(_, set)| set.split(' ').map(String::from).collect()).collect();
        let groups = split(&sets);
        assert_eq!(split(&groups), groups);
        let mut groups = groups.into_iter();
        for ((verdict, _), set) in rows.iter().zip(sets) {
            let (mut left, mut count) = (BTreeSet::from_iter(&set), 0);
            while !left.is_empty() {
                assert!(groups.next().unwrap().iter().all(|name| left.remove(name)));
                count += 1;
            }
            assert_eq!(if count == 1 { "fits" } else { "too-many" }, *verdict, "{set:?}");
        }
    }
}
