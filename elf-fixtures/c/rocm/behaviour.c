/* What ROCP_STANDIN_ATTACH and ROCP_STANDIN_DETACH make a call do besides its work. */
#include "tool.h"

#include <sys/resource.h>

static void divide_by_zero(void) {
    __asm__ volatile("xor %%ecx, %%ecx; div %%ecx" ::: "rax", "rcx", "rdx", "cc");
}

static void wait_for_file(const char *path) {
    while (access(path, F_OK)) sleep_us(1000);
}

static void *do_nothing(void *unused) { return NULL; }

static void *ignore_sighup(void *unused) {
    signal(SIGHUP, SIG_IGN);
    return NULL;
}

static void *report_mask_and_stay(void *reported) {
    char mask[20];
    snprintf(mask, sizeof mask, "%016llx", (unsigned long long)signal_mask());
    prctl(PR_SET_NAME, "tool-thread");
    log_event("thread-mask", mask);
    *(atomic_bool *)reported = true;
    for (;;) pause();
    return NULL;
}

static void start_threads(void) {
    atomic_bool reported = false;
    pthread_join(start_thread(do_nothing, NULL), NULL);
    pthread_detach(start_thread(report_mask_and_stay, &reported));
    while (!reported) sleep_us(100);
}

static void fork_and_wait(void) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) _exit(0);
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {}
    if (status != 0) die("the forked child ended with status %#x", status);
}

/* The new image answers commands, but has not started ROCm. */
static void exec_again(void) {
    execl("/proc/thread-self/exe", "job", "--delay-init", "--quiet", (char *)NULL);
    die("exec: %s", strerror(errno));
}

static void write_bytes(size_t size) {
    static char block[251 * 256];
    for (size_t i = 0; i < sizeof block; i++) block[i] = i % 251;
    FILE *file = create_output(output_base(), "_bytes.bin");
    for (size_t step; size > 0; size -= step) {
        step = size < sizeof block ? size : sizeof block;
        fwrite(block, 1, step, file);
    }
    fclose(file);
}

static void write_many_files(int count) {
    for (int number = 0; number < count; number++) {
        char suffix[32];
        snprintf(suffix, sizeof suffix, "_%d.part", number);
        FILE *file = create_output(output_base(), suffix);
        fprintf(file, "%d\n", number);
        fclose(file);
    }
}

static void write_untidy_files(void) {
    const char *base = output_base();
    char path[PATH_MAX];
    FILE *file = create_output(base, "_new\nline\033[31m.txt");
    fputs("odd name\n", file);
    close_output(file);

    file = create_output(base, "_setuid");
    fputs("not a program\n", file);
    fflush(file);
    if (fchmod(fileno(file), 06755)) die("fchmod: %s", strerror(errno));
    close_output(file);

    snprintf(path, sizeof path, "%s_link", base);
    if (symlink("/etc/passwd", path)) die("symlink: %s", strerror(errno));
    snprintf(path, sizeof path, "%s_fifo", base);
    if (mkfifo(path, 0666)) die("mkfifo: %s", strerror(errno));
}

static volatile sig_atomic_t traps;

static void count_trap(int number) { traps++; }

/* As a library does that looks for a debugger. It leaves the handler and the mask as they were. */
static void trap_and_handle(bool by_instruction) {
    struct sigaction previous;
    sigset_t trap, mask;
    sigemptyset(&trap);
    sigaddset(&trap, SIGTRAP);
    traps = 0;
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = count_trap}, &previous);
    pthread_sigmask(SIG_UNBLOCK, &trap, &mask);
    if (by_instruction) __asm__ volatile("int3" ::: "memory");
    else raise(SIGTRAP);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(SIGTRAP, &previous, NULL);
    if (traps == 1) log_event("trap-handled", "");
}

static void write_to_closed_pipe(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) die("pipe: %s", strerror(errno));
    close(ends[0]);
    if (write(ends[1], "", 1) < 0 && errno == EPIPE) log_event("write-failed", "EPIPE");
    close(ends[1]);
}

