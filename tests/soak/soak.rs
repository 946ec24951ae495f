//! Many cycles and many kills through AMD's real library, with the job and its files checked throughout.
//!
//! `cargo run --release --example soak [CYCLES [KILLS [SEED]]]`. It needs `ROCATTACH_TEST_AMD_ROOT`
//! as `.ci/fetch-amd-register` describes it, and panics at the first harm to a job or a result.

mod calls;
mod deliveries;
mod faults;
#[path = "../support/release.rs"]
mod release;
mod rig;

use elf_fixtures::{Install, Victim};
use rig::{Chance, Rig};

fn main() {
    let argument = |index, default: u64| {
        std::env::args().nth(index).map_or(default, |text| text.parse().expect("a number"))
    };
    let (cycles, kills, mut chance) = (argument(1, 10_000), argument(2, 1000), Chance(argument(3, 1)));
    let (binary, rocm) = (release::binary(), Install::builder().amd_register().rocm_7_2().build());

    // In each job, the thread that is stopped notices any change to its state.
    for (victim, kind) in [(Victim::ExactAsHelper, "with"), (Victim::Exact, "without")] {
        println!("a job {kind} a helper thread");
        let rig = || Rig::new(&binary, rocm.job().victim(victim));
        calls::cycle(&rig(), cycles);
        calls::kill(&rig(), kills.div_ceil(2), &mut chance);
        deliveries::kill(&rig(), kills.div_ceil(2), &mut chance);
    }
    faults::strike(&binary, &Install::builder().amd_register().build(), kills.max(40), &mut chance);
}
