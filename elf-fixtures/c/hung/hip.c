/* A HIP whose synchronisation never ends. Like ROCm's it spins, and has functions without a dynamic symbol. */
#include <sched.h>
#include <time.h>
#include <unistd.h>

volatile int done;

#ifdef PADDING
const char kernels[PADDING] = {1};
#endif

static __attribute__((noinline)) void pass_time(unsigned round) {
    struct timespec now;
    if (round % 64) clock_gettime(CLOCK_MONOTONIC, &now);
    else sched_yield();
    done = done;
}

int hipStreamSynchronize(void) {
    for (unsigned round = 0; !done; round++) pass_time(round);
    return 0;
}

static __attribute__((noinline)) void block(void) {
    while (!done) pause();
}

int hipDeviceSynchronize(void) {
    block();
    return done;
}
