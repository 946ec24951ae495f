/* A seccomp filter by system call number. Spelled out, since musl-gcc has no kernel headers. */
#pragma once
#include "common.h"

#define ACTION_KILL_PROCESS 0x80000000u
#define ACTION_ERRNO(number) (0x00050000u | (number))
#define ACTION_NOTIFY 0x7fc00000u
#define ACTION_ALLOW 0x7fff0000u

enum { LOAD_WORD = 0x20, JUMP_IF_EQUAL = 0x15, RETURN = 0x06 };

struct instruction {
    uint16_t code;
    uint8_t if_true, if_false;
    uint32_t operand;
};

static inline long load_filter(struct instruction *code, size_t length, unsigned flags) {
    enum { SET_MODE_FILTER = 1 };
    struct {
        unsigned short length;
        struct instruction *code;
    } program = {length, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long result = syscall(SYS_seccomp, SET_MODE_FILTER, flags, &program);
    if (result < 0) die("seccomp: %s", strerror(errno));
    return result;
}

/* Filters every thread: the `calls` get the action `listed`, and all others get `other`. */
static inline void install_filter(const int *calls, size_t count, uint32_t listed, uint32_t other) {
    enum { ALL_THREADS = 1 };
    struct instruction code[count + 3];
    code[0] = (struct instruction){LOAD_WORD, 0, 0, 0};
    for (size_t i = 0; i < count; i++)
        code[1 + i] = (struct instruction){JUMP_IF_EQUAL, count - i, 0, calls[i]};
    code[count + 1] = (struct instruction){RETURN, 0, 0, other};
    code[count + 2] = (struct instruction){RETURN, 0, 0, listed};
    if (load_filter(code, count + 3, ALL_THREADS)) die("seccomp: a thread has a filter of its own");
}
