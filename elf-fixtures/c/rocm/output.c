/* Files for both tools. As in ROCm, one that cannot be created aborts the job. */
#include "tool.h"

FILE *open_with_parents(char *path, const char *mode) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path, 0777);
        *slash = '/';
    }
    FILE *file = fopen(path, mode);
    if (!file) die("cannot create %s: %s", path, strerror(errno));
    return file;
}

FILE *create_output(const char *base, const char *suffix) {
    char *path;
    if (asprintf(&path, "%s%s", base, suffix) < 0) die("out of memory");
    FILE *file = open_with_parents(path, "we");
    free(path);
    return file;
}

void close_output(FILE *file) {
    if (ferror(file) || fclose(file)) die("cannot write the output: %s", strerror(errno));
}
