//! All that knows AMD's software: names, settings, install layouts and status codes.

mod decoder;
pub mod devices;
mod frozen;
pub mod install;
mod job;
mod libraries;
mod listener;
pub mod names;
mod request;
mod settings;
mod status;

pub use decoder::{Decoder, DecoderSearch};
pub use frozen::Earlier;
pub use job::{Job, choose_register, explain, load};
pub use libraries::Libraries;
pub use listener::Listener;
pub use request::{Request, Wishes};
pub use settings::{Settings, is_true};
pub use status::RegisterStatus;
