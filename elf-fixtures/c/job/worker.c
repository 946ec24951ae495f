/* The thread that keeps the runtime busy. */
#include "job.h"

static atomic_ulong rounds;

static void spin_us(long us) {
    uint64_t end = now_ns(CLOCK_MONOTONIC) + us * 1000;
    while (now_ns(CLOCK_MONOTONIC) < end) {}
}

static void *work(void *unused) {
    prctl(PR_SET_NAME, "app-worker");
    for (;; rounds++) {
        runtime_step(rounds);
        if (option("flat-out") && rounds % 1024) continue;
        if (option("never-sleep")) spin_us(1000);
        else sleep_us(1000);
    }
    return NULL;
}

void start_worker(void) { start_thread(work, NULL); }

bool worker_advances(void) {
    unsigned long before = rounds;
    return option("idle") || eventually(rounds != before);
}
