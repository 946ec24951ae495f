/* A seccomp filter by system call number. Spelled out, since musl-gcc has no kernel headers. */
#pragma once
#include "common.h"

#define ACTION_KILL_PROCESS 0x80000000u
#define ACTION_ERRNO(number) (0x00050000u | (number))
#define ACTION_ALLOW 0x7fff0000u

/* Filters every thread: the `calls` get the action `listed`, and all others get `other`. */
static inline void install_filter(const int *calls, size_t count, uint32_t listed, uint32_t other) {
    enum { LOAD_WORD = 0x20, JUMP_IF_EQUAL = 0x15, RETURN = 0x06 };
    enum { SET_MODE_FILTER = 1, ALL_THREADS = 1 };
    struct instruction {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t operand;
    } code[count + 3];

    code[0] = (struct instruction){LOAD_WORD, 0, 0, 0};
    for (size_t i = 0; i < count; i++)
        code[1 + i] = (struct instruction){JUMP_IF_EQUAL, count - i, 0, calls[i]};
    code[count + 1] = (struct instruction){RETURN, 0, 0, other};
    code[count + 2] = (struct instruction){RETURN, 0, 0, listed};

    struct {
        unsigned short length;
        struct instruction *code;
    } program = {count + 3, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        syscall(SYS_seccomp, SET_MODE_FILTER, ALL_THREADS, &program))
        die("seccomp: %s", strerror(errno));
}
