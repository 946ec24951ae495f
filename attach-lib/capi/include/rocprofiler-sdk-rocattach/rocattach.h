/* Attaches the ROCm profiler to running processes. SPDX-License-Identifier: MIT
 *
 * Any thread may call any function. The reason for a failure goes to stderr, unless
 * ROCATTACH_LOG_LEVEL is "fatal". */
#ifndef ROCATTACH_ROCATTACH_H
#define ROCATTACH_ROCATTACH_H

#include "defines.h"
#include "types.h"
#include "version.h"

ROCATTACH_EXTERN_C_INIT

/* Attaches to one process, and sets the caller's ROCP* variables in it. The tool is
 * ROCPROF_ATTACH_TOOL_LIBRARY as that process sees it, or else the one of its own ROCm. */
ROCATTACH_API rocattach_status_t rocattach_attach(int pid);

/* Ends a session that this process began, once the results are written.
 * With 0 it ends all of them, and succeeds whatever happens. */
ROCATTACH_API rocattach_status_t rocattach_detach(int pid);

/* Attaches to a process and its present descendants. Succeeds if any of them is attached to. */
ROCATTACH_API rocattach_status_t rocattach_attach_tree(int pid);

/* Ends the sessions that rocattach_attach_tree(pid) began, also if that process is gone. */
ROCATTACH_API rocattach_status_t rocattach_detach_tree(int pid);

/* Stores the parts of the version. Any pointer may be NULL. */
ROCATTACH_API rocattach_status_t rocattach_get_version(uint32_t *major, uint32_t *minor,
                                                       uint32_t *patch);

/* Stores the version. NULL is an invalid argument. */
ROCATTACH_API rocattach_status_t rocattach_get_version_triplet(rocattach_version_triplet_t *info);

/* The name of a status as a static string, or NULL if there is no such status. */
ROCATTACH_API const char *rocattach_get_status_name(rocattach_status_t status);

/* A few words on a status as a static string, or NULL if there is no such status. */
ROCATTACH_API const char *rocattach_get_status_string(rocattach_status_t status);

ROCATTACH_EXTERN_C_FINI

#endif
