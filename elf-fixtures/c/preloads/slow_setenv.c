/* For a job: the first realloc that setenv makes for a new name waits until the file that
 * SLOW_SETENV names exists, so that a borrowed thread is stuck before it has marked anything. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_realloc(void *, size_t);

void *realloc(void *old, size_t size) {
    static atomic_int taken;
    const char *gate = getenv("SLOW_SETENV");
    if (gate && syscall(SYS_gettid) != getpid() && !taken++)
        while (access(gate, F_OK)) usleep(1000);
    return __libc_realloc(old, size);
}
