//! The two profilers that AMD attaches, and the variables that each needs.

use std::ffi::OsStr;

use super::{Job, Settings, names};

/// Launchers' variables for a process's rank and for the number of ranks.
const MPI_VARIABLES: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// A profiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Tool {
    /// rocprofv3's tool. A library of any other name is treated like it.
    Rocprofv3,
    /// ROCm Systems Profiler.
    RocprofSys,
}

impl std::str::FromStr for Tool {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().replace(['-', '_'], "").as_str() {
            "rocprofv3" => Ok(Self::Rocprofv3),
            "rocprofsys" => Ok(Self::RocprofSys),
            _ => Err("the choices are rocprofv3 and rocprof-sys"),
        }
    }
}

impl Tool {
    /// The profiler that a colon list of libraries stands for.
    pub(crate) fn of(libraries: &OsStr) -> Self {
        let is_systems = memchr::memmem::find(libraries.as_encoded_bytes(), b"librocprof-sys").is_some();
        if is_systems { Self::RocprofSys } else { Self::Rocprofv3 }
    }

    /// Its name, as `--tool` takes it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rocprofv3 => "rocprofv3",
            Self::RocprofSys => "rocprof-sys",
        }
    }

    /// Its library, below an install's library directory.
    pub(crate) fn library(self) -> &'static str {
        match self {
            Self::Rocprofv3 => names::TOOL_LIBRARY,
            Self::RocprofSys => names::SYSTEMS_LIBRARY,
        }
    }

    /// The package that holds its library.
    pub(super) fn package(self) -> &'static str {
        match self {
            Self::Rocprofv3 => "rocprofiler-sdk",
            Self::RocprofSys => "rocprofiler-systems",
        }
    }

    /// The variable that says where it writes its results.
    pub(crate) fn output_variable(self) -> &'static str {
        match self {
            Self::Rocprofv3 => names::OUTPUT_PATH,
            Self::RocprofSys => names::SYSTEMS_OUTPUT_PATH,
        }
    }

    /// Adds what its own front end sends with every attach.
    pub(super) fn complete(self, job: &Job, settings: &mut Settings) {
        if self == Self::RocprofSys {
            settings.set_default("ROCPROFSYS_REATTACH_ADD_SESSION_ID", "true");
            settings.set_default("ROCPROFSYS_OUTPUT_USE_CURRENT_TIME", "true");
            return;
        }
        let own = |name| job.environment.filled(name);
        settings.set(names::SYNC_OUTPUT, "1");
        settings.set_default("ROCPROF_ATTACH_PID", job.process().status().inner_pid.to_string());
        if own(names::OUTPUT_FORMAT).is_none() {
            settings.set_default(names::OUTPUT_FORMAT, "rocpd");
        }
        // The tool prefers single counters to groups, and the job may have some of its own.
        if own("ROCPROF_COUNTERS").and(settings.get("ROCPROF_COUNTER_GROUPS")).is_some() {
            settings.set_default("ROCPROF_COUNTERS", "");
        }
        let mpi = MPI_VARIABLES.into_iter().find(|(rank, size)| own(rank).and(own(size)).is_some());
        if let (Some((rank, size)), None) = (mpi, own("ROCPROF_MPI_RANK_VAR")) {
            settings.set_default("ROCPROF_MPI_RANK_VAR", rank);
            settings.set_default("ROCPROF_MPI_SIZE_VAR", size);
        }
    }
}
