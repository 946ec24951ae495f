/* For a job: the first realloc that setenv makes for a new name sleeps until the FIFO that
 * SLOW_SETENV names is opened, so that a borrowed thread is stuck before it has marked anything. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* What a borrowed thread asks for, only to see whether it can. */
#define PROBE 2048

void *__libc_realloc(void *, size_t);

void *realloc(void *old, size_t size) {
    static atomic_int taken;
    const char *gate = getenv("SLOW_SETENV");
    if (gate && size != PROBE && syscall(SYS_gettid) != getpid() && !taken++) close(open(gate, O_RDONLY));
    return __libc_realloc(old, size);
}
