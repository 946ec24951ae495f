/* A tool that aborts while it is being loaded, so with the loader's lock held. */
#include "common.h"

__attribute__((constructor)) static void abort_at_load(void) { abort(); }

void *rocprofiler_configure(void) { return NULL; }
void *rocprofiler_configure_attach(void) { return NULL; }
