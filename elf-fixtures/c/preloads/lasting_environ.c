/* For a job: the arrays that its writing thread outgrows are never freed, as from glibc 2.41 on. */
#include "common.h"

#include <malloc.h>

void *__libc_realloc(void *, size_t);

void *realloc(void *old, size_t size) {
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (!old || !equal(thread, "app-setenv")) return __libc_realloc(old, size);
    size_t old_size = malloc_usable_size(old);
    return memcpy(calloc(1, size), old, old_size < size ? old_size : size);
}
