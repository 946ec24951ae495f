/* librocprofiler-register as in ROCm 7.2.4, with the ways in which it kills its process. */
#include "rocm.h"

enum {
    SUCCESS = 0,
    NO_TOOLS = 1,
    BAD_API_TABLE_LENGTH = 3,
    ROCPROFILER_ERROR = 6,
    EXCESS_API_INSTANCES = 7,
    INVALID_ARGUMENT = 8,
};

static struct registration {
    const char *name;
    uint32_t version;
    void *table;
    bool passed_on;
} registrations[16];
static size_t registered;

static struct {
    int (*set_api_table)(const char *, uint64_t, uint64_t, void **, uint64_t);
    int (*attach)(void);
    int (*detach)(void);
} sdk;

static char *first_tool;

static const char *own_path(void) {
    Dl_info self;
    if (!dladdr(&registered, &self)) die("the register library cannot find itself");
    return self.dli_fname;
}

/* Already loaded, then the loader's search, then this library's directory. */
static void *open_library(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) library = dlopen(name, RTLD_LAZY | RTLD_GLOBAL);
    if (library || *name == '/') return library;

    char path[PATH_MAX];
    const char *self = own_path();
    snprintf(path, sizeof path, "%.*s/%s", (int)(strrchr(self, '/') - self), self, name);
    return dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
}

static bool tool_wanted(void) {
    bool named = env_or("ROCP_TOOL_LIBRARIES", NULL) || env_or("ROCPROFILER_REGISTER_LIBRARY", NULL);
    return env_switch("ROCPROFILER_REGISTER_FORCE_LOAD", named) || dlsym(RTLD_DEFAULT, "rocprofiler_configure");
}

static void load_sdk_if_wanted(void) {
    if (sdk.set_api_table || !tool_wanted()) return;
    void *library = RTLD_DEFAULT;
    const char *name = env_or("ROCPROFILER_REGISTER_LIBRARY", "librocprofiler-sdk.so");
    if (!dlsym(library, "rocprofiler_set_api_table") && !(library = open_library(name)))
        die("%s failed to load: %s", name, dlerror());
    sdk.set_api_table = dlsym(library, "rocprofiler_set_api_table");
    sdk.attach = dlsym(library, "rocprofiler_attach");
    sdk.detach = dlsym(library, "rocprofiler_detach");
    if (!sdk.set_api_table) die("%s has no rocprofiler_set_api_table", name);
}

static int pass_tables_on(void) {
    for (struct registration *r = registrations; r < registrations + registered; r++) {
        if (r->passed_on) continue;
        if (sdk.set_api_table(r->name, r->version, 0, &r->table, 1)) return ROCPROFILER_ERROR;
        r->passed_on = true;
    }
    return SUCCESS;
}

int rocprofiler_register_invoke_all_registrations(void) {
    if (registered == 0) return SUCCESS;
    load_sdk_if_wanted();
    if (!sdk.set_api_table) return SUCCESS;
    for (size_t i = 0; i < registered; i++) registrations[i].passed_on = false;
    return pass_tables_on();
}

static void start_logging(void) {
    static bool started;
    if (started) return;
    started = true;
    setenv("GLOG_minloglevel", "1", 0);
    setenv("GLOG_logtostderr", "1", 0);
    setenv("GLOG_alsologtostderr", "0", 0);
    setenv("GLOG_stderrthreshold", "1", 0);
}

static void start_listener(uint32_t version, void **tables, uint64_t count) {
    void *library = open_library("librocprofiler-sdk-attach.so");
    int (*start)(const char *, uint64_t, uint64_t, void **, uint64_t, register_fn *) =
        library ? dlsym(library, "rocprofiler_attach_set_api_table") : NULL;
    if (start) start("hsa", version, 0, tables, count, rocprofiler_register_library_api_table);
}

int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version,
                                           void **tables, uint64_t count, uint64_t *id) {
    if (count < 1) return BAD_API_TABLE_LENGTH;
    start_logging();
    if (!env_switch("ROCPROFILER_REGISTER_ENABLED", true)) return NO_TOOLS;

    load_sdk_if_wanted();
    if (!sdk.set_api_table && equal(name, "hsa") && env_switch("ROCP_TOOL_ATTACH", false))
        start_listener(version, tables, count);

    if (registered == COUNT(registrations)) return EXCESS_API_INSTANCES;
    *id = registered;
    registrations[registered++] = (struct registration){name, version, tables[0], false};
    return sdk.set_api_table ? pass_tables_on() : NO_TOOLS;
}

static void crash_unless_listening(void) {
    for (size_t i = 0; i < registered; i++)
        if (equal(registrations[i].name, "rocattach")) return;
    segfault();
}

static void apply_environment(const char *buffer) {
    uint32_t pairs;
    memcpy(&pairs, buffer, sizeof pairs);
    for (const char *name = buffer + sizeof pairs; pairs > 0; pairs--) {
        const char *value = name + strlen(name) + 1;
        setenv(name, value, 1);
        name = value + strlen(value) + 1;
    }
}

/* Leaves pieces of this file mapped below the loaded image, at offsets other than zero. AMD reports
 * that of its own builds; Debian's 7.2.4 does not do it. */
static void map_self_again(void) {
    int file = open(own_path(), O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    uintptr_t below = ((uintptr_t)&registered & ~0xfffffull) - (1ull << 32);
    for (long page = 1; page <= 2; page++)
        mmap((void *)(below - page * 0x10000), 4096, PROT_READ, MAP_PRIVATE, file, page * 4096);
    close(file);
}

int rocprofiler_register_attach(const char *environment, const char *tool) {
    crash_unless_listening();
    if (first_tool && !equal(first_tool, tool)) return INVALID_ARGUMENT;

    setenv("ROCPROFILER_REGISTER_TOOL_ATTACHED", "1", 1);
    if (!tool) die("the tool path is NULL");
    setenv("ROCP_TOOL_LIBRARIES", tool, 1);
    if (environment) apply_environment(environment);

    if (!first_tool) {
        map_self_again();
        if (rocprofiler_register_invoke_all_registrations() != SUCCESS) return ROCPROFILER_ERROR;
        first_tool = strdup(tool);
    }
    if (!sdk.attach) return NO_TOOLS;
    return sdk.attach() ? ROCPROFILER_ERROR : SUCCESS;
}

int rocprofiler_register_detach(void) {
    crash_unless_listening();
    if (!sdk.detach) return NO_TOOLS;
    sdk.detach();
    return SUCCESS;
}
