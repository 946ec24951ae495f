//! What each of our command lines calls the things that a fix can refer to.

use std::sync::OnceLock;

use attach_lib::Control;

/// The command that ends any session, up to the pid.
const STOP: &str = "rocattach stop --pid";

/// The commands that end a session and list the processes, if we run in a pod.
static IN_A_POD: OnceLock<[String; 2]> = OnceLock::new();

/// Makes the commands in fixes point at the pod that `selector` selects, since they are run outside it.
pub fn point_at(selector: &str) {
    IN_A_POD
        .get_or_init(|| [format!("rocattach stop {selector} --pid"), format!("rocattach list {selector}")]);
}

/// The names on the command line of `rocattach`.
pub fn rocattach(control: Control) -> Option<&'static str> {
    Some(match control {
        Control::Pid => "--pid",
        Control::Container => "--container",
        Control::Ranks => "--ranks",
        Control::RegisterLibrary => "--register-library",
        Control::Wait => "--wait",
        Control::Expect => "--expect",
        Control::MaxSize => "--max-size",
        Control::ApiOnly => "--api-only",
        Control::Force => "--force",
        Control::Timeout => "--timeout",
        Control::Cycles => "--start-at, --duration, --cycles and --interval",
        Control::ToolLibrary => "-t",
        Control::Profiler => "--tool",
        Control::Variable => "-e",
        Control::ToolOption => "--",
        Control::OutputDirectory => "-d",
        Control::Stop => IN_A_POD.get().map_or(STOP, |[stop, _]| stop),
        Control::List => &IN_A_POD.get()?[1],
        _ => return None,
    })
}

/// The names under `rocprof-attach`.
pub fn rocprof_attach(control: Control) -> Option<&'static str> {
    Some(match control {
        Control::Pid => "--pid",
        Control::ToolLibrary => "-t",
        Control::OutputDirectory => "ROCPROF_OUTPUT_PATH",
        Control::Stop => STOP,
        _ => return None,
    })
}

/// The names under `rocprof-sys-attach`.
pub fn rocprof_sys_attach(control: Control) -> Option<&'static str> {
    Some(match control {
        Control::Pid => "--pid",
        Control::ToolLibrary => "ROCPROF_ATTACH_TOOL_LIBRARY",
        Control::OutputDirectory => "-o",
        Control::Stop => STOP,
        _ => return None,
    })
}
