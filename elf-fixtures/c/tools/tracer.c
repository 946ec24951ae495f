/* tracer TID: seizes one thread and lets it run, until stdin closes. */
#include "common.h"

#include <sys/ptrace.h>

static void *exit_with_stdin(void *unused) {
    while (read_line()) {}
    _exit(0);
}

int main(int argc, char **argv) {
    if (argc != 2) die("usage: tracer TID");
    pid_t thread = atoi(argv[1]);
    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL)) die("seize %d: %s", thread, strerror(errno));
    start_thread(exit_with_stdin, NULL);
    reply("ready");

    for (int status; waitpid(thread, &status, __WALL) == thread && WIFSTOPPED(status);) {
        long signal = WSTOPSIG(status);
        bool event = status >> 16;
        if (event && signal != SIGTRAP) ptrace(PTRACE_LISTEN, thread, NULL, NULL);
        else ptrace(PTRACE_CONT, thread, NULL, (void *)(event ? 0 : signal));
    }
}
