//! Libraries for `LD_PRELOAD` that each bring about one narrow moment.

use std::path::PathBuf;

use crate::cc::{Cc, c_file};

/// One such library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preload {
    /// In a job, the first `setenv` off the main thread waits for the FIFO that `SLOW_SETENV` names.
    SlowSetenv,
    /// In a job, each `setenv`, `putenv` and `unsetenv` logs a `setenv` event with the name. A call
    /// straight to the C library's own address is not seen.
    CountSetenv,
    /// In a job, the [`setenv_loop`](crate::JobBuilder::setenv_loop) frees no array that another
    /// thread may be reading, as from glibc 2.41 on.
    LastingEnviron,
    /// In a job, one more thread is parked in an untimed futex wait.
    ParkedThread,
    /// In a job, a thread named `rocp-bg-attach` waits in `epoll_wait`, and an EINTR ends the job.
    HelperInEpoll,
    /// An attacher is killed between seeing a signal and passing it on.
    DieHoldingASignal,
    /// An attacher has its job change a variable just before each chain, and add one just after. The job must have
    /// had `start-loop on-demand`, and `JOB_DIRECTORY` names its working directory.
    DemandVariables,
    /// An attacher finds every file system to be like an object store's. With `QUOTA` set, its quota is used up.
    ObjectStore,
}

impl Preload {
    /// Compiles it, and gives its path.
    pub fn build(self) -> PathBuf {
        let (source, flag) = match self {
            Self::SlowSetenv => (c_file!("preloads/slow_setenv.c"), "-pthread"),
            Self::CountSetenv => (c_file!("preloads/count_setenv.c"), "-ldl"),
            Self::LastingEnviron => (c_file!("preloads/lasting_environ.c"), "-pthread"),
            Self::ParkedThread => (c_file!("preloads/thread.c"), "-pthread"),
            Self::HelperInEpoll => (c_file!("preloads/thread.c"), "-DIN_EPOLL"),
            Self::DieHoldingASignal => (c_file!("preloads/die_holding_a_signal.c"), "-ldl"),
            Self::ObjectStore => (c_file!("preloads/object_store.c"), "-ldl"),
            Self::DemandVariables => (c_file!("preloads/demand_variables.c"), "-ldl"),
        };
        Cc::library("libpreload.so", source).flags([flag, "-pthread"]).build()
    }
}
