/* A job's GPU runtime when that is a stand-in: each step is one made-up call. */
#include "job.h"

/* A job that has a slow rank also has a collective, in which the others wait for it. */
static atomic_bool has_collective;

void runtime_start(void) {
    has_collective = getenv("STANDIN_SLOW_RANK") != NULL;
    register_table("hsa");
    api_table.has_queues = true;
}

void runtime_step(unsigned long round) {
    static const char *const calls[][2] = {
        {"HIP_RUNTIME_API", "hipMemcpyAsync"},
        {"HIP_RUNTIME_API", "hipLaunchKernel"},
        {"KERNEL_DISPATCH", "gemm_f16_kernel"},
        {"HIP_RUNTIME_API", "hipLaunchKernel"},
        {"KERNEL_DISPATCH", "softmax_kernel"},
        {"HIP_RUNTIME_API", "hipStreamSynchronize"},
        {"HIP_RUNTIME_API", "hipLaunchKernel"},
        {"KERNEL_DISPATCH", "ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)"},
    };
    const char *const *call = calls[round % (COUNT(calls) - (has_collective ? 0 : 2))];
    api_table.call(call[0], call[1]);
}

void runtime_load_kernel(void) {
    void *hsa = dlopen("libhsa-runtime64.so.1", RTLD_NOW);
    if (!hsa) die("%s", dlerror());
    *(struct api_table **)dlsym(hsa, "standin_hsa_table") = &api_table;
    api_table.call("CODE_OBJECT", "");
}

const char *runtime_gpu(void) { return "none"; }
