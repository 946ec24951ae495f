/* For a job: one more thread. With IN_EPOLL it poses as the helper thread and waits in epoll_wait,
 * and an EINTR ends the job with 99. Otherwise it is parked on a condition variable. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

static atomic_int started;

static void *wait_for_ever(void *unused) {
#ifdef IN_EPOLL
    struct epoll_event event;
    int nothing = epoll_create1(0);
    prctl(PR_SET_NAME, "rocp-bg-attach");
    started = 1;
    epoll_wait(nothing, &event, 1, -1);
    _exit(99);
#else
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&mutex);
    started = 1;
    for (;;) pthread_cond_wait(&never, &mutex);
#endif
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, 0, wait_for_ever, 0);
    while (!started) usleep(100);
}
