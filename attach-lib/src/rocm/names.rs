//! The names by which ROCm's parts know each other.

/// The library that exports the two entry points.
pub const REGISTER_LIBRARY: &str = "librocprofiler-register.so";
/// The library that `rocattach run` preloads.
pub const LISTEN_LIBRARY: &str = "librocattach-listen.so";
/// Its variable that leads to the register library.
pub const LISTEN_TARGET: &str = "rocattach_register_in_use";
/// The library that a job loads at start-up when it opts in.
pub const ATTACH_LIBRARY: &str = "librocprofiler-sdk-attach.so";
/// The library that the first attach loads.
pub const SDK_LIBRARY: &str = "librocprofiler-sdk.so";
/// rocprofv3's tool, below an install's library directory.
pub const TOOL_LIBRARY: &str = "rocprofiler-sdk/librocprofiler-sdk-tool.so";
/// ROCm Systems Profiler's tool, in an install's library directory.
pub const SYSTEMS_LIBRARY: &str = "librocprof-sys-dl.so";
/// The library that decodes thread traces, which is installed separately.
pub const DECODER_LIBRARY: &str = "librocprof-trace-decoder.so";

/// `int (const char *environment_buffer, const char *tool_path)`.
pub const ATTACH: &str = "rocprofiler_register_attach";
/// `int (void)`.
pub const DETACH: &str = "rocprofiler_register_detach";
/// `int (void)`: hands the runtimes' tables to an SDK that starts late.
pub const LATE_START: &str = "rocprofiler_register_invoke_all_registrations";
/// The SDK's own attach, `int (void)`.
pub const SDK_ATTACH: &str = "rocprofiler_attach";
/// The SDK's own detach, `int (void)`.
pub const SDK_DETACH: &str = "rocprofiler_detach";
/// What a runtime calls to make itself known to the register library.
pub const REGISTER_TABLE: &str = "rocprofiler_register_library_api_table";
/// What the register library needs of the SDK.
pub const SET_API_TABLE: &str = "rocprofiler_set_api_table";
/// What makes a library a tool.
pub const CONFIGURE: &str = "rocprofiler_configure";
/// What lets a tool be detached.
pub const CONFIGURE_ATTACH: &str = "rocprofiler_configure_attach";
/// HSA's `(profile, rounding, options, hsa_executable_t *)`.
pub const CREATE_EXECUTABLE: &str = "hsa_executable_create_alt";
/// HSA's `(hsa_executable_t, options)`, at which the SDK looks for kernels that it does not know.
pub const FREEZE_EXECUTABLE: &str = "hsa_executable_freeze";

/// The thread that ROCm 7.13 and later keep for attachers.
pub const HELPER_THREAD: &str = "rocp-bg-attach";
/// Where rocprofv3's tool keeps its buffers, below its temporary directory.
pub const TEMPORARY_FILES: &str = ".rocprofv3";

/// The variable with which a job opts in.
pub const OPT_IN: &str = "ROCP_TOOL_ATTACH";
/// The tools that the SDK loads.
pub const TOOL_LIBRARIES: &str = "ROCP_TOOL_LIBRARIES";
/// The tool path that an attacher passes.
pub const ATTACH_TOOL_LIBRARY: &str = "ROCPROF_ATTACH_TOOL_LIBRARY";
/// Turns the register library off when false.
pub const REGISTER_ENABLED: &str = "ROCPROFILER_REGISTER_ENABLED";
/// Replaces the name of the SDK.
pub const REGISTER_SDK: &str = "ROCPROFILER_REGISTER_LIBRARY";
/// Loads the SDK at start-up when true, and never when false.
pub const REGISTER_FORCE_LOAD: &str = "ROCPROFILER_REGISTER_FORCE_LOAD";
/// Set by the first attach, and never removed.
pub const TOOL_ATTACHED: &str = "ROCPROFILER_REGISTER_TOOL_ATTACHED";
/// Set by the SDK when it takes over the HSA runtime.
pub const V1_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";
/// Where the tool writes its results.
pub const OUTPUT_PATH: &str = "ROCPROF_OUTPUT_PATH";
/// The start of the results' names, below that directory.
pub const OUTPUT_FILE_NAME: &str = "ROCPROF_OUTPUT_FILE_NAME";
/// The formats of the results.
pub const OUTPUT_FORMAT: &str = "ROCPROF_OUTPUT_FORMAT";
/// Where the tool keeps its buffers; its working directory if unset.
pub const TMPDIR: &str = "ROCPROF_TMPDIR";
/// Makes the tool write its results before detach returns.
pub const SYNC_OUTPUT: &str = "ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC";
/// Where ROCm Systems Profiler writes its results.
pub const SYSTEMS_OUTPUT_PATH: &str = "ROCPROFSYS_OUTPUT_PATH";
/// Names the directories of the counter definitions, in place of the install's.
pub const METRICS_PATH: &str = "ROCPROFILER_METRICS_PATH";
/// The file of those definitions in newer releases, and in older ones.
pub const COUNTER_FILES: [&str; 2] = ["config.yaml", "counter_defs.yaml"];
/// Turns thread trace on.
pub const THREAD_TRACE: &str = "ROCPROF_ADVANCED_THREAD_TRACE";
/// The directory from which the tool loads the trace decoder.
pub const ATT_LIBRARY_PATH: &str = "ROCPROF_ATT_LIBRARY_PATH";
/// Where the trace decoder is installed. ROCm itself reads it only when it is built.
pub const DECODER_ROOT: &str = "ROCPROFILER_SDK_TRACE_DECODER_ROOT";

/// Whether the tool would take part of a path for a placeholder, such as `%pid%` or `{pid}`.
pub fn has_placeholder(path: impl AsRef<std::ffi::OsStr>) -> bool {
    path.as_ref().as_encoded_bytes().iter().any(|b| b"%{".contains(b))
}
