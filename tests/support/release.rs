//! Builds the command for an example, which Cargo does not do by itself.

use std::path::PathBuf;
use std::process::{Command, Stdio};

/// The path of the binary, built now if need be, and optimised if the example is.
pub fn binary() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        if cfg!(debug_assertions) { "--profile=dev" } else { "--release" },
        "--quiet",
        "--package=rocattach",
        "--bin=rocattach",
        "--message-format=json",
    ]);
    // What Cargo tells the running example about its package would make build scripts look outdated.
    let is_about_us = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_about_us))
        .for_each(|(name, _)| _ = cargo.env_remove(name));
    let output =
        cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit()).output().expect("cargo runs");
    assert!(output.status.success(), "rocattach does not build");
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .last()
        .expect("cargo names the binary")
}
