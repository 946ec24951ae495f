//! All that knows AMD's software: names, settings, install layouts and status codes.

mod attach_status;
mod decoder;
pub mod devices;
mod frozen;
mod hardware;
pub mod install;
mod job;
mod libraries;
mod listener;
mod loading;
mod marker;
pub mod names;
pub mod options;
mod request;
mod settings;
mod status;
mod tool;
mod tool_options;

pub use attach_status::AttachStatus;
pub use decoder::{Decoder, DecoderSearch};
pub use frozen::FirstAttach;
pub use job::{Job, choose_register, explain, load};
pub use libraries::Libraries;
pub use listener::Listener;
pub use marker::{Call, Mark, Marker, STATE, State};
pub use request::Request;
pub use settings::{Settings, is_true};
pub use status::RegisterStatus;
pub use tool::Tool;
pub use tool_options::ToolOptions;
