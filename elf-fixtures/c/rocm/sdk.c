/* librocprofiler-sdk: loads the tools once, and tells them of each attach and detach. */
#include "rocm.h"

static struct client {
    struct tool_result *tool;
    struct tool_attach_result *attachment;
    uint64_t id[4];
} clients[16];
static size_t client_count;

static call_fn *_Atomic subscriber;

void standin_sdk_subscribe(call_fn *listener) { subscriber = listener; }

static void intercept(const char *kind, const char *name) {
    call_fn *listener = subscriber;
    if (listener) listener(kind, name);
}

#ifdef REAL_ROCR
void wrap_hsa_table(void *table, call_fn *listener);
#else
static void wrap_hsa_table(void *table, call_fn *listener) { ((struct api_table *)table)->call = listener; }
#endif

static void configure(void *library) {
    configure_fn *configure_tool = dlsym(library, "rocprofiler_configure");
    configure_fn *configure_attach = dlsym(library, "rocprofiler_configure_attach");
    if (!configure_tool || client_count == COUNT(clients)) return;

    struct client *client = &clients[client_count];
    client->tool = configure_tool(10100, "1.1.0", client_count, client->id);
    if (!client->tool) return;
    if (configure_attach)
        client->attachment = configure_attach(10100, "1.1.0", client_count, client->id);
    client_count++;
}

static void finalize(void) {
    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->tool->finalize) c->tool->finalize(c->tool->data);
}

static void load_tools(void) {
    configure(RTLD_DEFAULT);

    char *list = strdup(env_or("ROCP_TOOL_LIBRARIES", "")), *rest;
    char *last_colon = strrchr(list, ':');
    if (last_colon) *last_colon = 0; /* ROCm drops whatever follows the last colon. */
    for (char *path = strtok_r(list, ":", &rest); path; path = strtok_r(NULL, ":", &rest)) {
        void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library) library = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
        if (!library) die("the tool %s failed to load: %s", path, dlerror());
        configure(library);
    }
    free(list);

    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->tool->initialize) c->tool->initialize(NULL, c->tool->data);
    atexit(finalize);
}

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables,
                              uint64_t count) {
    static atomic_flag loaded = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&loaded)) load_tools();
    if (equal(name, "hsa")) wrap_hsa_table(tables[0], intercept);
    return 0;
}

int rocprofiler_attach(void) {
    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->attachment && c->attachment->attach)
            c->attachment->attach(NULL, NULL, 0, c->attachment->data);
    return equal(env_or("ROCP_STANDIN_ATTACH", "ok"), "fail");
}

int rocprofiler_detach(void) {
    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->attachment && c->attachment->detach) c->attachment->detach(c->attachment->data);
    return equal(env_or("ROCP_STANDIN_DETACH", "ok"), "fail");
}
