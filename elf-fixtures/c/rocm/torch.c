/* libtorch_cpu.so, which the register library takes for a start-up tool by this one symbol. */
void *rocprofiler_configure(void) { return 0; }
