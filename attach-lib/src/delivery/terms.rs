//! What a front end asks of every capture.

use super::room::RoomLimit;
use super::secrets::Cleaner;

/// The limits of a capture, and what becomes of its secrets.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub(crate) max_size: Option<u64>,
    /// Limits on room that no file system shows.
    pub room_limit: RoomLimit,
    /// What removes the secrets from its files.
    pub cleaner: Option<Cleaner>,
    /// Whether the user wants them kept, whoever delivers it.
    pub keeps_environment: bool,
    /// Whether the user wants its files in the output directory itself.
    pub is_flat: bool,
}
