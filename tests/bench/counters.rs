//! What the check of counters adds to a dry run, with AMD's own definitions.

use std::fs;
use std::path::Path;

use crate::measure::{Bench, Measurement, compare, medians, time};

pub const ALL: [Measurement; 1] = [("the check of counters", check)];

fn check(bench: &Bench) {
    let Some(data) = std::env::var_os("ROCATTACH_TEST_DATA") else {
        return println!("  not measured: it needs ROCATTACH_TEST_DATA");
    };
    let (data, nodes) = (Path::new(&data).join("counters"), elf_fixtures::scratch_dir());
    fs::create_dir(nodes.path().join("0")).unwrap();
    fs::write(nodes.path().join("0/properties"), "gfx_target_version 90402\n").unwrap();
    let job = bench.rocm.job().idle().env("HSA_MODEL_TOPOLOGY", nodes.path());
    let job = job.env("ROCPROFILER_METRICS_PATH", &data).spawn();
    let sets = fs::read_to_string(data.join("gfx942-sets.tsv")).unwrap();
    let alone = sets.lines().filter_map(|line| line.strip_prefix("fits\t")).filter(|set| !set.contains(' '));
    let every = alone.collect::<Vec<_>>().join(" ");
    let dry = |options: &str| time(bench.rocattach(&job, &format!("--dry-run {options}")));
    let [none, two, all] = medians(
        15,
        [&mut || dry("--kernel-trace"), &mut || dry("--pmc FETCH_SIZE WRITE_SIZE"), &mut || {
            dry(&format!("--pmc {every}"))
        }],
    );
    for (name, with) in [("two counters:", two), ("every counter:", all)] {
        compare((name, with), ("none:", none));
    }
}
