/* The thread that keeps the runtime busy. */
#include "job.h"

static atomic_ulong rounds;
static _Atomic(const char *) hang;
atomic_bool kernel_hangs;

static void spin_us(long us) {
    uint64_t end = now_ns(CLOCK_MONOTONIC) + us * 1000;
    while (now_ns(CLOCK_MONOTONIC) < end) {}
}

static void *work(void *unused) {
    prctl(PR_SET_NAME, "app-worker");
    for (;; rounds++) {
        int never[2];
        const char *how = atomic_exchange(&hang, NULL);
        if (how && equal(how, "read") && !pipe(never) && read(never[0], never, 1)) die("the read has ended");
        kernel_hangs = how != NULL;
        runtime_step(rounds);
        if (option("flat-out") && rounds % 1024) continue;
        if (option("never-sleep")) spin_us(1000);
        else sleep_us(1000);
    }
    return NULL;
}

void start_worker(void) { start_thread(work, NULL); }

bool hang_worker(const char *how) {
    hang = strdup(how);
    return eventually(!hang);
}

bool worker_advances(void) {
    unsigned long before = rounds;
    return option("idle") || eventually(rounds != before);
}
