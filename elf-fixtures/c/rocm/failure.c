/* The failure handlers of the tool's logger. They do not chain, and are never taken away. */
#include "tool.h"

static void report_and_die(int number, siginfo_t *info, void *context) {
    char line[64];
    int length = snprintf(line, sizeof line, "*** stand-in: signal %d received ***\n", number);
    syscall(SYS_write, 2, line, length);
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
}

void install_failure_handlers(void) {
    static const int numbers[] = {SIGTERM, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    struct sigaction action = {.sa_sigaction = report_and_die, .sa_flags = SA_SIGINFO};
    for (size_t i = 0; i < COUNT(numbers); i++) sigaction(numbers[i], &action, NULL);
}
