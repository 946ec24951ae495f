/* The settings with which the tool ends its job. The GPU is a gfx942. */
#include "tool.h"

#include <dirent.h>

static uint64_t number(const char *name) { return strtoull(setting(name, "0"), NULL, 0); }

static void require_log_level(const char *name) {
    static const char *const levels[] = {"trace", "info", "warning", "error", "fatal"};
    const char *level = setting(name, "warning");
    if (!level[strspn(level, "-0123456789")]) return;
    for (size_t i = 0; i < COUNT(levels); i++)
        if (strcasecmp(level, levels[i]) == 0) return;
    die("%s=%s is no log level", name, level);
}

static void require_pc_sampling_supported(void) {
    const char *method = setting("ROCPROF_PC_SAMPLING_METHOD", "none");
    const char *unit = setting("ROCPROF_PC_SAMPLING_UNIT", "none");
    uint64_t interval = number("ROCPROF_PC_SAMPLING_INTERVAL");
    bool power_of_two = (interval & (interval - 1)) == 0;
    if (equal(method, "none")) return;
    if (equal(method, "host_trap") && equal(unit, "time")) return;
    if (equal(method, "stochastic") && equal(unit, "cycles") && power_of_two && interval >= 1u << 8 &&
        interval <= 1u << 31)
        return;
    dprintf(2, "stand-in: no GPU supports this PC sampling\n");
    exit(1);
}

static void require_valid_thread_trace(void) {
    if (!is_on("ROCPROF_ADVANCED_THREAD_TRACE")) return;
    if (!setting("ROCPROF_ATT_PARAM_PERFCOUNTERS", NULL) != !number("ROCPROF_ATT_PARAM_PERFCOUNTER_CTRL"))
        die("thread trace needs both its counters and their period, or neither");
    if (number("ROCPROF_ATT_PARAM_TARGET_CU") > 15) die("thread trace has no such compute unit");
    if (is_on("ROCPROF_ATT_PARAM_SERIALIZE_ALL") &&
        (number("ROCPROF_ATT_CONSECUTIVE_KERNELS") || is_on("ROCPROF_SELECTED_REGIONS")))
        die("thread trace cannot serialize all kernels in this mode");
}

void require_valid_settings(void) {
    require_log_level("ROCPROF_LOG_LEVEL");
    require_log_level("ROCPROFILER_LOG_LEVEL");
    if (strstr(setting("ROCPROF_OMPT_TRACE_OPERATIONS", ""), "all")) die("'all' is no OMPT category");
    require_valid_thread_trace();
    require_pc_sampling_supported();
}

void require_trace_decoder(void) {
    const char *path = setting("ROCPROF_ATT_LIBRARY_PATH", "");
    DIR *directory = opendir(path);
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (after(entry->d_name, "librocprof-trace-decoder.so")) {
            closedir(directory);
            return;
        }
    die("no trace decoder in '%s'", path);
}
