//! The arguments of `rocattach doctor`.

use clap::Args;

#[derive(Debug, Args)]
pub struct DoctorArgs {}
