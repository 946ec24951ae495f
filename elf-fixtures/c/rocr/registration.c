/* For HSA_TOOLS_LIB: hands ROCr's table to the register library, which Debian's build leaves out. */
#include "rocm.h"

bool OnLoad(void *table) {
    uint64_t id;
    rocprofiler_register_library_api_table("hsa", NULL, 11800, &table, 1, &id);
    return true;
}
