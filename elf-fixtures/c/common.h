/* Included first by every C file of this crate. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define die(...) (dprintf(2, "stand-in: " __VA_ARGS__), dprintf(2, "\n"), abort())

/* Answers a command with one line. */
#define reply(...) (printf(__VA_ARGS__), putchar('\n'), (void)fflush(stdout))

static inline bool equal(const char *a, const char *b) { return strcmp(a, b) == 0; }

/* What follows `prefix` in `text`, or NULL. */
static inline const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static inline bool is_true(const char *value) {
    return value && *value && !equal(value, "0") && strcasecmp(value, "false") &&
           strcasecmp(value, "no") && strcasecmp(value, "off");
}

static inline const char *env_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* In assembly, because a compiler may drop a store through NULL. */
static inline void segfault(void) { __asm__ volatile("movl $0, 0" ::: "memory"); }

static inline pid_t thread_id(void) { return syscall(SYS_gettid); }

static inline uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline int sleep_us(long us) {
    return nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000}, NULL);
}

/* The calling thread's signal mask: signal n is bit n - 1. */
static inline uint64_t signal_mask(void) {
    uint64_t mask = 0;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    return mask;
}

static inline void block_all_signals(sigset_t *previous) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, previous);
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    int error = pthread_create(&thread, NULL, body, argument);
    if (error) die("pthread_create: %s", strerror(error));
    return thread;
}

/* The next line of stdin without its newline, valid until the next call; NULL at the end. */
static inline char *read_line(void) {
    static char *line;
    static size_t capacity;
    if (getline(&line, &capacity, stdin) < 0) return NULL;
    line[strcspn(line, "\n")] = 0;
    return line;
}

/* Takes the first word off `*rest`; empty when there is none. */
static inline char *next_word(char **rest) {
    char *word = *rest;
    *rest += strcspn(word, " ");
    if (**rest) *(*rest)++ = 0;
    return word;
}
