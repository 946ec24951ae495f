//! Which of several register libraries in a process is the one that ROCm uses.

use crate::process::{Maps, Object};
use crate::resolve::Library;
use crate::rocm::install::HSA_LIBRARY;
use crate::rocm::names;

/// PyTorch with all of ROCm has a few hundred.
pub const MOST_OBJECTS: usize = 4096;
/// Libraries that register: HSA, HIP, RCCL, the markers and a few more.
const MOST_CLIENTS: usize = 32;

/// The register library to which the HSA runtime's call to register is bound, since only that one
/// starts to listen. Failing that, the one to which every such call is bound.
pub fn register_in_use(maps: &Maps) -> Option<&Object> {
    // With our library in between, every call is bound to that.
    let reached =
        |ours: &Object| maps.object_at(Library::of(maps, ours).ok()?.variable(names::LISTEN_TARGET).ok()??);
    let is_ours = |object: &Object| object.file.is_called(names::LISTEN_LIBRARY);
    if let Some(register) = maps.objects().iter().filter(|object| is_ours(object)).find_map(reached) {
        return Some(register);
    }
    let is_client = |(_, library): &(&Object, Library)| {
        let needs = library.image.needs().unwrap_or_default().libraries;
        needs.iter().any(|name| name.as_encoded_bytes().starts_with(b"librocprofiler-register"))
    };
    let objects = maps.objects().iter().take(MOST_OBJECTS);
    let libraries = objects.filter_map(|object| Some((object, Library::of(maps, object).ok()?)));
    let (mut by_hsa, mut by_others) = (Vec::new(), Vec::new());
    for (client, library) in libraries.filter(is_client).take(MOST_CLIENTS) {
        let Ok(Some(address)) = library.imported(names::REGISTER_TABLE) else { continue };
        // A call that was never made still leads to the client's own stub.
        let Some(target) = maps.object_at(address).filter(|target| *target != client && !is_ours(target))
        else {
            continue;
        };
        if client.file.is_called(HSA_LIBRARY) { by_hsa.push(target) } else { by_others.push(target) }
    }
    let mut targets = if by_hsa.is_empty() { by_others } else { by_hsa };
    targets.dedup();
    match targets[..] {
        [only] => Some(only),
        _ => None,
    }
}
