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

static decltype(hsa_executable_freeze) *freeze;

static hsa_status_t freeze_and_report(hsa_executable_t executable, const char *options) {
    hsa_status_t status = freeze(executable, options);
    if (status == HSA_STATUS_SUCCESS) report("CODE_OBJECT", "");
    return status;
}

extern "C" void wrap_hsa_table(void *table, void (*listener)(const char *, const char *)) {
    CoreApiTable *core = static_cast<HsaApiTable *>(table)->core_;
    report = listener;
    if (!freeze) freeze = core->hsa_executable_freeze_fn;
    core->hsa_executable_freeze_fn = freeze_and_report;
    WRAP(hsa_agent_get_info);
    WRAP(hsa_queue_add_write_index_relaxed);
    WRAP(hsa_signal_store_relaxed);
    WRAP(hsa_signal_store_screlease);
    WRAP(hsa_signal_wait_scacquire);
}
