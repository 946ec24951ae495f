/* A thread in futex ping-pong, and siblings that notice being stopped. */
#include "job.h"

#include <sys/epoll.h>

#define FUTEX_REQUEUE_PRIVATE 131

static atomic_int ping, pong, started;
static atomic_long lost, futex_interrupts, epoll_interrupts, sleep_interrupts, longest_pause_ns;
static atomic_bool skip_wake;

static void begin(const char *name) {
    prctl(PR_SET_NAME, name);
    started++;
}

static void *answer_pings(void *unused) {
    begin("app-thread");
    for (;;) {
        int seen = pong = ping;
        futex_wake(&pong);
        while (ping == seen) futex_interrupts += futex_wait(&ping, seen, NULL) && errno == EINTR;
    }
    return NULL;
}

/* Counts the sleepers without waking them, by moving them to where they are. */
static bool has_sleeper(atomic_int *word) {
    return syscall(SYS_futex, word, FUTEX_REQUEUE_PRIVATE, 0, 1, word) > 0;
}

/* A late answer is no loss, since the thread may be in a long call. Sleeping through a ping is. */
static void *send_pings(void *unused) {
    begin("app-pinger");
    for (;; sleep_us(1000)) {
        bool skip = skip_wake && has_sleeper(&ping);
        int round = ++ping;
        if (skip) skip_wake = false;
        else futex_wake(&ping);
        while (pong != round) {
            futex_wait(&pong, round - 1, &(struct timespec){0, 20000000});
            if (pong != round && has_sleeper(&ping) && pong != round) {
                lost++;
                futex_wake(&ping);
            }
        }
    }
    return NULL;
}

static void *wait_in_epoll(void *unused) {
    int nothing = epoll_create1(EPOLL_CLOEXEC);
    begin("app-epoll");
    for (struct epoll_event event;;)
        epoll_interrupts += epoll_wait(nothing, &event, 1, -1) < 0 && errno == EINTR;
    return NULL;
}

static void *wait_in_nanosleep(void *unused) {
    begin("app-sleeper");
    for (;;) sleep_interrupts += sleep_us(1000000) && errno == EINTR;
    return NULL;
}

static void *watch_the_clock(void *unused) {
    begin("app-clock");
    for (uint64_t before = now_ns(CLOCK_MONOTONIC), now;; before = now) {
        sleep_us(200);
        now = now_ns(CLOCK_MONOTONIC);
        if ((long)(now - before) > longest_pause_ns) longest_pause_ns = now - before;
    }
    return NULL;
}

void victim_start(void) {
    void *(*const bodies[])(void *) = {answer_pings, send_pings, wait_in_epoll, wait_in_nanosleep,
                                       watch_the_clock};
    for (size_t i = 0; i < COUNT(bodies); i++) start_thread(bodies[i], NULL);
    if (!eventually(started == COUNT(bodies))) die("the threads did not start");
}

static void report(void) {
    int round = ping;
    if (!eventually(pong > round)) reply("stuck");
    else reply("%d %ld %ld %ld %ld %ld", pong, lost, futex_interrupts, epoll_interrupts,
               sleep_interrupts, atomic_exchange(&longest_pause_ns, 0));
}

static void lose_one(void) {
    skip_wake = true;
    reply("%s", eventually(!skip_wake) ? "ok" : "stuck");
}

bool victim_command(const char *verb, char *arguments) {
    if (equal(verb, "report")) report();
    else if (equal(verb, "lose-one")) lose_one();
    else return false;
    return true;
}
