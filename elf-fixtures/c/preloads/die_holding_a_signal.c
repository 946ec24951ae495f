/* For the attacher: SIGKILL just before it would pass a signal on to the thread that stopped for it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>

enum { CONTINUE = 7 };

long ptrace(int request, int tid, void *address, void *data) {
    long (*real)(int, int, void *, void *) = dlsym(RTLD_NEXT, "ptrace");
    if (request == CONTINUE && data) raise(SIGKILL);
    return real(request, tid, address, data);
}
