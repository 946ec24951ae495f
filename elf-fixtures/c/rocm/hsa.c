/* The two functions of libhsa-runtime64 that load kernels. */
#include "rocm.h"

#define HANDLE 0x5eed

struct api_table *standin_hsa_table;

int hsa_executable_create_alt(int profile, int rounding, const char *options, uint64_t *executable) {
    if (profile != 1 || rounding || options) die("no such executable");
    *executable = HANDLE;
    return 0;
}

int hsa_executable_freeze(uint64_t executable, const char *options) {
    if (executable != HANDLE || options) die("no such executable");
    standin_hsa_table->call("CODE_OBJECT", "");
    return 0;
}
