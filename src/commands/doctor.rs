//! `rocattach doctor`.

use crate::args::DoctorArgs;
use crate::exit::Exit;

pub fn run(_: &DoctorArgs) -> Exit {
    crate::console::status("The doctor has no checks yet.");
    Exit::Usage
}
