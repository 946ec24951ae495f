//! AMD's real ROCr in its model mode, with one made-up gfx942.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::cc::{Cc, c_file};
use crate::{files, standins};

/// What both nodes of the topology have, as `name=value` words.
const EVERY_NODE: &str = "mem_banks_count=1 io_links_count=1 p2p_links_count=0 cpu_core_id_base=0 \
    simd_id_base=0 max_waves_per_simd=8 lds_size_in_kb=64 gds_size_in_kb=0 num_gws=0 wave_front_size=64 \
    array_count=1 simd_arrays_per_engine=1 cu_per_simd_array=4 simd_per_cu=4 max_slots_scratch_cu=32 \
    location_id=0 domain=0 hive_id=0 num_sdma_engines=0 num_sdma_xgmi_engines=0 \
    num_sdma_queues_per_engine=0 num_cp_queues=24 max_engine_clk_ccompute=2000";
const CPU: &str = "caches_count=0 cpu_cores_count=1 simd_count=0 gfx_target_version=0 vendor_id=0 \
    device_id=0 drm_render_minor=0";
const GFX942: &str = "caches_count=1 cpu_cores_count=0 simd_count=16 gfx_target_version=90402 \
    vendor_id=4098 device_id=29857 drm_render_minor=128 max_engine_clk_fcompute=1700 local_mem_size=0 \
    fw_version=100 capability=41600 sdma_fw_version=8 unique_id=1 num_xcc=1";
const CACHE: &str = "processor_id_low=0 level=1 size=32 cache_line_size=64 cache_lines_per_tag=1 \
    association=4 latency=1 type=9 sibling_map=1";
const MEMORY: &str = "size_in_bytes=4294967296 flags=0 width=64 mem_clk_max=1000";
const LINK: &str = "type=2 version_major=0 version_minor=0 weight=20 min_latency=0 max_latency=0 \
    min_bandwidth=0 max_bandwidth=0 recommended_transfer_size=0 flags=1";

/// Writes a tree like the driver's `/sys/class/kfd/kfd/topology`.
fn write_topology(dir: &Path) {
    let write = |file: &str, words: &str| {
        let lines = words.replace(' ', "\n").replace('=', " ");
        files::write(&dir.join(file), lines + "\n", 0o644);
    };
    write("generation_id", "1");
    write("system_properties", "platform_oem=0 platform_id=0 platform_rev=0");
    for (node, peer, gpu_id, own) in [(0, 1, "0", CPU), (1, 0, "2", GFX942)] {
        let write = |file: &str, words: &str| write(&format!("nodes/{node}/{file}"), words);
        write("name", &format!("node{node}"));
        write("gpu_id", gpu_id);
        write("properties", &format!("{EVERY_NODE} {own}"));
        write("mem_banks/0/properties", &format!("heap_type={node} {MEMORY}"));
        write("io_links/0/properties", &format!("node_from={node} node_to={peer} {LINK}"));
    }
    write("nodes/1/caches/0/properties", CACHE);
}

/// The compiler's flag for ROCr's headers, given the directory of AMD's libraries.
fn headers(amd_libraries: &Path) -> String {
    let include = amd_libraries.join("../../include");
    assert!(
        include.join("hsa/hsa.h").exists(),
        "{} has no ROCr; run `.ci/fetch-amd-register` on that folder again",
        amd_libraries.display()
    );
    format!("-I{}", include.display())
}

/// Writes the topology below `dir`, and gives the variables that make ROCr use the model.
pub(crate) fn environment(amd_libraries: &Path, dir: &Path) -> [(&'static str, OsString); 5] {
    let topology = dir.join("topology");
    write_topology(&topology);
    let model = Cc::library("libmodel-gpu.so", c_file!("rocr/model.c")).flags([headers(amd_libraries)]);
    let registration = Cc::library("libregistration.so", c_file!("rocr/registration.c"));
    [
        ("HSA_MODEL_TOPOLOGY", topology.into()),
        ("HSA_MODEL_LIB", model.flags(["-pthread"]).build().into()),
        ("HSA_TOOLS_LIB", registration.build().into()),
        ("HSA_ENABLE_SDMA", "0".into()),
        // Reserving scratch memory reads a table that `runtime.c` denies to ROCr.
        ("HSA_SCRATCH_SINGLE_LIMIT", "0".into()),
    ]
}

/// The stand-in SDK, wrapping the real HSA table. Needs `g++`.
pub(crate) fn sdk(amd_libraries: &Path, sdk: Cc) -> PathBuf {
    sdk.file("wrappers.cpp", c_file!("rocr/wrappers.cpp"))
        .flags(["wrappers.cpp", "-fno-exceptions", "-DREAL_ROCR", &headers(amd_libraries)])
        .build()
}

/// Gives `job` real ROCr as its runtime. The host's linker lacks the glibc that ROCr needs.
pub(crate) fn link(amd_libraries: &Path, job: Cc) -> Cc {
    job.file(standins::RUNTIME_SOURCE, c_file!("rocr/runtime.c"))
        .flags([&headers(amd_libraries), "-Wl,--allow-shlib-undefined"])
        .link(amd_libraries.join("libhsa-runtime64.so.1"))
}
