/* Counter collection on a gfx942, for a few of its counters. The groups are read once. */
#include "tool.h"

/* A hardware counter's name begins with its block's. NAME_sum needs the same one as NAME. */
static const char *const hardware[] = {
    "SQ_WAVES", "SQ_CYCLES", "SQ_BUSY_CYCLES", "SQ_WAVE_CYCLES", "SQ_INSTS_VALU", "SQ_INSTS_SALU",
    "SQ_INSTS_SMEM", "SQ_INSTS_LDS", "SQ_INSTS_FLAT", "SQ_INSTS_VMEM", "GRBM_COUNT", "GRBM_GUI_ACTIVE",
    "GRBM_CP_BUSY", "TCC_HIT", "TCC_MISS", "TCC_REQ", "TCC_READ", "TCC_WRITE", "TCC_ATOMIC", "TCC_BUBBLE",
    "TCC_EA0_RDREQ", "TCC_EA0_RDREQ_32B", "TCC_EA0_WRREQ", "TCC_EA0_WRREQ_64B",
};

static const struct {
    const char *name, *needs[4];
} derived[] = {
    {"FETCH_SIZE", {"TCC_BUBBLE", "TCC_EA0_RDREQ", "TCC_EA0_RDREQ_32B"}},
    {"WRITE_SIZE", {"TCC_EA0_WRREQ", "TCC_EA0_WRREQ_64B"}},
};

static const struct {
    const char *prefix;
    int limit;
} blocks[] = {{"SQ_", 8}, {"GRBM_", 2}, {"TCC_", 4}};

static struct counter {
    int group;
    const char *name;
} counters[256];
static size_t counter_count;
static bool exceeds_one_pass;

/* The hardware counters that `name` needs, a bit for each; none when it is not defined. */
static uint64_t needs_of(const char *name) {
    uint64_t needs = 0;
    for (size_t i = 0; i < COUNT(hardware); i++) {
        const char *rest = after(name, hardware[i]);
        if (rest && (!*rest || equal(rest, "_sum"))) needs |= 1ull << i;
    }
    for (size_t i = 0; i < COUNT(derived); i++)
        if (equal(name, derived[i].name))
            for (const char *const *part = derived[i].needs; *part; part++) needs |= needs_of(*part);
    return needs;
}

static bool fits_one_pass(uint64_t needs) {
    for (size_t block = 0; block < COUNT(blocks); block++) {
        int used = 0;
        for (size_t i = 0; i < COUNT(hardware); i++)
            if (needs >> i & 1 && after(hardware[i], blocks[block].prefix)) used++;
        if (used > blocks[block].limit) return false;
    }
    return true;
}

static void strip_device_suffix(char *name) {
    char *suffix = strchr(name, ':');
    if (!suffix) return;
    const char *index = after(suffix, ":device=");
    if (!index || !*index || index[strspn(index, "0123456789")]) die("the counter %s is malformed", name);
    *suffix = 0;
}

static void read_group(int group, char *line) {
    uint64_t needs = 0;
    for (char *rest, *name = strtok_r(line, " ,", &rest); name; name = strtok_r(NULL, " ,", &rest)) {
        if (equal(name, "pmc:")) continue;
        strip_device_suffix(name);
        if (!needs_of(name) || counter_count == COUNT(counters)) continue;
        needs |= needs_of(name);
        counters[counter_count++] = (struct counter){group, name};
    }
    if (!fits_one_pass(needs)) exceeds_one_pass = true;
}

void read_counters(void) {
    if (!is_on("ROCPROF_COUNTER_COLLECTION")) return;
    char *text = strdup(setting("ROCPROF_COUNTERS", setting("ROCPROF_COUNTER_GROUPS", "")));
    int group = 0;
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        read_group(group++, line);
}

void count_kernel(void) {
    if (exceeds_one_pass) die("the counters do not fit in one pass");
}

void print_counters(FILE *out) {
    for (struct counter *counter = counters; counter < counters + counter_count; counter++)
        fprintf(out, "%d,%s\n", counter->group, counter->name);
}

const char *counter_name(size_t index) { return index < counter_count ? counters[index].name : NULL; }
