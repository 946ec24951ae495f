/* Macros that the other headers share. SPDX-License-Identifier: MIT */
#ifndef ROCATTACH_DEFINES_H
#define ROCATTACH_DEFINES_H

#ifndef ROCATTACH_API
#define ROCATTACH_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define ROCATTACH_EXTERN_C_INIT extern "C" {
#define ROCATTACH_EXTERN_C_FINI }
#else
#define ROCATTACH_EXTERN_C_INIT
#define ROCATTACH_EXTERN_C_FINI
#endif

#endif