/* A job without a limit gets one for the moment, far above any file that it writes. */
static void write_past_size_limit(void) {
    struct rlimit own, limit;
    getrlimit(RLIMIT_FSIZE, &own);
    limit = own;
    if (limit.rlim_cur == RLIM_INFINITY) limit.rlim_cur = 1ull << 40;
    setrlimit(RLIMIT_FSIZE, &limit);
    int file = memfd_create("too-large", MFD_CLOEXEC);
    if (pwrite(file, "", 1, limit.rlim_cur) < 0 && errno == EFBIG) log_event("write-failed", "EFBIG");
    close(file);
    setrlimit(RLIMIT_FSIZE, &own);
}

void misbehave(const char *behaviour) {
    const char *argument;
    if (equal(behaviour, "ok") || equal(behaviour, "clobber")) return;
    else if (equal(behaviour, "segv")) segfault();
    else if (equal(behaviour, "abort")) abort();
    else if (equal(behaviour, "abort-writing")) abort_while_writing();
    else if (equal(behaviour, "fill-and-abort")) write_bytes(80 << 20), abort();
    else if (equal(behaviour, "sigill")) __asm__ volatile("ud2");
    else if (equal(behaviour, "sigfpe")) divide_by_zero();
    else if (equal(behaviour, "trap-raise")) trap_and_handle(false);
    else if (equal(behaviour, "trap-int3")) trap_and_handle(true);
    else if (equal(behaviour, "sigpipe")) write_to_closed_pipe();
    else if (equal(behaviour, "sigxfsz")) write_past_size_limit();
    else if (equal(behaviour, "thread")) start_threads();
    else if (equal(behaviour, "thread-ignores-sighup")) pthread_join(start_thread(ignore_sighup, NULL), NULL);
    else if (equal(behaviour, "fork")) fork_and_wait();
    else if (equal(behaviour, "exit")) exit(0);
    else if (equal(behaviour, "exec")) exec_again();
    else if (equal(behaviour, "untidy")) write_untidy_files();
    else if ((argument = after(behaviour, "bytes:"))) write_bytes(strtoull(argument, NULL, 10));
    else if ((argument = after(behaviour, "files:"))) write_many_files(atoi(argument));
    else if ((argument = after(behaviour, "milliseconds:"))) sleep_us(1000 * atol(argument));
    else if ((argument = after(behaviour, "gate:"))) wait_for_file(argument);
    else if ((argument = after(behaviour, "gate-segv:"))) wait_for_file(argument), segfault();
    else if ((argument = after(behaviour, "syscalls:")))
        for (long left = atol(argument); left > 0; left--) syscall(SYS_getpid);
    else die("unknown behaviour '%s'", behaviour);
}

#define EACH_OF_16 ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define EACH_OF_32 \
    ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"

/* Never inlined, so that its callers keep nothing in these registers. */
__attribute__((noinline)) void clobber(void) {
    static const uint32_t mxcsr = 0xffbf;
    static const uint16_t x87_control = 0x0c7f;
    errno = EDOM;
    __asm__ volatile(EACH_OF_16 "pcmpeqd %xmm\\n, %xmm\\n\n.endr");
    if (__builtin_cpu_supports("avx"))
        __asm__ volatile(EACH_OF_16 "vcmptrueps %ymm\\n, %ymm\\n, %ymm\\n\n.endr");
    if (__builtin_cpu_supports("avx512f"))
        __asm__ volatile(EACH_OF_32 "vpternlogd $0xff, %zmm\\n, %zmm\\n, %zmm\\n\n.endr\n"
                         ".irp n,0,1,2,3,4,5,6,7\nkxnorw %k\\n, %k\\n, %k\\n\n.endr");
    __asm__ volatile("ldmxcsr %0; fninit; fldcw %1\n"
                     ".rept 8\nfldpi\n.endr\n"
                     ".rept 8\nfstp %%st(0)\n.endr\n"
                     ".irp r,rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11\nmov $-0x2152, %%\\r\n.endr"
                     :
                     : "m"(mxcsr), "m"(x87_control)
                     : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
}
