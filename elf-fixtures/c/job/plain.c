/* The ordinary job. Like any real one, it has an idle pool thread in an untimed futex wait. */
#include "job.h"

static atomic_bool named;

static void *wait_for_work(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    prctl(PR_SET_NAME, "app-thread");
    pthread_mutex_lock(&lock);
    named = true;
    for (;;) pthread_cond_wait(&work, &lock);
    return NULL;
}

void victim_start(void) {
    if (option("no-parked-thread")) return;
    start_thread(wait_for_work, NULL);
    if (!eventually(named)) die("the pool thread did not start");
}

bool victim_command(const char *verb, char *arguments) { return false; }
