/* A job's GPU runtime when that is real ROCr: each step submits one packet and waits for it. */
#include "job.h"

#include <hsa/hsa.h>

#define require(call)                                                     \
    do {                                                                  \
        hsa_status_t status = (call);                                     \
        if (status != HSA_STATUS_SUCCESS) die("%s: %#x", #call, status);  \
    } while (0)

static hsa_agent_t gpu;
static hsa_queue_t *queue;
static hsa_signal_t done;
static atomic_bool starting, started;

/*
 * In model mode, hsaKmtOpenKFD sizes two tables by a count of nodes that it never sets. What the stack
 * holds there can ask for 36 GB, after which a fork fails. ROCr does without both tables if it
 * reserves no scratch memory, so large requests are refused while it starts.
 */
void *__libc_malloc(size_t size), *__libc_calloc(size_t count, size_t size);

static bool is_refused(size_t count, size_t size) { return starting && size && count > (16 << 20) / size; }

void *malloc(size_t size) { return is_refused(1, size) ? NULL : __libc_malloc(size); }

void *calloc(size_t count, size_t size) {
    return is_refused(count, size) ? NULL : __libc_calloc(count, size);
}

static hsa_status_t note_gpu(hsa_agent_t agent, void *unused) {
    hsa_device_type_t type;
    require(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU) gpu = agent;
    return HSA_STATUS_SUCCESS;
}

void runtime_start(void) {
    starting = true;
    require(hsa_init());
    starting = false;
    require(hsa_iterate_agents(note_gpu, NULL));
    require(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    require(hsa_signal_create(0, 0, NULL, &done));
    started = true;
}

void runtime_step(unsigned long round) {
    if (!started) return;
    /* The model runs no kernels. One that never ends is a packet after which the signal is still not 0. */
    hsa_signal_store_relaxed(done, kernel_hangs ? 2 : 1);
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    hsa_barrier_and_packet_t *ring = queue->base_address, *packet = &ring[index % queue->size];
    *packet = (hsa_barrier_and_packet_t){.header = HSA_PACKET_TYPE_INVALID, .completion_signal = done};
    __atomic_store_n(&packet->header, HSA_PACKET_TYPE_BARRIER_AND, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    /* On a busy machine an endless wait has been seen not to return in model mode, so it is a short one. */
    while (hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, 10000000, HSA_WAIT_STATE_BLOCKED)) {}
}

void runtime_load_kernel(void) {
    hsa_executable_t executable;
    require(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    require(hsa_executable_freeze(executable, NULL));
}

const char *runtime_gpu(void) {
    static char name[64];
    require(hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, name));
    return name;
}
