/* The job's own handling of signals. */
#include "job.h"

static void checkpoint(int number) {
    log_event("checkpoint", "");
    _exit(0);
}

void checkpoint_on_sigterm(void) {
    struct sigaction action = {.sa_handler = checkpoint, .sa_flags = SA_RESTART};
    sigaddset(&action.sa_mask, SIGUSR2);
    sigaction(SIGTERM, &action, NULL);
}

static void log_signal(int number) { log_event("handled", ""); }

void set_disposition(char *arguments) {
    int number = atoi(next_word(&arguments));
    signal(number, equal(arguments, "handle") ? log_signal : equal(arguments, "ignore") ? SIG_IGN : SIG_DFL);
}

void block_signal(int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

/* Asks the kernel, since the C library hides some signals. SA_RESTORER only shows that one of its
 * functions made the call, so it is left out. */
void print_dispositions(void) {
    enum { RESTORER = 0x04000000 };
    for (int number = 1; number <= 64; number++) {
        struct {
            unsigned long handler, flags, restorer, mask;
        } action;
        if (syscall(SYS_rt_sigaction, number, NULL, &action, sizeof action.mask))
            die("rt_sigaction: %s", strerror(errno));
        printf("%d,%lu,%lu,%lu ", number, action.handler, action.flags & ~RESTORER, action.mask);
    }
}
