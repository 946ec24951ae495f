//! `rocattach doctor`: every check passing and failing, on real trees, libraries and jobs.

mod children;
mod command;
mod driver;
mod environ;
mod install;
mod machine;
mod target;
