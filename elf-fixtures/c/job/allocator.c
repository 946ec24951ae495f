/* Sleeps while it holds the lock of its own arena: malloc_stats prints under that, to a stream that waits. */
#include "job.h"

#include <malloc.h>

static atomic_int holding, released, finished;

static ssize_t wait_at_own_arena(void *unused, const char *text, size_t length) {
    if (!memmem(text, length, "Arena 1", 7)) return length;
    holding = true;
    while (!released) futex_wait(&released, 0, NULL);
    return length;
}

/* As the first thread to allocate after the main one, it gets arena 1. */
static void *print_statistics(void *unused) {
    prctl(PR_SET_NAME, "app-thread");
    FILE *usual = stderr;
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = wait_at_own_arena});
    setvbuf(stderr, NULL, _IONBF, 0);
    malloc_stats();
    stderr = usual;
    finished = true;
    return NULL;
}

void victim_start(void) {
    start_thread(print_statistics, NULL);
    if (!eventually(holding)) die("the thread does not hold its lock");
}

bool victim_command(const char *verb, char *arguments) {
    if (!equal(verb, "verify")) return false;
    released = true;
    futex_wake(&released);
    reply("%s", eventually(finished) ? "exact" : "stuck");
    return true;
}
