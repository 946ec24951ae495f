//! The room that rocprofv3's tool needs in its temporary directory, however short a capture is.

use std::collections::HashSet;

use crate::rocm::Job;

/// What the tool writes at a detach for each kind of record of which it has any.
pub const BUFFER: u64 = 12_000_000;
/// Kinds that only a library's calls make, with a part of that library's name.
const OF_A_LIBRARY: [(&str, &str); 5] = [
    ("marker", "roctx"),
    ("rccl", "rccl"),
    ("rocdecode", "rocdecode"),
    ("rocjpeg", "rocjpeg"),
    ("rocshmem", "rocshmem"),
];
/// Kinds that a job seldom makes once it runs. Together they count as one.
const RARE: [&str; 6] = ["kfd_", "scratch_", "hip_event", "hip_graph", "hipfile", "ompt"];

/// The bytes of buffers that a detach may write. `collected` has the tool's switches, as in `kernel_trace`.
pub fn room_for_buffers(job: &Job, collected: &[String]) -> u64 {
    let has_loaded = |part: &str| {
        let mut names = job.maps.objects().iter().filter_map(|object| object.file.path.file_name());
        names.any(|name| name.to_string_lossy().contains(part))
    };
    let mut kinds = HashSet::new();
    for switch in collected {
        // HIP's switches share one buffer, as HSA's do.
        let kind =
            if switch.starts_with("memory_") { switch } else { switch.split('_').next().unwrap_or(switch) };
        if RARE.iter().any(|start| switch.starts_with(start)) {
            kinds.insert("rare");
        } else if OF_A_LIBRARY.iter().all(|(own, library)| *own != kind || has_loaded(library)) {
            kinds.insert(kind);
        }
    }
    kinds.len().max(usize::from(!collected.is_empty())) as u64 * BUFFER
}
