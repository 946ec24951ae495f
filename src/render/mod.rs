//! Results and messages as text.

mod messages;
mod phrases;
mod summary;
mod table;
mod terminal;

pub use phrases::{left_open, reading, seconds};
pub use summary::paths_of;
pub use table::Table;
pub use terminal::Terminal;
