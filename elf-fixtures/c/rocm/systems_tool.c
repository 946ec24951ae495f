/* ROCm Systems Profiler's tool library: each detach writes one trace below its own variable. */
#include "tool.h"

static int sessions;

static int initialize(void *finalize_fn, void *data) { return 0; }

static void finalize(void *data) {}

static int attach(void *detach_fn, void *contexts, uint64_t count, void *data) {
    log_event("attach", "");
    return 0;
}

static void detach(void *data) {
    log_event("detach", "");
    if (equal(env_or("ROCP_STANDIN_DETACH", "ok"), "segv")) segfault();
    char name[64];
    snprintf(name, sizeof name, "/perfetto-trace-%d-%d.proto", getpid(), sessions++);
    FILE *file = create_output(env_or("ROCPROFSYS_OUTPUT_PATH", "rocprofsys-output"), name);
    fputs("trace\n", file);
    close_output(file);
}

void *rocprofiler_configure(uint32_t version, const char *runtime, uint32_t priority, void *id) {
    static struct tool_result result = {sizeof result, initialize, finalize, NULL};
    return &result;
}

void *rocprofiler_configure_attach(uint32_t version, const char *runtime, uint32_t priority,
                                   void *id) {
    static struct tool_attach_result result = {sizeof result, attach, detach, NULL};
    return &result;
}
