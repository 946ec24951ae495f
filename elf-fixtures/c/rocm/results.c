/* The files of a capture: their names, the temporary files behind them, and what is written at exit. */
#include "tool.h"

#include <sys/statfs.h>
#include <sys/utsname.h>

#define TRACE_HEADER "Kind,Name,Process_Id,Timestamp\n"

static char *stem, *last_written, *code_object;
static pid_t spooler;

static void print_expanded(FILE *out, const char *pattern) {
    struct utsname system;
    uname(&system);
    while (*pattern) {
        const char *rest;
        if ((rest = after(pattern, "%hostname%")))
            fputs(system.nodename, out);
        else if ((rest = after(pattern, "%pid%")))
            fprintf(out, "%d", getpid());
        else
            fputc(*pattern, out);
        pattern = rest ? rest : pattern + 1;
    }
}

void name_results(int earlier_attaches) {
    size_t size;
    free(stem);
    FILE *out = open_memstream(&stem, &size);
    print_expanded(out, setting("ROCPROF_OUTPUT_PATH", "."));
    fputc('/', out);
    print_expanded(out, setting("ROCPROF_OUTPUT_FILE_NAME", "%hostname%/%pid%"));
    if (earlier_attaches > 0) fprintf(out, "_%d", earlier_attaches);
    fclose(out);
}

const char *output_base(void) { return stem; }

/* The caller frees the path. */
static char *temporary_path(const char *name) {
    char *path;
    if (asprintf(&path, "%s/.rocprofv3/%d-%s.dat", setting("ROCPROF_TMPDIR", "."), getpid(), name) < 0)
        die("out of memory");
    return path;
}

static FILE *open_temporary(const char *name, const char *mode) {
    char *path = temporary_path(name);
    FILE *file = open_with_parents(path, mode);
    free(path);
    return file;
}

static void remove_temporary(const char *name) {
    char *path = temporary_path(name);
    unlink(path);
    free(path);
}

static void *spool(void *argument) {
    const struct capture *capture = argument;
    spooler = thread_id();
    FILE *file = open_temporary("trace", "we");
    for (const struct row *row = capture->rows; row < capture->rows + capture->length; row++)
        fprintf(file, "%s,%s,%d,%llu\n", row->kind, row->name, getpid(), (unsigned long long)row->time);
    close_result(file);

    if (!is_on("ROCPROF_COUNTER_COLLECTION")) return NULL;
    file = open_temporary("counter_values", "ae");
    print_counters(file);
    close_result(file);
    return NULL;
}

/* An abort there is beyond an attacher's reach. A joined thread can still be listed for a moment,
 * which would upset a count of the job's threads. */
static void spool_on_another_thread(const struct capture *capture) {
    pthread_join(start_thread(spool, (void *)capture), NULL);
    while (syscall(SYS_tgkill, getpid(), spooler, 0) == 0) sleep_us(10);
}

/* This one file stands for every format. */
static void write_trace(void) {
    FILE *spooled = open_temporary("trace", "re"), *file = create_output(stem, "_trace.csv");
    fputs(TRACE_HEADER, file);
    char block[1024];
    for (size_t length; (length = fread(block, 1, sizeof block, spooled));) fwrite(block, 1, length, file);
    fclose(spooled);
    close_result(file);
    if (!is_on("ROCPROF_COUNTER_COLLECTION")) return;
    file = create_output(stem, "_counter_collection.csv");
    fputs("Group,Counter_Name\n", file);
    print_counters(file);
    close_result(file);
}

/* The job has one code object. It is dumped once, and later captures look for it in that place. */
static void decode_thread_trace(void) {
    require_trace_decoder();
    if (!code_object) {
        if (asprintf(&code_object, "%s_code_object_id_1.out", stem) < 0) die("out of memory");
        FILE *file = create_output(code_object, "");
        fputs("code\n", file);
        close_result(file);
    }
    if (access(code_object, R_OK)) log_event("code-object-missing", "");
}

/* ROCm writes a whole buffer for each kind that has any record, and its database's writer aborts without room. */
static void require_room_for_buffers(const struct capture *capture) {
    enum { BUFFER = 12000000 };
    const char *kinds[8];
    size_t count = 0;
    for (const struct row *row = capture->rows; row < capture->rows + capture->length; row++) {
        size_t known = 0;
        while (known < count && !equal(kinds[known], row->kind)) known++;
        if (known == count && count < COUNT(kinds)) kinds[count++] = row->kind;
    }
    struct statfs disk;
    if (!strstr(setting("ROCPROF_OUTPUT_FORMAT", "rocpd"), "rocpd") || statfs(setting("ROCPROF_TMPDIR", "."), &disk)) return;
    if (disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < count * BUFFER) die("no space left for the buffers");
}

void write_results(const struct capture *capture) {
    require_room_for_buffers(capture);
    if (is_on("ROCPROF_ADVANCED_THREAD_TRACE")) decode_thread_trace();
    spool_on_another_thread(capture);
    if (writes_real_csv()) write_csv(stem, capture);
    else write_trace();
    remove_temporary("trace");
    if (is_on("ROCPROF_OUTPUT_CONFIG_FILE")) {
        FILE *file = create_output(stem, "_config.json");
        print_settings(file);
        close_result(file);
    }
    free(last_written);
    last_written = strdup(stem);
}

void write_last_results_again(void) {
    if (!last_written) return;
    if (writes_real_csv()) {
        write_csv(last_written, &(struct capture){0});
        return;
    }
    FILE *file = create_output(last_written, "_trace.csv");
    fputs(TRACE_HEADER, file);
    close_result(file);
}

void remove_counter_values(void) { remove_temporary("counter_values"); }
