/* A capture in rocprofv3's CSV files, with their names and columns.
 *
 * The times are a model's, so that no load on the machine changes a figure: from the capture's start, each
 * call follows the one before it, and takes what its name says. */
#include "tool.h"

#define KERNEL_COLUMNS                                                                                     \
    "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,"         \
    "Start_Timestamp,End_Timestamp,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,"    \
    "Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z"
#define CALL_COLUMNS "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp"
#define COUNTER_COLUMNS                                                                                    \
    "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Id,Kernel_Name,"   \
    "Workgroup_Size,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Counter_Name,"      \
    "Counter_Value,Start_Timestamp,End_Timestamp"

#define CALL_NS 40000

/* What the slow rank loses in its gemm, the others wait for in the collective. */
static const struct {
    const char *prefix;
    unsigned long long usual_ns, slow_ns;
} kernels[] = {
    {"gemm", 4000000, 6000000},
    {"softmax", 600000, 600000},
    {"nccl", 2400000, 400000},
};

static size_t kernel_of(const char *name) {
    size_t index = 0;
    while (index + 1 < COUNT(kernels) && !after(name, kernels[index].prefix)) index++;
    return index;
}

/* Makes a file and writes its header, with each title in quotes. */
static FILE *create_table(const char *base, const char *suffix, const char *columns) {
    FILE *file = create_output(base, suffix);
    fputc('"', file);
    for (; *columns; columns++) {
        if (*columns == ',') fputs("\",\"", file);
        else fputc(*columns, file);
    }
    fputs("\"\n", file);
    return file;
}

bool writes_real_csv(void) {
    return strstr(setting("ROCPROF_OUTPUT_FORMAT", ""), "csv") && is_on("ROCPROF_KERNEL_TRACE");
}

void write_csv(const char *base, const struct capture *capture) {
    FILE *trace = create_table(base, "_kernel_trace.csv", KERNEL_COLUMNS), *calls = NULL, *counters = NULL;
    /* The whole runtime trace, which has copies too, stays one file. */
    bool has_calls = is_on("ROCPROF_HIP_RUNTIME_API_TRACE") && !is_on("ROCPROF_MEMORY_COPY_TRACE");
    bool is_slow = equal(env_or("RANK", "none"), env_or("STANDIN_SLOW_RANK", ""));
    unsigned long long start = capture->length ? capture->rows[0].time : 0;
    int pid = getpid(), dispatch = 0, correlation = 0;
    for (const struct row *row = capture->rows; row < capture->rows + capture->length; row++) {
        if (equal(row->kind, "HIP_RUNTIME_API")) {
            correlation++;
            if (has_calls) {
                if (!calls) calls = create_table(base, "_hip_api_trace.csv", CALL_COLUMNS);
                fprintf(calls, "\"%s\",\"%s\",%d,%d,%d,%llu,%llu\n", row->kind, row->name, pid, pid, correlation,
                        start, start + CALL_NS);
            }
            start += CALL_NS;
        }
        if (!equal(row->kind, "KERNEL_DISPATCH")) continue;
        size_t kernel = kernel_of(row->name);
        unsigned long long end = start + (is_slow ? kernels[kernel].slow_ns : kernels[kernel].usual_ns);
        fprintf(trace, "\"%s\",\"Agent 1\",1,0,%d,%d,%zu,\"%s\",%d,%llu,%llu,0,0,4,0,16,64,1,1,256,1,1\n",
                row->kind, pid, ++dispatch, kernel + 1, row->name, correlation, start, end);
        for (size_t index = 0; counter_name(index); index++) {
            if (!counters) counters = create_table(base, "_counter_collection.csv", COUNTER_COLUMNS);
            fprintf(counters, "%d,%d,\"Agent 1\",1,%d,%d,256,%zu,\"%s\",64,0,0,4,0,16,\"%s\",%.8e,%llu,%llu\n",
                    correlation, dispatch, pid, pid, kernel + 1, row->name, counter_name(index), 4.0, start, end);
        }
        start = end;
    }
    close_result(trace);
    if (calls) close_result(calls);
    if (counters) close_result(counters);
}
