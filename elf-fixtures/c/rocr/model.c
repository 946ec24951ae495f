/* The GPU of ROCr's model mode (HSA_MODEL_LIB): it completes every packet without running it. */
#include "common.h"

#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>

/* The first fields of what ROCr tells a model about a queue. */
struct queue_info {
    hsa_barrier_and_packet_t *ring;
    _Atomic uint64_t *write_index, *read_index;
    void *doorbell;
    uint32_t ring_bytes;
};

struct queue {
    struct queue_info info;
    atomic_bool closing;
    pthread_t processor;
};

typedef void event_fn(void *data, unsigned event);
static event_fn *raise_event;
static void *event_data;

/* Every kind of packet has its completion signal in the same place. */
static void complete(hsa_signal_t handle) {
    amd_signal_t *signal = (amd_signal_t *)handle.handle;
    if (!signal) return;
    unsigned event = signal->event_id;
    __atomic_fetch_sub(&signal->value, 1, __ATOMIC_RELEASE);
    raise_event(event_data, event);
}

/* The packet that is due, or NULL. */
static hsa_barrier_and_packet_t *next_packet(const struct queue_info *queue) {
    uint64_t index = *queue->read_index;
    if (index >= *queue->write_index) return NULL;
    hsa_barrier_and_packet_t *packet = &queue->ring[index % (queue->ring_bytes / sizeof *packet)];
    uint8_t type = __atomic_load_n(&packet->header, __ATOMIC_ACQUIRE);
    return type == HSA_PACKET_TYPE_INVALID ? NULL : packet;
}

static void *process_packets(void *argument) {
    struct queue *queue = argument;
    prctl(PR_SET_NAME, "model-gpu");
    while (!queue->closing) {
        hsa_barrier_and_packet_t *packet = next_packet(&queue->info);
        if (!packet) {
            sleep_us(200);
            continue;
        }
        hsa_signal_t done = packet->completion_signal;
        packet->header = HSA_PACKET_TYPE_INVALID;
        ++*queue->info.read_index;
        complete(done);
    }
    return NULL;
}

static void *open_queue(void *model, const struct queue_info *info) {
    struct queue *queue = calloc(1, sizeof *queue);
    queue->info = *info;
    queue->processor = start_thread(process_packets, queue);
    return queue;
}

static void close_queue(void *model, struct queue *queue) {
    queue->closing = true;
    pthread_join(queue->processor, NULL);
    free(queue);
}

static void set_event_callback(void *model, event_fn *callback, void *data) {
    raise_event = callback;
    event_data = data;
}

/* Serves for creating the model, which has no state, and for all that concerns its memory. */
static void *accept_anything(void) { return &raise_event; }

const void *get_hsakmt_model_functions(void) {
    static const struct {
        uint32_t major, minor;
        void *unmodelled[7], *open_queue, *set_event_callback, *close_queue;
    } functions = {0, 4, {[0 ... 6] = accept_anything}, open_queue, set_event_callback, close_queue};
    return &functions;
}
