/* The SDK's part on real ROCr: wraps entries of the HSA table. AMD's header for it is C++. */
#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>

static void (*report)(const char *kind, const char *name);

template <auto entry, typename Result, typename... Arguments>
static void wrap(CoreApiTable *table, Result (*current)(Arguments...), const char *call) {
    static Result (*original)(Arguments...);
    static const char *name;
    if (original) return;
    original = current;
    name = call;
    auto wrapper = +[](Arguments... arguments) {
        report("HSA_CORE_API", name);
        return original(arguments...);
    };
    __atomic_store_n(&(table->*entry), wrapper, __ATOMIC_RELEASE);
}

#define WRAP(call) wrap<&CoreApiTable::call##_fn>(core, core->call##_fn, #call)

extern "C" void wrap_hsa_table(void *table, void (*listener)(const char *, const char *)) {
    CoreApiTable *core = static_cast<HsaApiTable *>(table)->core_;
    report = listener;
    WRAP(hsa_agent_get_info);
    WRAP(hsa_queue_add_write_index_relaxed);
    WRAP(hsa_signal_store_relaxed);
    WRAP(hsa_signal_store_screlease);
    WRAP(hsa_signal_wait_scacquire);
}
