/* For an attacher: has the job's `on-demand` loop change a variable just before each chain, and add one after it. */
#include "common.h"

#include <sys/ptrace.h>

static atomic_bool has_committed;

static void demand(char what) {
    int directory = open(getenv("JOB_DIRECTORY"), O_PATH | O_CLOEXEC);
    int demands = openat(directory, "demands", O_WRONLY), answers = openat(directory, "answers", O_RDONLY);
    if (write(demands, &what, 1) != 1 || read(answers, &what, 1) != 1) die("the job does not answer");
    close(directory), close(demands), close(answers);
}

long ptrace(enum __ptrace_request request, ...) {
    va_list arguments;
    va_start(arguments, request);
    pid_t tid = va_arg(arguments, pid_t);
    void *address = va_arg(arguments, void *), *data = va_arg(arguments, void *);
    va_end(arguments);
    if (request == PTRACE_SETREGS) demand('c'), has_committed = true;
    return ((long (*)(int, pid_t, void *, void *))dlsym(RTLD_NEXT, "ptrace"))(request, tid, address, data);
}

int pthread_join(pthread_t thread, void **result) {
    int error = ((int (*)(pthread_t, void **))dlsym(RTLD_NEXT, "pthread_join"))(thread, result);
    if (atomic_exchange(&has_committed, false)) demand('a');
    return error;
}
