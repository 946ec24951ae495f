/* rocprofv3's tool library: records the job's calls while attached, and writes them at detach. */
#include "tool.h"

struct row {
    const char *kind, *name;
    uint64_t time;
};

struct capture {
    char *base;
    size_t length;
    struct row rows[];
};

/* A spin lock, so that the job's worker never looks like a thread parked in a futex wait. */
static atomic_flag busy = ATOMIC_FLAG_INIT;
static struct row rows[1 << 16];
static size_t row_count;
static bool recording;

static pid_t owner;
static pthread_t writer;
static bool writing;

static void lock(void) {
    while (atomic_flag_test_and_set(&busy)) sleep_us(20);
}

static void unlock(void) { atomic_flag_clear(&busy); }

static void record(const char *kind, const char *name) {
    lock();
    if (recording && row_count < COUNT(rows))
        rows[row_count++] = (struct row){kind, name, now_ns(CLOCK_REALTIME)};
    unlock();
}

static void start_recording(void) {
    next_capture();
    lock();
    recording = true;
    unlock();
    record("MARKER", "capture_begin");
}

/* The rows so far, or NULL when there are none. */
static struct capture *stop_recording(void) {
    lock();
    recording = false;
    size_t length = row_count;
    row_count = 0;
    unlock();
    if (length == 0) return NULL;

    struct capture *capture = malloc(sizeof *capture + length * sizeof *rows);
    capture->base = output_base();
    capture->length = length;
    memcpy(capture->rows, rows, length * sizeof *rows);
    return capture;
}

static void write_capture(struct capture *capture) {
    require_trace_decoder();
    require_temporary_directory();
    FILE *file = create_output(capture->base, "_trace.csv");
    fprintf(file, "Kind,Name,Process_Id,Timestamp\n");
    for (struct row *row = capture->rows; row < capture->rows + capture->length; row++)
        fprintf(file, "%s,%s,%d,%llu\n", row->kind, row->name, owner, (unsigned long long)row->time);
    close_output(file);
    free(capture->base);
    free(capture);
}

/* Slow enough that an attacher which did not ask for synchronous output misses the file. */
static void *write_later(void *capture) {
    sleep_us(200000);
    write_capture(capture);
    return NULL;
}

static void join_writer(void) {
    if (writing) pthread_join(writer, NULL);
    writing = false;
}

static void begin_capture(void) {
    join_writer();
    require_frozen_settings_unchanged();
    start_recording();
}

static void end_capture(void) {
    join_writer();
    struct capture *capture = stop_recording();
    if (!capture) return;
    writing = !is_true(getenv("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC"));
    if (writing)
        writer = start_thread(write_later, capture);
    else
        write_capture(capture);
}

static int attach(void *detach_fn, void *contexts, uint64_t count, void *data) {
    const char *behaviour = env_or("ROCP_STANDIN_ATTACH", "ok");
    if (equal(behaviour, "empty")) return 0;
    log_event("attach", "");
    if (equal(behaviour, "fail")) return 1;
    begin_capture();
    misbehave(behaviour);
    log_event("attached", "");
    if (equal(behaviour, "clobber")) clobber();
    return 0;
}

static void detach(void *data) {
    const char *behaviour = env_or("ROCP_STANDIN_DETACH", "ok");
    if (equal(behaviour, "empty")) return;
    log_event("detach", "");
    if (equal(behaviour, "fail")) return;
    misbehave(behaviour);
    end_capture();
    log_event("detached", "");
    if (equal(behaviour, "clobber")) clobber();
}

static int initialize(void *finalize_fn, void *data) {
    owner = getpid();
    standin_sdk_subscribe(record);
    if (!is_true(getenv("ROCPROFILER_REGISTER_TOOL_ATTACHED"))) start_recording();
    return 0;
}

static void finalize(void *data) {
    if (owner != getpid()) return;
    join_writer();
    struct capture *capture = stop_recording();
    if (capture) write_capture(capture);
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
