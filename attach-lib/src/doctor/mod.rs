//! Checks of this machine and of running jobs, as data.
