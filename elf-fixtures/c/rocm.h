/* The interfaces between the ROCm libraries, and the little that the stand-ins add to them. */
#pragma once
#include "common.h"

typedef int register_fn(const char *name, void *import, uint32_t version, void **tables,
                        uint64_t count, uint64_t *id);
register_fn rocprofiler_register_library_api_table;
int rocprofiler_register_attach(const char *environment, const char *tool);
int rocprofiler_register_detach(void);
int rocprofiler_register_invoke_all_registrations(void);

struct tool_result {
    size_t size;
    int (*initialize)(void *finalize_fn, void *data);
    void (*finalize)(void *data);
    void *data;
};

struct tool_attach_result {
    size_t size;
    int (*attach)(void *detach_fn, void *contexts, uint64_t count, void *data);
    void (*detach)(void *data);
    void *data;
};

typedef void *configure_fn(uint32_t version, const char *runtime, uint32_t priority, void *client);

/* The job makes all its "calls" through its table, where the SDK can intercept them. */
typedef void call_fn(const char *kind, const char *name);
struct api_table {
    size_t size;
    call_fn *_Atomic call;
    bool has_queues;
    pid_t event_threads[2];
};

/* In the SDK: hands each of the job's calls to `listener`. */
void standin_sdk_subscribe(call_fn *listener);

/* The job keeps STANDIN_LOG open under this number, for when a chroot or clearenv has hidden the path. */
#define LOG_DESCRIPTOR 99

static inline void log_event(const char *event, const char *detail) {
    const char *path = getenv("STANDIN_LOG");
    char line[160];
    int length = snprintf(line, sizeof line, "%s %d %d %llu %.80s\n", event, getpid(), thread_id(),
                          (unsigned long long)now_ns(CLOCK_REALTIME), detail);
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (write(file < 0 ? LOG_DESCRIPTOR : file, line, length) != length && path)
        die("cannot append to %s", path);
    if (file >= 0) close(file);
}

/* A boolean variable, read as all of ROCm's libraries read one: an empty value is fatal. */
static inline bool env_switch(const char *name, bool fallback) {
    const char *value = getenv(name);
    if (value && !*value) die("no boolean value for %s", name);
    return value ? is_true(value) : fallback;
}
