//! The checks, one file a group.

mod container;
pub(super) mod counters;
pub(super) mod driver;
pub(super) mod environ;
mod filesystem;
pub(super) mod install;
mod mixed;
mod ptrace;
pub(super) mod python;
mod runtime;
mod smoke;
mod target;
mod tools;

pub use runtime::load_here;

use super::Check;

/// Every check, in the order of the report.
pub(super) fn all() -> Vec<Check> {
    [
        ptrace::CHECKS,
        target::CHECKS,
        install::CHECKS,
        driver::CHECKS,
        runtime::CHECKS,
        counters::CHECKS,
        environ::CHECKS,
        container::CHECKS,
        python::CHECKS,
        filesystem::CHECKS,
        tools::CHECKS,
        smoke::CHECKS,
    ]
    .concat()
}
