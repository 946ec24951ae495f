/* A preload that kills its process right after step number KILL_AT, where a step is a call of
 * ptrace or process_vm_writev on any thread, or with ON_FILES one that changes a directory or flushes a file.
 * Each step adds a line to the file KILL_AT_LOG. */
#include "common.h"

#include <sys/uio.h>

static long step(long result, const char *name, long request) {
    static atomic_long steps;
    int error = errno;
    bool last = ++steps == atol(env_or("KILL_AT", "0"));
    int log = open(env_or("KILL_AT_LOG", "/dev/null"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log < 0) die("KILL_AT_LOG: %s", strerror(errno));
    dprintf(log, request < 0 ? "%s\n" : "%s 0x%lx\n", name, request);
    close(log);
    if (last) kill(getpid(), SIGKILL);
    errno = error;
    return result;
}

#ifdef ON_FILES
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int mkdirat(int directory, const char *name, mode_t mode) {
    return step(REAL(mkdirat)(directory, name, mode), "mkdirat", -1);
}

int renameat(int from, const char *old, int to, const char *new) {
    return step(REAL(renameat)(from, old, to, new), "renameat", -1);
}

int unlinkat(int directory, const char *name, int flags) {
    return step(REAL(unlinkat)(directory, name, flags), "unlinkat", -1);
}

int fdatasync(int file) { return step(REAL(fdatasync)(file), "fdatasync", -1); }
#else
long ptrace(int request, pid_t thread, void *address, void *data) {
    long (*real)(int, ...) = dlsym(RTLD_NEXT, "ptrace");
    return step(real(request, thread, address, data), "ptrace", request);
}

ssize_t process_vm_writev(pid_t process, const struct iovec *local, unsigned long local_count,
                          const struct iovec *remote, unsigned long remote_count,
                          unsigned long flags) {
    __typeof__(process_vm_writev) *real = dlsym(RTLD_NEXT, "process_vm_writev");
    return step(real(process, local, local_count, remote, remote_count, flags),
                "process_vm_writev", -1);
}
#endif
