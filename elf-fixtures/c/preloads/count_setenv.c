/* For a job: logs each call of a function that takes the environment's lock. */
#include "rocm.h"

int setenv(const char *name, const char *value, int overwrite) {
    log_event("setenv", name);
    return ((int (*)(const char *, const char *, int))dlsym(RTLD_NEXT, "setenv"))(name, value, overwrite);
}

int putenv(char *entry) {
    log_event("setenv", "putenv");
    return ((int (*)(char *))dlsym(RTLD_NEXT, "putenv"))(entry);
}

int unsetenv(const char *name) {
    log_event("setenv", name);
    return ((int (*)(const char *))dlsym(RTLD_NEXT, "unsetenv"))(name);
}
