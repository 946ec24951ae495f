/* Sleeps as a goroutine or a fiber does: on a few kB of the heap, right above the job's data. */
#include "job.h"

#include <ucontext.h>

#define DATA (120 << 10)
#define STACK (4 << 10)
#define FIBERS 12

static unsigned char *blocks[FIBERS];
static atomic_int started, never;

static void wait_for_ever(void) {
    started++;
    for (;;) futex_wait(&never, 0, NULL);
}

static void *run_fiber(void *block) {
    ucontext_t fiber;
    prctl(PR_SET_NAME, "app-thread");
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = (char *)block + DATA, .ss_size = STACK};
    makecontext(&fiber, wait_for_ever, 0);
    setcontext(&fiber);
    return NULL;
}

void victim_start(void) {
    /* Binding a function takes more stack than a fiber has. */
    futex_wake(&never);
    for (int i = 0; i < FIBERS; i++) start_thread(run_fiber, blocks[i] = memset(malloc(DATA + STACK), 7, DATA));
    if (!eventually(started == FIBERS)) die("the fibers did not start");
}

bool victim_command(const char *verb, char *arguments) {
    if (!equal(verb, "verify")) return false;
    long overwritten = 0;
    for (int i = 0; i < FIBERS; i++)
        for (long offset = 0; offset < DATA; offset++) overwritten += blocks[i][offset] != 7;
    if (overwritten) reply("differs: %ld bytes", overwritten);
    else reply("exact");
    return true;
}
