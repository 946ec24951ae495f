//! Makes the tool learn of the kernels that were loaded while it was detached.
//!
//! Otherwise it aborts in the detach of the first capture that holds one. Any load during a capture announces all
//! that were missed, and an empty one is enough.

use crate::call::Chain;
use crate::problem::Problem;
use crate::resolve::ResolveError;
use crate::rocm::install::HSA_LIBRARY;
use crate::rocm::{self, Job, names};

const PROFILE_FULL: u64 = 1;

/// The two functions of each HSA runtime that a job has loaded. One that has not started only returns an error.
#[derive(Default)]
pub struct Announcement(Vec<(u64, u64)>);

impl Announcement {
    /// Finds them.
    pub fn find(job: &Job) -> Result<Self, Problem> {
        let mut functions = Vec::new();
        for object in job.maps.objects().iter().filter(|object| object.file.is_called(HSA_LIBRARY)).take(8) {
            let runtime = rocm::load(&job.maps, object)?;
            match (runtime.function(names::CREATE_EXECUTABLE), runtime.function(names::FREEZE_EXECUTABLE)) {
                (Ok(create), Ok(freeze)) => functions.push((create, freeze)),
                (Err(ResolveError::Undefined(_)), _) => {}
                (Err(error), _) | (_, Err(error)) => {
                    return Err(rocm::explain(job.process(), &object.file.path, error));
                }
            }
        }
        Ok(Self(functions))
    }

    /// Adds the steps that load an empty executable. Destroying that would crash the job at its exit.
    pub fn add_to(&self, chain: &mut Chain) {
        for (create, freeze) in &self.0 {
            chain.call(*create, &[PROFILE_FULL], None);
            chain.hand_on(3, 0);
            chain.call(*freeze, &[], None);
        }
    }
}
