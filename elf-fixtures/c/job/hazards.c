/* Things that real jobs do, and that make attaching to them harder. */
#include "job.h"
#include "seccomp.h"

#include <link.h>

/* Neighbours differ in protection, so the kernel cannot merge them. */
void add_mappings(long count) {
    if (count == 0) return;
    char *pages = mmap(NULL, (count + 2) * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) die("mmap: %s", strerror(errno));
    for (long page = 1; page <= count; page += 2)
        if (mprotect(pages + page * 4096, 4096, PROT_READ))
            die("only %ld mappings fit; see vm.max_map_count", page);
}

static void *pause_for_ever(void *started) {
    prctl(PR_SET_NAME, "app-extra");
    ++*(atomic_long *)started;
    for (;;) pause();
    return NULL;
}

void add_threads(long count) {
    static atomic_long started;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (long i = 0; i < count; i++)
        if (pthread_create(&(pthread_t){0}, &small, pause_for_ever, &started))
            die("only %ld threads fit", i);
    if (!eventually(started == count)) die("the extra threads did not start");
}

/* As setproctitle does: moves the environment to the heap and reuses the space that it had. */
void wipe_initial_environment(char **argv) {
    size_t count = 0;
    while (environ[count]) count++;
    char **initial = environ, **moved = calloc(count + 1, sizeof *moved);
    for (size_t i = 0; i < count; i++) moved[i] = strdup(initial[i]);
    environ = moved;

    for (char **text = initial; *text; text++) memset(*text, 0, strlen(*text));
    size_t room = strlen(argv[0]);
    for (char **text = argv; *text; text++) memset(*text, 0, strlen(*text));
    snprintf(argv[0], room + 1, "VLLM::Worker");
}

static void *configure_own_profiler(uint32_t version, const char *runtime, uint32_t priority, void *id) {
    static struct tool_result result = {sizeof result};
    return &result;
}

/* As torch.profiler and JAX do. */
void start_sdk(void) {
    void *sdk = dlopen("librocprofiler-sdk.so.1", RTLD_NOW);
    int (*force_configure)(configure_fn *) = sdk ? dlsym(sdk, "rocprofiler_force_configure") : NULL;
    if (!force_configure || force_configure(configure_own_profiler)) die("the SDK did not start");
}

static int move_code(struct dl_phdr_info *object, size_t size, void *unused) {
    if (!strstr(object->dlpi_name, "librocprofiler-register")) return 0;
    for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum; it++) {
        if (it->p_type != PT_LOAD || !(it->p_flags & PF_X)) continue;
        char *start = (char *)((object->dlpi_addr + it->p_vaddr) & ~4095ul);
        size_t length = (it->p_vaddr % 4096 + it->p_memsz + 4095) & ~4095ul;
        char *copy = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(memcpy(copy, start, length), length, PROT_READ | PROT_EXEC);
        if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start) die("mremap failed");
    }
    return 1;
}

/* As the libraries do that put code on huge pages. */
void move_register_code(void) {
    if (!dl_iterate_phdr(move_code, NULL)) die("there is no register library");
}

void restrict_system_calls(bool allows_filters) {
    enum { RSEQ = 334, CLONE3 = 435 };
    static const int needed[] = {
        /* files */
        SYS_read, SYS_pread64, SYS_write, SYS_writev, SYS_open, SYS_openat, SYS_close, SYS_fstat,
        SYS_newfstatat, SYS_fcntl, SYS_access, SYS_getcwd, SYS_mkdir, SYS_unlink, SYS_lseek, SYS_statfs,
        /* memory */
        SYS_brk, SYS_mmap, SYS_mprotect, SYS_munmap, SYS_madvise, SYS_getrandom,
        /* threads and processes */
        SYS_clone, CLONE3, SYS_set_robust_list, RSEQ, SYS_futex, SYS_wait4, SYS_getpid, SYS_gettid,
        SYS_exit, SYS_exit_group, SYS_uname,
        /* waiting and signals */
        SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_poll, SYS_pause,
        SYS_restart_syscall, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_tgkill,
#ifndef __GLIBC__
        SYS_readv, SYS_fork, SYS_ioctl, SYS_membarrier, SYS_set_tid_address,
#endif
        /* further filters */
        SYS_prctl, SYS_seccomp,
    };
    install_filter(needed, COUNT(needed) - (allows_filters ? 0 : 2), ACTION_ALLOW, ACTION_KILL_PROCESS);
}
