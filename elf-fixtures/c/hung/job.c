/* One rank of a hung job: `job LIBRARY HOW THREADS`. Beside its main thread it has a pool of idle ones. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/times.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))

static void *hip;
static volatile long sum;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t started;

static void *idle(void *unused) {
    prctl(PR_SET_NAME, "pool");
    pthread_barrier_wait(&started);
    pthread_mutex_lock(&lock);
    for (;;) pthread_cond_wait(&work, &lock);
}

FRAME void load_batch(void) __asm__("_ZN4data6Loader4nextEv");
FRAME void load_batch(void) {
    char byte;
    sum += read(0, &byte, 1);
}

/* Leaves return addresses where the next function has its variables. */
FRAME void recurse(int depth) {
    if (depth) recurse(depth - 1);
    sum++;
}

/* Its frame is found by the frame pointer, however it is compiled. */
FRAME void serve(void) {
    struct epoll_event events[32], *more = alloca(sum ? 16 : 32);
    for (int nothing = epoll_create1(0);;) sum += epoll_wait(nothing, sum ? events : more, 1, -1);
}

FRAME void multiply(void) {
    for (int i = 0; i < 1000; i++) sum = sum * 3 + 1;
}

/* Ends the job if a write is cut short. */
FRAME void stream(void) {
    static char bytes[4 << 20];
    int ends[2];
    if (pipe(ends)) return;
    if (!fork()) {
        close(ends[1]);
        while (read(ends[0], bytes, sizeof bytes) > 0) {}
        _exit(0);
    }
    while (write(ends[1], bytes, sizeof bytes) == sizeof bytes) {}
}

static void handle(int signal) {
    load_batch();
    sum++;
}

FRAME void step(const char *how) {
    recurse(40);
    if (!strcmp(how, "read")) load_batch();
    else if (!strcmp(how, "epoll")) serve();
    else if (!strcmp(how, "write")) stream();
    else if (!strcmp(how, "handler")) raise(SIGUSR1);
    else if (!strcmp(how, "busy")) for (;;) multiply();
    /* Until its child ends, the caller of vfork sleeps uninterruptibly. */
    else if (!strcmp(how, "vfork")) { if (!vfork()) load_batch(), _exit(0); }
    else ((int (*)(void))dlsym(hip, how))();
    sum++;
}

int main(int argc, char **argv) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGUSR1, handle);
    if (!(hip = dlopen(argv[1], RTLD_NOW))) return 1;
    pthread_barrier_init(&started, NULL, atoi(argv[3]) + 1);
    pthread_t thread;
    for (int i = 0; i < atoi(argv[3]); i++) pthread_create(&thread, NULL, idle, NULL);
    pthread_barrier_wait(&started);
    /* A real rank has computed before it waits. Without time in its own code, it seems to live in the kernel. */
    for (struct tms spent = {0}; !strncmp(argv[2], "hip", 3) && spent.tms_utime < 3; times(&spent))
        for (volatile int round = 0; round < 1000000; round++) {}
    puts("ready");
    fflush(stdout);
    step(argv[2]);
    return 2;
}
