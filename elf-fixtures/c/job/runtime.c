/* A job's GPU runtime when that is a stand-in: each step is one made-up call. */
#include "job.h"

void runtime_start(void) {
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
    };
    const char *const *call = calls[round % COUNT(calls)];
    api_table.call(call[0], call[1]);
}

const char *runtime_gpu(void) { return "none"; }
