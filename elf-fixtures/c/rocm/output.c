/* The files that the tool writes. As in ROCm, one that cannot be written aborts the job. */
#include "tool.h"

#include <sys/utsname.h>

static int captures;

void log_event(const char *event, const char *detail) {
    const char *path = getenv("STANDIN_LOG");
    if (!path) return;
    char line[160];
    int length = snprintf(line, sizeof line, "%s %d %d %llu %s\n", event, getpid(), thread_id(),
                          (unsigned long long)now_ns(CLOCK_REALTIME), detail);
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (write(file < 0 ? LOG_DESCRIPTOR : file, line, length) != length)
        die("cannot append to %s", path);
    if (file >= 0) close(file);
}

void next_capture(void) { captures++; }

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

/* What the paths of this capture's files begin with. The caller frees it. */
char *output_base(void) {
    char *base;
    size_t size;
    FILE *out = open_memstream(&base, &size);
    print_expanded(out, env_or("ROCPROF_OUTPUT_PATH", "."));
    fputc('/', out);
    print_expanded(out, env_or("ROCPROF_OUTPUT_FILE_NAME", "%hostname%/%pid%"));
    if (captures > 1) fprintf(out, "_%d", captures - 1);
    fclose(out);
    return base;
}

FILE *create_output(const char *base, const char *suffix) {
    char *path;
    if (asprintf(&path, "%s%s", base, suffix) < 0) die("out of memory");
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path, 0777);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    if (!file) die("cannot create %s: %s", path, strerror(errno));
    free(path);
    return file;
}

void close_output(FILE *file) {
    if (ferror(file) || fclose(file)) die("cannot write the output: %s", strerror(errno));
}

void require_temporary_directory(void) {
    char *path;
    if (asprintf(&path, "%s/.rocprofv3-%d-%llu", env_or("ROCPROF_TMPDIR", "."), getpid(),
                 (unsigned long long)now_ns(CLOCK_REALTIME)) < 0)
        die("out of memory");
    close_output(create_output(path, ""));
    unlink(path);
    free(path);
}
