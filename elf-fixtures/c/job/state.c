/* What all parts of a job share: its options and its table of calls. */
#include "job.h"

static char **arguments;

static void unprofiled_call(const char *kind, const char *name) {}
struct api_table api_table = {sizeof api_table, unprofiled_call};

const char *option(const char *name) {
    for (char **argument = arguments + 1; *argument; argument++) {
        const char *rest = after(*argument, "--");
        if (rest) rest = after(rest, name);
        if (rest && (*rest == 0 || *rest == '=')) return rest + (*rest == '=');
    }
    return NULL;
}

long number_option(const char *name) { return option(name) ? atol(option(name)) : 0; }

int register_table(const char *name) {
    static void *tables[] = {&api_table};
    uint64_t id;
    return rocprofiler_register_library_api_table(strdup(name), NULL, 10100, tables, 1, &id);
}

void keep_arguments(int argc, char **argv) {
    arguments = calloc(argc + 1, sizeof *arguments);
    for (int i = 0; i < argc; i++) arguments[i] = strdup(argv[i]);
}
