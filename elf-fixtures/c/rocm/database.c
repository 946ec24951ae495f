/* The faults of the rocpd writer. With EARLY it is that of ROCm 7.1 and 7.2. */
#include "tool.h"

void abort_while_writing(void) {
    FILE *database = create_output(output_base(), "_results.db");
    FILE *journal = create_output(output_base(), "_results.db-journal");
    fputs("SQLite format 3", database);
    fputs("pages", journal);
    fflush(database), fflush(journal);
    die("FOREIGN KEY constraint failed");
}

#ifdef EARLY
static pid_t first_thread;
static void *first_frame;

/* A victim that poses as the helper thread stands for a later release. */
static bool is_faulty(void) {
    char name[16] = "";
    int file = open("/proc/thread-self/comm", O_RDONLY | O_CLOEXEC);
    if (read(file, name, sizeof name - 2) < 0) name[0] = 0;
    close(file);
    return strstr(setting("ROCPROF_OUTPUT_FORMAT", "rocpd"), "rocpd") && !equal(name, "rocp-bg-attach");
}

void enter_database_writer(const struct capture *capture) {
    if (!is_faulty()) return;
    if (first_thread) {
        if (first_thread != thread_id() || first_frame != __builtin_frame_address(0)) segfault();
        return;
    }
    first_thread = thread_id();
    first_frame = __builtin_frame_address(0);
    /* A first attach beside a running kernel has recorded it under no id. */
    for (size_t i = 0; i < capture->length; i++)
        if (equal(capture->rows[i].kind, "KERNEL_DISPATCH")) abort_while_writing();
}
#else
void enter_database_writer(const struct capture *capture) {}
#endif
