/* The settings with which the tool aborts its job. */
#include "tool.h"

#include <dirent.h>
#include <fnmatch.h>

enum comparison { IGNORED, AS_SWITCH, AS_TEXT };

/* The first pattern that matches a name decides. */
static const struct {
    const char *pattern;
    enum comparison comparison;
} rules[] = {
    {"ROCPROF_KFD_*", IGNORED},
    {"ROCPROF_ATT_PARAM_GPU_INDEX", IGNORED},
    {"ROCPROF_ATT_PARAM_TARGET_ONLY", IGNORED},
    {"ROCPROF_ATT_CONSECUTIVE_KERNELS", IGNORED},
    {"ROCPROF_*_TRACE", AS_SWITCH},
    {"ROCPROF_COUNTER_COLLECTION", AS_SWITCH},
    {"ROCPROF_SPM_COUNTER_COLLECTION", AS_SWITCH},
    {"ROCPROF_SELECTED_REGIONS*", AS_SWITCH},
    {"ROCPROF_ATT_PARAM_SERIALIZE_ALL", AS_SWITCH},
    {"ROCPROF_ATT_PARAM_NO_DETAIL", AS_SWITCH},
    {"ROCPROF_ATT_NO_INTERCEPT", AS_SWITCH},
    {"ROCPROF_ATT_*", AS_TEXT},
    {"ROCPROF_PC_SAMPLING_METHOD", AS_TEXT},
    {"ROCPROF_PC_SAMPLING_UNIT", AS_TEXT},
    {"ROCPROF_KERNEL_FILTER_*", AS_TEXT},
    {"ROCPROF_EXTRA_COUNTERS_CONTENTS", AS_TEXT},
    {"ROCPROF_COUNTER_GROUPS_*", AS_TEXT},
    {"ROCPROF_BENCHMARK_MODE", AS_TEXT},
};

static enum comparison comparison_of(const char *name) {
    for (size_t i = 0; i < COUNT(rules); i++)
        if (fnmatch(rules[i].pattern, name, 0) == 0) return rules[i].comparison;
    return IGNORED;
}

/* The frozen settings that are not at their default. setenv keeps the order of variables. */
static char *frozen_settings(void) {
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (!equals || !after(*entry, "ROCPROF_")) continue;
        char *name = strndup(*entry, equals - *entry);
        enum comparison comparison = comparison_of(name);
        if (comparison == AS_SWITCH && is_true(equals + 1)) fprintf(out, " %s", name);
        if (comparison == AS_TEXT && equals[1]) fprintf(out, " %s", *entry);
        free(name);
    }
    fclose(out);
    return text;
}

void require_frozen_settings_unchanged(void) {
    static char *previous;
    char *current = frozen_settings();
    if (previous && !equal(previous, current))
        die("frozen settings changed from [%s ] to [%s ]", previous, current);
    free(previous);
    previous = current;
}

void require_trace_decoder(void) {
    if (!is_true(getenv("ROCPROF_ADVANCED_THREAD_TRACE"))) return;
    const char *path = env_or("ROCPROF_ATT_LIBRARY_PATH", "");
    DIR *directory = opendir(path);
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (after(entry->d_name, "librocprof-trace-decoder.so")) {
            closedir(directory);
            return;
        }
    die("no trace decoder in '%s'", path);
}
