//! Loads the SDK into a job for a late start, and finds its attach and detach.
//!
//! Loading alone starts nothing. With both addresses known beforehand, one chain can start the tool and
//! attach, so that our death cannot come between the two.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::call_site::CallSite;
use super::caller::Caller;
use super::error::Error;
use super::guard::unblock_faults;
use crate::problem::{Cause, Problem};
use crate::process::Maps;
use crate::rocm::{self, Job, SdkCalls, names};
use crate::text::for_terminal;

/// Opens the SDK at `path` as the register library would, on the guarded `stack`.
pub fn load(
    caller: &Caller<'_>,
    call_site: CallSite,
    stack: Option<u64>,
    path: &OsStr,
) -> Result<SdkCalls, Error> {
    let (job, process) = (caller.job, caller.job.process());
    let dlopen = job.libc_function("dlopen")?;
    caller.prepare(call_site.threads(), &|_, chain| {
        unblock_faults(process, chain);
        let path = chain.push(path.as_bytes());
        chain.call_on(stack, dlopen, &[path, (libc::RTLD_LAZY | libc::RTLD_GLOBAL) as u64], None);
        Ok(())
    })?;
    let calls =
        Maps::read(process).map_err(|error| process.explain(error)).and_then(|maps| find(job, &maps, path));
    calls.map_err(Error::not_attached)
}

fn find(job: &Job, maps: &Maps, path: &OsStr) -> Result<SdkCalls, Problem> {
    // One whose file is gone is opened by its name alone.
    let by_path = maps.objects().iter().find(|object| job.spelled(&object.file.path) == path);
    let Some(object) = by_path.or(job.loaded(names::SDK_LIBRARY)) else {
        let message = format!("pid {} could not load {}", job.process().pid(), for_terminal(path));
        return Err(Problem::new(Cause::Library, message)
            .fix("install the rocprofiler-sdk of the job's ROCm release where the job runs."));
    };
    let sdk = rocm::load(maps, object)?;
    let function =
        |name| sdk.function(name).map_err(|error| rocm::explain(job.process(), &sdk.file.path, error));
    Ok(SdkCalls { attach: function(names::SDK_ATTACH)?, detach: function(names::SDK_DETACH)? })
}
