/* Between the parts of the stand-in for rocprofv3's tool library. */
#pragma once
#include "rocm.h"
#pragma GCC visibility push(hidden)

/* output.c */
void log_event(const char *event, const char *detail);
void next_capture(void);
char *output_base(void);
FILE *create_output(const char *base, const char *suffix);
void close_output(FILE *file);
void require_temporary_directory(void);

/* settings.c */
void require_frozen_settings_unchanged(void);
void require_trace_decoder(void);

/* behaviour.c */
void misbehave(const char *behaviour);
void clobber(void);

#pragma GCC visibility pop
