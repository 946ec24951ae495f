//! Runs commands, times them, and prints ratios.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use elf_fixtures::{Install, Job, Process, scratch_dir};
use nix::sys::resource::{UsageWho, getrusage};

/// The argument with which this program runs the rest of its arguments and prints their peak memory.
pub const PEAK_MEMORY: &str = "--peak-memory";

/// A named measurement.
pub type Measurement = (&'static str, fn(&Bench));

/// What every measurement uses.
pub struct Bench {
    binary: PathBuf,
    /// AMD's register library, with the stand-ins behind it.
    pub rocm: Install,
    results: tempfile::TempDir,
}

impl Bench {
    pub fn new(binary: PathBuf) -> Self {
        Self { binary, rocm: Install::builder().amd_register().build(), results: scratch_dir() }
    }

    /// A job whose tool does nothing at all in an attach or a detach.
    pub fn job_with_empty_functions(&self) -> Job {
        self.rocm.job().idle().env("ROCP_STANDIN_ATTACH", "empty").env("ROCP_STANDIN_DETACH", "empty").spawn()
    }

    /// `rocattach VERB --pid JOB`.
    pub fn subcommand(&self, verb: &str, job: &Process) -> Command {
        let mut command = Command::new(&self.binary);
        command.args([verb, "--pid", &job.pid().to_string()]);
        command
    }

    /// `rocattach --pid JOB` with these further arguments, writing into a directory of its own.
    pub fn rocattach(&self, job: &Process, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["--pid", &job.pid().to_string()]).args(arguments.split_whitespace());
        // Cargo's library path would make the loader search half a dozen directories for each library.
        command
            .env_remove("LD_LIBRARY_PATH")
            .current_dir(tempfile::tempdir_in(&self.results).unwrap().keep());
        command
    }
}

/// How long a command takes. It must succeed.
pub fn time(mut command: Command) -> Duration {
    command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?} ended with {status}");
    start.elapsed()
}

/// The CPU time that a process's present threads have used.
pub fn cpu_time(process: &Process) -> Duration {
    let of = |thread: Process| {
        std::fs::read_to_string(format!("/proc/{}/schedstat", thread.pid()))
            .ok()?
            .split(' ')
            .next()?
            .parse()
            .ok()
    };
    process.threads().into_iter().filter_map(of).map(Duration::from_nanos).sum()
}

/// The medians of `rounds` samples of each thing, taken in turns after one round to warm up.
pub fn medians<const N: usize>(
    rounds: usize,
    mut things: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    let rounds: Vec<_> = (0..=rounds).map(|_| things.each_mut().map(|thing| thing())).skip(1).collect();
    std::array::from_fn(|thing| {
        let mut samples: Vec<_> = rounds.iter().map(|round| round[thing]).collect();
        samples.sort();
        samples[samples.len() / 2]
    })
}

/// Prints two times and the first over the second.
pub fn compare((name, time): (&str, Duration), (baseline, base): (&str, Duration)) {
    println!(
        "  {name} {time:.2?}; {baseline} {base:.2?}; ratio {:.2}",
        time.as_secs_f64() / base.as_secs_f64()
    );
}

/// The peak resident memory of a command, in MB.
pub fn peak_memory(command: &Command) -> f64 {
    let mut wrapper = Command::new(std::env::current_exe().unwrap());
    wrapper
        .arg(PEAK_MEMORY)
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap());
    wrapper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    String::from_utf8(wrapper.output().unwrap().stdout).unwrap().trim().parse::<f64>().unwrap() * 1.024e-3
}

/// The other side of [`peak_memory`]: the kernel keeps one peak for all of a process's children.
pub fn report_peak_memory() {
    let mut words = std::env::args_os().skip(2);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    time(command);
    println!("{}", getrusage(UsageWho::RUSAGE_CHILDREN).unwrap().max_rss());
}

/// The optimised binary of the last release, if `ROCATTACH_TEST_RELEASED` has it.
pub fn earlier_build() -> Option<PathBuf> {
    let released = std::env::var_os("ROCATTACH_TEST_RELEASED");
    if released.is_none() {
        println!(
            "  not compared: that needs ROCATTACH_TEST_RELEASED, from `.ci/build-released DIR --release`"
        );
    }
    Some(PathBuf::from(released?).join("b276f4f/rocattach"))
}
