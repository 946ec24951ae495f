/* ROCm Systems Profiler's tool library: each detach writes one trace below the path that its first attach had. */
#include "tool.h"

static int sessions;
static char *output_path;

static void take_sample(int number) { log_event("sample", ""); }

/* The sampling signal can arrive at any time from now on, and is fatal without its handler. */
static int initialize(void *finalize_fn, void *data) {
    FILE *selinux = fopen("/sys/fs/selinux/enforce", "re");
    if (selinux && fgetc(selinux) == '1') exit(1);
    if (selinux) fclose(selinux);
    return sigaction(SIGPROF, &(struct sigaction){.sa_handler = take_sample, .sa_flags = SA_RESTART}, NULL);
}

static void finalize(void *data) {}

static int attach(void *detach_fn, void *contexts, uint64_t count, void *data) {
    log_event("attach", "");
    if (!output_path) output_path = strdup(env_or("ROCPROFSYS_OUTPUT_PATH", "rocprofsys-output"));
    return 0;
}

static void detach(void *data) {
    log_event("detach", "");
    if (equal(env_or("ROCP_STANDIN_DETACH", "ok"), "segv")) segfault();
    signal(SIGINT, SIG_DFL);
    signal(SIGSEGV, SIG_DFL);
    char name[64];
    snprintf(name, sizeof name, "/perfetto-trace-%d-%d.proto", getpid(), sessions++);
    FILE *file = create_output(output_path, name);
    fwrite("\x0a\x02\x50\x01", 1, equal(env_or("ROCP_STANDIN_DETACH", "ok"), "cut") ? 3 : 4, file);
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
