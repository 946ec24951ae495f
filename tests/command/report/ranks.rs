//! Which rank the others wait for.

use elf_fixtures::{Random, scratch_dir};
use serde_json::{Value, json};

use super::fixtures::{Kind, RCCL, Trace, capture, json, report};

/// A job whose ranks each run `gemm`, idle, run `relu` and then meet in a collective. Times are in µs.
#[derive(Clone)]
struct Job {
    /// Each rank's `gemm` and idle time.
    ranks: Vec<(i64, i64)>,
    /// The collective's time once all have joined; without it there is none.
    transfer: Option<i64>,
    /// The most by which each `gemm` is longer, at random.
    noise: i64,
    seed: u64,
}

impl Job {
    fn of(gemms: &[i64]) -> Self {
        Self { ranks: gemms.iter().map(|gemm| (*gemm, 0)).collect(), transfer: Some(50), noise: 0, seed: 1 }
    }

    fn traces(&self) -> Vec<Trace> {
        let mut random = Random::new(self.seed);
        let mut traces = vec![Trace::default(); self.ranks.len()];
        let mut times = vec![0; self.ranks.len()];
        for _ in 0..100 {
            for ((trace, time), (gemm, idle)) in traces.iter_mut().zip(&mut times).zip(&self.ranks) {
                let end = *time + 1000 * gemm + random.below(1000 * self.noise as u64 + 1) as i64;
                trace.add(Kind::Kernel, "gemm", *time, end);
                *time = end + 1000 * idle + 100_000;
                trace.add(Kind::Kernel, "relu", *time - 100_000, *time);
            }
            if let Some(transfer) = self.transfer {
                let end = times.iter().max().unwrap() + 1000 * transfer;
                for (trace, time) in traces.iter_mut().zip(&mut times) {
                    trace.add(Kind::Kernel, RCCL, std::mem::replace(time, end), end);
                }
            }
        }
        traces
    }
}

fn output(traces: &[Trace]) -> tempfile::TempDir {
    let dir = scratch_dir();
    for (rank, trace) in traces.iter().enumerate() {
        // The order of the pids is not that of the ranks.
        let pid = 900 - rank as u32;
        Trace { rank: Some(rank as u32), ..trace.clone() }
            .database(&capture(dir.path(), pid, 1, Value::Null), pid);
    }
    dir
}

#[track_caller]
fn finds(traces: &[Trace], rank: Option<u32>, finding: &str) -> Value {
    let all = json(output(traces).path());
    assert_eq!(
        (&all["slowest_rank"], &all["skew"]["finding"]),
        (&json!(rank), &json!(finding)),
        "{}",
        all["skew"]
    );
    all["skew"].clone()
}

#[test]
fn the_rank_that_waits_least_is_named_with_the_kernel_that_differs() {
    let dir = output(&Job::of(&[400, 400, 800, 400]).traces());
    let expected = "\
Window 1, 4 processes: 1,200 kernels on MI300X
The others wait for rank 2 (python3, pid 898 on node1).
That costs them 40.0 ms (42.1% of their time). It spends that time in its
  kernels.

GPU TIME                                      █ COMPUTE  ▒ COMM  · IDLE     SPAN
rank 0  GPU 0  ████████████████▒▒▒▒▒▒▒▒▒▒▒▒▒▒     52.6%   47.4%    0.0%  95.0 ms
rank 1  GPU 0  ████████████████▒▒▒▒▒▒▒▒▒▒▒▒▒▒     52.6%   47.4%    0.0%  95.0 ms
rank 2  GPU 0  ████████████████████████████▒▒     94.7%    5.3%    0.0%  95.0 ms
rank 3  GPU 0  ████████████████▒▒▒▒▒▒▒▒▒▒▒▒▒▒     52.6%   47.4%    0.0%  95.0 ms

WHERE RANK 2 DIFFERS                            CALLS    EXTRA     MEAN   OTHERS
gemm                                              100  40.0 ms   800 µs   400 µs

KERNELS                                         CALLS    TOTAL     MEAN    SHARE
gemm                                              400   200 ms   500 µs    52.6%
ncclDevKernel_Generic_1                           400   140 ms   350 µs    36.8%
relu                                              400  40.0 ms   100 µs    10.5%
";
    assert_eq!(report(dir.path()).exits(0).stdout, expected);
    assert_eq!(json(dir.path())["slowest_rank"], 2);
}

#[test]
fn a_rank_that_its_host_holds_up_is_found_though_its_gpu_is_the_least_busy() {
    let job = Job { ranks: vec![(400, 0), (400, 300), (400, 0)], ..Job::of(&[]) };
    let skew = finds(&job.traces(), Some(1), "others_wait");
    assert_eq!((&skew["is_explained_by_kernels"], &skew["kernels"]), (&json!(false), &json!([])));
}

