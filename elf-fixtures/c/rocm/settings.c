/* The tool's copies of the environment: one from its start, and one from the latest attach. */
#include "tool.h"

#include <fnmatch.h>

enum kind {
    TEXT,
    SWITCH,
    FROZEN_TEXT, /* A change aborts the job. */
    FROZEN_SWITCH,
    KEPT_TEXT, /* A change is ignored. */
    KEPT_SWITCH,
};

/* The first pattern that matches a name decides. */
static const struct {
    const char *pattern;
    enum kind kind;
} rules[] = {
    {"ROCPROF_TMPDIR", KEPT_TEXT},
    {"ROCPROF_COUNTERS", KEPT_TEXT},
    {"ROCPROF_COUNTER_GROUPS", KEPT_TEXT},
    {"ROCPROF_KFD_*", KEPT_SWITCH},
    {"ROCPROF_PC_SAMPLING_INTERVAL", KEPT_TEXT},
    {"ROCPROF_OMPT_TRACE_OPERATIONS", KEPT_TEXT},
    {"ROCPROF_ATT_PARAM_GPU_INDEX", KEPT_TEXT},
    {"ROCPROF_ATT_PARAM_TARGET_ONLY", KEPT_SWITCH},
    {"ROCPROF_ATT_CONSECUTIVE_KERNELS", KEPT_TEXT},
    {"ROCPROF_*_TRACE", FROZEN_SWITCH},
    {"ROCPROF_COUNTER_COLLECTION", FROZEN_SWITCH},
    {"ROCPROF_SPM_COUNTER_COLLECTION", FROZEN_SWITCH},
    {"ROCPROF_SELECTED_REGIONS*", FROZEN_SWITCH},
    {"ROCPROF_ATT_PARAM_SERIALIZE_ALL", FROZEN_SWITCH},
    {"ROCPROF_ATT_PARAM_NO_DETAIL", FROZEN_SWITCH},
    {"ROCPROF_ATT_NO_INTERCEPT", FROZEN_SWITCH},
    {"ROCPROF_ATT_*", FROZEN_TEXT},
    {"ROCPROF_PC_SAMPLING_METHOD", FROZEN_TEXT},
    {"ROCPROF_PC_SAMPLING_UNIT", FROZEN_TEXT},
    {"ROCPROF_KERNEL_FILTER_*", FROZEN_TEXT},
    {"ROCPROF_EXTRA_COUNTERS_CONTENTS", FROZEN_TEXT},
    {"ROCPROF_COUNTER_GROUPS_*", FROZEN_TEXT},
    {"ROCPROF_BENCHMARK_MODE", FROZEN_TEXT},
    {"ROCPROF_ATTACH_OUTPUT_GENERATION_SYNC", SWITCH},
    {"ROCPROF_STATS", SWITCH},
    {"ROCPROF_STATS_SUMMARY", SWITCH},
    {"ROCPROF_STATS_SUMMARY_PER_DOMAIN", SWITCH},
    {"ROCPROF_*_KERNELS", SWITCH},
    {"ROCPROF_KERNEL_RENAME", SWITCH},
    {"ROCPROF_GROUP_BY_QUEUE", SWITCH},
    {"ROCPROF_OUTPUT_CONFIG_FILE", SWITCH},
    {"ROCPROF_SIGNAL_HANDLERS", SWITCH},
    {"ROCPROF_PROCESS_SYNC", SWITCH},
    {"ROCPROFILER_PC_SAMPLING_BETA_ENABLED", SWITCH},
};

/* A list of these ends with a NULL name. */
struct variable {
    char *name, *value;
};

static struct variable *first, *latest;

static enum kind kind_of(const char *name) {
    for (size_t i = 0; i < COUNT(rules); i++)
        if (fnmatch(rules[i].pattern, name, 0) == 0) return rules[i].kind;
    return TEXT;
}

static bool is_kept(const char *name) { return kind_of(name) == KEPT_TEXT || kind_of(name) == KEPT_SWITCH; }

static const char *value_in(const struct variable *list, const char *name) {
    for (; list->name; list++)
        if (equal(list->name, name)) return list->value;
    return "";
}

static struct variable *copy_environment(void) {
    char **entries = environ;
    size_t count = 0, copied = 0;
    while (entries && entries[count]) count++;
    struct variable *list = calloc(count + 1, sizeof *list);
    for (size_t i = 0; i < count && entries[i]; i++) {
        if (!after(entries[i], "ROCPROF") || !strchr(entries[i], '=')) continue;
        char *name = strdup(entries[i]), *equals = strchr(name, '=');
        *equals = 0;
        enum kind kind = kind_of(name);
        if (kind == SWITCH || kind == FROZEN_SWITCH || kind == KEPT_SWITCH) env_switch(name, false);
        list[copied++] = (struct variable){name, equals + 1};
    }
    return list;
}

static void require_frozen_ones_unchanged(const struct variable *list) {
    for (; list->name; list++) {
        const char *then = value_in(first, list->name), *now = value_in(latest, list->name);
        enum kind kind = kind_of(list->name);
        if ((kind == FROZEN_SWITCH && is_true(then) != is_true(now)) || (kind == FROZEN_TEXT && !equal(then, now)))
            die("frozen settings changed: %s from '%s' to '%s'", list->name, then, now);
    }
}

void read_settings(void) {
    struct variable *previous = latest;
    latest = copy_environment();
    if (!first) first = copy_environment();
    for (struct variable *old = previous; old && old->name; old++) free(old->name);
    free(previous);
    require_frozen_ones_unchanged(first);
    require_frozen_ones_unchanged(latest);
}

const char *setting(const char *name, const char *fallback) {
    const char *value = value_in(is_kept(name) ? first : latest, name);
    return *value ? value : fallback;
}

bool is_on(const char *name) { return is_true(setting(name, NULL)); }

static void print_member(FILE *out, const struct variable *variable) {
    fprintf(out, "  \"%s\": \"", variable->name);
    for (const unsigned char *byte = (const unsigned char *)variable->value; *byte; byte++)
        fprintf(out, *byte < ' ' || *byte == '"' || *byte == '\\' ? "\\u%04x" : "%c", *byte);
    fputs("\",\n", out);
}

void print_settings(FILE *out) {
    fputs("{\n", out);
    for (const struct variable *variable = first; variable->name; variable++)
        if (is_kept(variable->name)) print_member(out, variable);
    for (const struct variable *variable = latest; variable->name; variable++)
        if (!is_kept(variable->name)) print_member(out, variable);
    fprintf(out, "  \"pid\": %d\n}\n", getpid());
}
