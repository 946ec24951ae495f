/* The types of the attach library. SPDX-License-Identifier: MIT */
#ifndef ROCATTACH_TYPES_H
#define ROCATTACH_TYPES_H

#include <stdint.h>

typedef enum rocattach_status_t {
    ROCATTACH_STATUS_SUCCESS = 0,
    /* Any other failure, such as a process that does not exist or does not listen. */
    ROCATTACH_STATUS_ERROR = 1,
    /* A library or a setting will not do; a session is open already, or none is. */
    ROCATTACH_STATUS_ERROR_INVALID_ARGUMENT = 2,
    /* The process is 32-bit, static, or under a shadow stack. */
    ROCATTACH_STATUS_ERROR_NOT_SUPPORTED = 3,
    /* The process is stopped or frozen. */
    ROCATTACH_STATUS_ERROR_PTRACE_ERROR = 4,
    /* The caller may not trace the process, or another program traces it. */
    ROCATTACH_STATUS_ERROR_PTRACE_OPERATION_NOT_PERMITTED = 5,
    /* The process has exited. */
    ROCATTACH_STATUS_ERROR_PTRACE_PROCESS_NOT_FOUND = 6,
    ROCATTACH_STATUS_LAST = 7
} rocattach_status_t;

typedef struct rocattach_version_triplet_t {
    uint32_t major;
    uint32_t minor;
    uint32_t patch;
} rocattach_version_triplet_t;

#endif
