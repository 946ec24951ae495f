/* rocprofv3's tool library: records the job's calls while attached, and writes them at detach. */
#include "tool.h"

/* musl's threads have 128 KiB of stack in all, and ROCm is not built for it. */
#ifdef __GLIBC__
#define DEMANGLER_STACK (256 << 10)
#else
#define DEMANGLER_STACK (16 << 10)
#endif

/* The bytes that stay for the job's life. */
#define KEPT_OF_A_CALL 56

/* A spin lock, so that the job's worker never looks like a thread parked in a futex wait. */
static atomic_flag busy = ATOMIC_FLAG_INIT;
static struct row rows[1 << 16];
static size_t row_count;
static atomic_bool recording;
/* Whether a kernel has been loaded that the tool has not heard of. */
static atomic_bool has_missed_a_kernel;

static atomic_bool detaching;
static pid_t owner;
static int attaches;
static pthread_t writer;
static bool writing;

static void lock(void) {
    while (atomic_flag_test_and_set(&busy)) sleep_us(20);
}

static void unlock(void) { atomic_flag_clear(&busy); }

static void record(const char *kind, const char *name) {
    if (equal(kind, "CODE_OBJECT")) {
        has_missed_a_kernel = !recording;
        return;
    }
    if (recording && equal(kind, "KERNEL_DISPATCH")) count_kernel();
    lock();
    if (recording && row_count < COUNT(rows))
        rows[row_count++] = (struct row){kind, name, now_ns(CLOCK_BOOTTIME)};
    unlock();
}

static void start_recording(void) {
    if (!atomic_exchange(&recording, true)) record("MARKER", "capture_begin");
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
    capture->length = length;
    memcpy(capture->rows, rows, length * sizeof *rows);
    return capture;
}

static void write_capture(struct capture *capture) {
    static void *volatile kept;
    if (has_missed_a_kernel) die("a dispatch names an unknown kernel");
    enter_database_writer(capture);
    write_results(capture);
    kept = malloc(capture->length * KEPT_OF_A_CALL);
    memset(kept, 1, capture->length * KEPT_OF_A_CALL);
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
    read_settings();
    name_results(attaches++);
    start_recording();
}

static void end_capture(void) {
    join_writer();
    struct capture *capture = stop_recording();
    if (!capture) return;
    writing = !is_on("ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC");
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
    char frame[24];
    snprintf(frame, sizeof frame, "%p", __builtin_frame_address(0));
    log_event("detach", frame);
    if (equal(behaviour, "fail")) return;
    detaching = true;
    misbehave(behaviour);
    end_capture();
    detaching = false;
    log_event("detached", "");
    if (equal(behaviour, "clobber")) clobber();
}

/* Touches each page from the top down, so that a short stack faults on its guard page. */
__attribute__((noinline)) static void demangle_kernel_names(void) {
    char frames[DEMANGLER_STACK];
    for (long offset = sizeof frames - 1; offset >= 0; offset -= 1024) ((volatile char *)frames)[offset] = 0;
}

static void start_once(void) {
    if (owner) return;
    owner = getpid();
    install_failure_handlers();
    read_settings();
    name_results(0);
    require_valid_settings();
    read_counters();
    demangle_kernel_names();
}

__attribute__((constructor)) static void start_inside_dlopen(void) {
    if (env_switch("ROCPROFILER_LIBRARY_CTOR", false)) start_once();
}

static int initialize(void *finalize_fn, void *data) {
    start_once();
    standin_sdk_subscribe(record);
    if (!env_switch("ROCPROFILER_REGISTER_TOOL_ATTACHED", false)) start_recording();
    return 0;
}

static void finalize(void *data) {
    if (owner != getpid()) return;
    while (detaching && env_switch("STANDIN_EXIT_WAITS", false)) sleep_us(10);
    join_writer();
    struct capture *capture = stop_recording();
    if (capture) write_capture(capture);
    else write_last_results_again();
    remove_counter_values();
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
