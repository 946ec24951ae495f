/* Between the parts of a job: those named below, one runtime and exactly one victim. */
#pragma once
#include "rocm.h"

/* state.c */
void keep_arguments(int argc, char **argv);
/* The value of --NAME=VALUE, "" for a bare --NAME, or NULL. */
const char *option(const char *name);
long number_option(const char *name);
extern struct api_table api_table;
int register_table(const char *name);

/* worker.c */
void start_worker(void);
bool worker_advances(void);
/* Has the worker wait for good: for a `kernel`, which takes real ROCr, or in `read`. Returns once it is about to. */
bool hang_worker(const char *how);
extern atomic_bool kernel_hangs;

/* runtime.c */
void runtime_start(void);
void runtime_step(unsigned long round);
void runtime_load_kernel(void);
const char *runtime_gpu(void);

/* commands.c */
void serve_commands(void);
void print_environment(void);

/* children.c; each of these answers a command. */
void run_program(char *command_line);
void ask_new_child(char *question);
void print_inheritance(void);
void start_second_job(void);
void ask_second_job(const char *command);
void become_new_job(void);

/* dispositions.c */
void checkpoint_on_sigterm(void);
void set_disposition(char *arguments);
void block_signal(int number);
void print_dispositions(void);

/* variables.c; a loop is named getenv, setenv, fork or on-demand. */
void start_loop(const char *name);
void report_loop(const char *name);
void hold_variable(const char *name);
bool is_held_variable_intact(void);

/* event_threads.c */
void start_event_threads(void);
int event_wait_returns(void);

/* hazards.c */
void add_mappings(long count);
void add_threads(long count);
void wipe_initial_environment(char **argv);
void start_sdk(void);
void move_register_code(void);
void restrict_system_calls(bool allows_filters);

/* The victim starts the application's threads, and may answer commands of its own. */
void victim_start(void);
bool victim_command(const char *verb, char *arguments);

/* musl-gcc has no <linux/futex.h>. */
#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129

static inline long futex_wait(atomic_int *word, int value, const struct timespec *timeout) {
    return syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, timeout);
}

static inline long futex_wake(atomic_int *word) {
    return syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
}

/* Polls for up to ten seconds, and is true if the condition came to hold. */
#define eventually(condition)                                                     \
    ({                                                                            \
        uint64_t deadline = now_ns(CLOCK_MONOTONIC) + 10000000000ull;             \
        while (!(condition) && now_ns(CLOCK_MONOTONIC) < deadline) sleep_us(100); \
        (bool)(condition);                                                        \
    })
