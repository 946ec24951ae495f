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

const char *runtime_gpu(void) { return "none"; }