#[test]
fn one_of_two_ranks_is_found() {
    finds(&Job::of(&[500, 400]).traces(), Some(0), "others_wait");
    finds(&Job::of(&[405, 400]).traces(), None, "even");
}

#[test]
fn noise_names_nobody_and_hides_nobody() {
    for (seed, count) in [2, 2, 3, 4, 8].into_iter().enumerate() {
        let mut job = Job { noise: 160, seed: seed as u64, ..Job::of(&vec![400; count]) };
        finds(&job.traces(), None, "even");
        job.ranks[1].0 = 520;
        finds(&job.traces(), Some(1), "others_wait");
    }
}

#[test]
fn a_tie_names_both_and_neither_as_the_slowest() {
    let skew = finds(&Job::of(&[400, 800, 400, 790, 400]).traces(), None, "several");
    assert_eq!(skew["suspects"], json!([1, 3]));
    finds(&Job::of(&[400, 800, 400, 500, 400]).traces(), Some(1), "others_wait");
}

#[test]
fn a_shorter_window_or_an_idle_end_makes_no_slow_rank() {
    let mut traces = Job { transfer: Some(500), ..Job::of(&[400; 3]) }.traces();
    traces[0].records.truncate(100);
    traces[1].add(Kind::Kernel, "relu", 900_000_000, 900_100_000);
    finds(&traces, None, "even");
    let mut traces = Job::of(&[400, 400, 800]).traces();
    traces[0].records.truncate(20);
    finds(&traces, Some(2), "others_wait");
}

#[test]
fn one_long_collective_at_a_windows_edge_makes_no_slow_rank() {
    let mut traces = Job::of(&[400; 2]).traces();
    traces[0].add(Kind::Kernel, RCCL, -80_000_000, 0);
    finds(&traces, None, "even");
}

#[test]
fn a_small_wait_among_long_transfers_counts_if_the_kernels_agree() {
    finds(&Job { transfer: Some(10_000), ..Job::of(&[400, 400, 600, 400]) }.traces(), Some(2), "others_wait");
}

#[test]
fn slow_kernels_for_which_nobody_waits_name_nobody() {
    let job = Job { ranks: vec![(400, 200), (600, 0), (400, 200)], ..Job::of(&[]) };
    finds(&job.traces(), None, "nobody_waits");
}

#[test]
fn without_communication_the_same_kernels_are_compared() {
    let job = |gemms: &[i64]| Job { transfer: None, noise: 40, ..Job::of(gemms) }.traces();
    assert_eq!(finds(&job(&[400, 400, 400, 600]), Some(3), "slower_kernels")["kernels"][0]["name"], "gemm");
    finds(&job(&[400; 4]), None, "even");
    finds(&[Trace::of(&[("a", 0, 10)]), Trace::of(&[("b", 0, 90)])], None, "unlike");
}

#[test]
fn a_process_without_collectives_is_not_taken_for_the_one_that_waits_least() {
    let mut traces = Job::of(&[400; 2]).traces();
    traces.extend([Trace::of(&[("gemm", 0, 400_000)]), Trace::default()]);
    finds(&traces, None, "even");
    assert!(report(output(&traces).path()).exits(0).stdout.contains("rank 2 and rank 3"));
}

#[test]
fn processes_with_no_rank_or_the_same_go_by_their_pids() {
    for rank in [None, Some(0)] {
        let dir = scratch_dir();
        for (pid, trace) in (1..).zip(Job::of(&[400, 800]).traces()) {
            Trace { rank, ..trace }.database(dir.path(), pid);
        }
        assert_eq!(json(dir.path())["slowest_rank"], Value::Null);
        assert!(report(dir.path()).exits(0).stdout.contains("The others wait for pid 2 "));
    }
}

#[test]
fn captures_of_different_hours_are_not_compared() {
    let dir = output(&Job::of(&[400, 800]).traces());
    for (pid, hour) in [(900, 1_i64), (899, 2)] {
        capture(
            dir.path(),
            pid,
            1,
            json!({"clock": {"boottime_ns": 0, "realtime_ns": hour * 3_600_000_000_000}}),
        );
    }
    assert_eq!(json(dir.path())["skew"]["finding"], "not_concurrent");
}

#[test]
fn a_name_that_holds_nccl_by_chance_is_no_collective() {
    let dir = scratch_dir();
    Trace::of(&[("FuncClamp", 0, 1), ("asyncClear", 10, 12), ("oneShotRcclKernel", 20, 24)])
        .csv(dir.path(), 7);
    assert_eq!(json(dir.path())["processes"][0]["communication_ns"], 4);
}
