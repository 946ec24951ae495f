/* The two entry points, answering with NUMBER so that a test can tell which library it reached. */

#ifdef PADDED
void fixture_padding(void) { __asm__ volatile(".fill 0x3000, 1, 0x90"); }
#endif

int rocprofiler_register_attach(const char *environment, const char *tool) { return NUMBER; }
int rocprofiler_register_detach(void) { return -NUMBER; }

int fixture_data = NUMBER;
char fixture_bss[3 * 4096];

extern int fixture_undefined(void) __attribute__((weak));
int (*const fixture_relocated)(void) = fixture_undefined;
