/* ROCr's two event threads, which wait in the driver's ioctl.
 *
 * There is no driver. Each thread has a seccomp filter that refers this one request to a listener
 * who never answers. Like the driver's wait, that ends with ERESTARTSYS when it is interrupted. */
#include "job.h"
#include "seccomp.h"

#define AMDKFD_IOC_WAIT_EVENTS 0xc0184b0cu

static atomic_int started, returns;

static void make_the_ioctl_wait(void) {
    enum { NUMBER = 0, SECOND_ARGUMENT = 24, NEW_LISTENER = 8 };
    struct instruction code[] = {
        {LOAD_WORD, 0, 0, NUMBER},
        {JUMP_IF_EQUAL, 0, 3, SYS_ioctl},
        {LOAD_WORD, 0, 0, SECOND_ARGUMENT},
        {JUMP_IF_EQUAL, 0, 1, AMDKFD_IOC_WAIT_EVENTS},
        {RETURN, 0, 0, ACTION_NOTIFY},
        {RETURN, 0, 0, ACTION_ALLOW},
    };
    load_filter(code, COUNT(code), NEW_LISTENER);
}

static void *wait_for_events(void *slot) {
    struct {
        uint64_t events;
        uint32_t count, wait_for_all, timeout, result;
    } request = {.timeout = UINT32_MAX};
    int device = open("/dev/null", O_RDWR | O_CLOEXEC);
    prctl(PR_SET_NAME, "app-events");
    make_the_ioctl_wait();
    *(pid_t *)slot = thread_id();
    started++;
    for (;; returns++) syscall(SYS_ioctl, device, (unsigned long)AMDKFD_IOC_WAIT_EVENTS, &request);
    return NULL;
}

void start_event_threads(void) {
    for (size_t i = 0; i < COUNT(api_table.event_threads); i++)
        start_thread(wait_for_events, &api_table.event_threads[i]);
    if (!eventually(started == COUNT(api_table.event_threads))) die("the event threads did not start");
}

int event_wait_returns(void) { return returns; }
