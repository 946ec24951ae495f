//! The checks, one file a group.

mod container;
mod counters;
mod driver;
mod environ;
mod filesystem;
mod install;
mod mixed;
mod prelude;
mod ptrace;
mod python;
mod runtime;
mod smoke;
mod target;
mod tools;

pub use runtime::load_library;

use super::check::Check;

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
