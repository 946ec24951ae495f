/* librocprofiler-sdk: loads the tools once, and tells them of each attach and detach. */
#include "rocm.h"

#define POOL_THREADS 3

static struct client {
    struct tool_result *tool;
    struct tool_attach_result *attachment;
    uint64_t id[4];
} clients[16];
static size_t client_count;

static call_fn *_Atomic subscriber;
static atomic_flag started = ATOMIC_FLAG_INIT;

/* Queues that exist before the SDK does are intercepted only through the attach library. */
static atomic_bool sees_queues;

void standin_sdk_subscribe(call_fn *listener) { subscriber = listener; }

static void intercept(const char *kind, const char *name) {
    call_fn *listener = subscriber;
    if (!sees_queues && equal(kind, "KERNEL_DISPATCH")) return;
    if (listener) listener(kind, name);
}

#ifdef REAL_ROCR
void wrap_hsa_table(void *table, call_fn *listener);
static void wait_for_event_threads(void) {}
#else
static struct api_table *runtime;

static void wrap_hsa_table(void *table, call_fn *listener) {
    runtime = table;
    if (!runtime->has_queues) sees_queues = true;
    runtime->call = listener;
}

/* A detach needs work from the runtime's event threads, so on one of them it never ends. */
static void wait_for_event_threads(void) {
    for (size_t i = 0; runtime && i < COUNT(runtime->event_threads); i++)
        while (runtime->event_threads[i] == thread_id()) pause();
}
#endif

static void add_client(configure_fn *configure_tool, configure_fn *configure_attach) {
    if (!configure_tool || client_count == COUNT(clients)) return;

    struct client *client = &clients[client_count];
    client->tool = configure_tool(10100, "1.1.0", client_count, client->id);
    if (!client->tool) return;
    if (configure_attach)
        client->attachment = configure_attach(10100, "1.1.0", client_count, client->id);
    client_count++;
}

static void configure(void *library) {
    add_client(dlsym(library, "rocprofiler_configure"), dlsym(library, "rocprofiler_configure_attach"));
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

/* It has the name and the signal mask of the thread that started the SDK. */
static void *wait_in_pool(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&work, &lock);
    return NULL;
}

static void start(void) {
    Dl_info self;
    if (!dladdr(&client_count, &self)) die("the SDK cannot find itself");
    if (!env_or("ROCPROFILER_REGISTER_LIBRARY", NULL)) setenv("ROCPROFILER_REGISTER_LIBRARY", self.dli_fname, 1);
    load_tools();
    for (int i = 0; i < POOL_THREADS; i++) pthread_detach(start_thread(wait_in_pool, NULL));
}

int rocprofiler_set_api_table(const char *name, uint64_t version, uint64_t instance, void **tables,
                              uint64_t count) {
    static bool has_hsa;
    if (!atomic_flag_test_and_set(&started)) start();
    if (equal(name, "rocattach")) sees_queues = true;
    if (!equal(name, "hsa")) return 0;
    if (has_hsa) log_event("table-again", name);
    has_hsa = true;
    setenv("HSA_TOOLS_ROCPROFILER_V1_TOOLS", "0", 0);
    wrap_hsa_table(tables[0], intercept);
    return 0;
}

/* How a program starts the SDK itself. The SDK never looks for tools again. */
int rocprofiler_force_configure(configure_fn *configure_tool) {
    enum { CONFIGURATION_LOCKED = 16 };
    if (atomic_flag_test_and_set(&started)) return CONFIGURATION_LOCKED;
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    add_client(configure_tool, NULL);
    start();
    int (*hand_over_tables)(void) = dlsym(RTLD_DEFAULT, "rocprofiler_register_invoke_all_registrations");
    return hand_over_tables ? hand_over_tables() : 0;
}

#ifndef WITHOUT_ATTACH
int rocprofiler_attach(void) {
    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->attachment && c->attachment->attach)
            c->attachment->attach(NULL, NULL, 0, c->attachment->data);
    return equal(env_or("ROCP_STANDIN_ATTACH", "ok"), "fail");
}

int rocprofiler_detach(void) {
    wait_for_event_threads();
    for (struct client *c = clients; c < clients + client_count; c++)
        if (c->attachment && c->attachment->detach) c->attachment->detach(c->attachment->data);
    return equal(env_or("ROCP_STANDIN_DETACH", "ok"), "fail");
}
#endif
