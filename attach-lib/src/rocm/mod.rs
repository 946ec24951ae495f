//! All that knows AMD's software: names, settings, install layouts and status codes.

mod attach_status;
pub mod counters;
mod hardware;
pub mod install;
mod job;
pub mod launch;
mod loading;
pub mod names;
pub mod options;
mod record;
mod request;
mod settings;
mod status;
mod tool;

pub use attach_status::AttachStatus;
pub use hardware::decoder::{Decoder, DecoderSearch};
pub use hardware::devices;
pub use job::inspect::{Job, choose_register, explain, load};
pub use job::late_start::{can_start_late, has_started_gpu};
pub use job::listener::Listener;
pub use loading::first_tool::confirm_tool_loaded;
pub use record::{
    Block, Call, Description, FirstTool, LatestCapture, SdkCalls, SessionRecord, Slot, State, Wanted,
    is_left_behind, region,
};
pub use request::Request;
pub use settings::buffers::{BUFFER, room_for_buffers};
pub use settings::kinds::collects;
pub use settings::tool_options::ToolOptions;
pub use settings::variables::{Settings, is_true};
pub use status::RegisterStatus;
pub use tool::Tool;

/// The parsers of this layer, for the fuzz targets.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use super::counters::{Catalog, Definitions};
    pub use super::hardware::devices::Gfx;
    pub use super::options::{defined_counters, parse_input};
    pub use super::record::{Block, Description, format1_mark};
}
