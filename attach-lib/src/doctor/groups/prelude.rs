//! What the groups write their checks with.

pub(super) use crate::doctor::check::{Check, Probe};
pub(super) use crate::doctor::finding::CheckStatus::{self, Fail, Warn};
pub(super) use crate::doctor::finding::{CheckResult, Finding, blocked_by, fail, pass, skip, warn};
pub(super) use crate::doctor::{children, context::Context, rocm::Rocm};
pub(super) use crate::text::{clipped, counted, for_terminal, quoted};
