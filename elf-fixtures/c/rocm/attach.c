/* librocprofiler-sdk-attach. With HELPER_THREAD it is that of ROCm 7.13, else that of 7.2. */
#include "rocm.h"

#ifdef HELPER_THREAD
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t finish = PTHREAD_COND_INITIALIZER;
static bool finishing;
static atomic_bool named;
static pthread_t helper;
static pid_t owner;

static void *wait_for_exit(void *unused) {
    prctl(PR_SET_NAME, "rocp-bg-attach");
    pthread_mutex_lock(&lock);
    named = true;
    while (!finishing) pthread_cond_wait(&finish, &lock);
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void start_helper(void) {
    sigset_t previous;
    block_all_signals(&previous);
    helper = start_thread(wait_for_exit, NULL);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    owner = getpid();
    while (!named) sleep_us(50);
}

__attribute__((destructor)) static void join_helper(void) {
    if (owner != getpid() || pthread_equal(helper, pthread_self())) return;
    pthread_mutex_lock(&lock);
    finishing = true;
    pthread_cond_signal(&finish);
    pthread_mutex_unlock(&lock);
    pthread_join(helper, NULL);
}
#else
static void start_helper(void) {}
#endif

int rocprofiler_attach_set_api_table(const char *name, uint64_t version, uint64_t instance,
                                     void **tables, uint64_t count, register_fn *register_table) {
    static struct api_table table = {sizeof table, NULL};
    static void *own_tables[] = {&table};
    uint64_t id;
    start_helper();
    register_table("rocattach", NULL, 10100, own_tables, 1, &id);
    return 0;
}
