//! All that knows AMD's software: names, settings, install layouts and status codes.

mod attach_status;
mod collection;
pub mod counters;
mod decoder;
pub mod devices;
mod exec_room;
mod frozen;
mod hardware;
mod in_use;
pub mod install;
mod job;
mod late_start;
pub mod launch;
mod libraries;
mod listener;
mod loading;
pub mod names;
mod obstacles;
pub mod options;
mod record;
mod release;
mod request;
mod setting_kinds;
mod settings;
mod status;
mod tool;
mod tool_options;

pub use attach_status::AttachStatus;
pub use decoder::{Decoder, DecoderSearch};
pub use frozen::FirstAttach;
pub use job::{Job, RANK_VARIABLES, choose_register, explain, load};
pub use late_start::can_start_late;
pub use listener::Listener;
pub use loading::confirm_tool_loaded;
pub use record::{
    Block, Call, Description, FirstTool, Mark, Record, SdkCalls, Slot, State, Wanted, is_left_behind, region,
};
pub use request::Request;
pub use setting_kinds::collects;
pub use settings::{Settings, is_true};
pub use status::RegisterStatus;
pub use tool::Tool;
pub use tool_options::ToolOptions;

/// The parsers of this layer, for the fuzz targets.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use super::counters::{Catalog, Definitions};
    pub use super::devices::Gfx;
    pub use super::options::{defined_counters, parse_input};
    pub use super::record::{Block, Description, format1_mark};
}
