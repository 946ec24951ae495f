/* Between the parts of the stand-in for rocprofv3's tool library. */
#pragma once
#include "rocm.h"
#pragma GCC visibility push(hidden)

struct row {
    const char *kind, *name;
    uint64_t time;
};

struct capture {
    size_t length;
    struct row rows[];
};

/* output.c */
FILE *open_with_parents(char *path, const char *mode);
FILE *create_output(const char *base, const char *suffix);
/* Aborts on a write error. */
void close_output(FILE *file);

/* settings.c */
void read_settings(void);
/* The value in force, or `fallback` for one that is unset or empty. */
const char *setting(const char *name, const char *fallback);
bool is_on(const char *name);
void print_settings(FILE *out);

/* fatal.c */
void require_valid_settings(void);
void require_trace_decoder(void);

/* counters.c */
void read_counters(void);
void count_kernel(void);
void print_counters(FILE *out);
/* NULL past the last. */
const char *counter_name(size_t index);

/* failure.c */
void install_failure_handlers(void);

/* results.c */
void name_results(int earlier_attaches);
/* What the paths of this capture's files begin with. */
const char *output_base(void);
void write_results(const struct capture *capture);
void write_last_results_again(void);
void remove_counter_values(void);

/* csv.c */
bool writes_real_csv(void);
void write_csv(const char *base, const struct capture *capture);

/* database.c */
void abort_while_writing(void);
void enter_database_writer(const struct capture *capture);

/* behaviour.c */
void misbehave(const char *behaviour);
void clobber(void);

#pragma GCC visibility pop

/* Only a database's write errors are noticed. */
static inline void close_result(FILE *file) {
    if (strstr(setting("ROCPROF_OUTPUT_FORMAT", ""), "rocpd")) close_output(file);
    else fclose(file);
}
