/* A thread that knows every bit of its state, and on `verify` says which of them changed. */
#include "job.h"

#define ARITHMETIC_DIRECTION_AND_TRAP_FLAGS 0xdd5
#define OWN_ERRNO ENOTEMPTY

enum { RAX, RBX, RCX, RDX, RSI, RDI, RBP, R8, R9, R10, R11, R12, R13, R14, R15, RSP, GENERAL };
static const char *const general_names[] = {"rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8",
                                            "r9",  "r10", "r11", "r12", "r13", "r14", "r15", "rsp"};
static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

/* park() loads the want_ variables, waits, and stores what it then finds in the got_ ones. */
#define STATE(type, name, size) __attribute__((used)) static type want_##name size, got_##name size
STATE(uint64_t, general, [GENERAL]);
STATE(uint64_t, flags, );
STATE(uint8_t, vectors, [32][64]);
STATE(uint16_t, opmasks, [8]);
STATE(uint32_t, mxcsr, );
STATE(uint16_t, x87_control, );
STATE(int64_t, x87_stack, [8]);
STATE(uint8_t, stack, [256]); /* the red zone, and as much again above the stack pointer */

__attribute__((used)) static uint64_t callers_stack;
__attribute__((used)) static int vector_bytes, spinning;
__attribute__((used)) static atomic_int asked, parked;

void park(void);
__asm__(
    ".macro general_registers direction\n"
    "  .set at, 0\n"
    "  .irp r, rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15,rsp\n"
    "    \\direction mov, general+at, %\\r\n"
    "    .set at, at + 8\n"
    "  .endr\n"
    ".endm\n"
    ".macro vector_set direction, instruction, prefix, numbers:vararg\n"
    "  .irp n, \\numbers\n"
    "    \\direction \\instruction, vectors+64*\\n, %\\prefix\\()\\n\n"
    "  .endr\n"
    ".endm\n"
    ".macro vector_registers direction\n"
    "  cmpl $32, vector_bytes(%rip); je 2f; ja 3f\n"
    "  vector_set \\direction, movups, xmm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
    "  jmp 4f\n"
    "2:vector_set \\direction, vmovups, ymm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
    "  jmp 4f\n"
    "3:vector_set \\direction, vmovups, zmm, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
    "  vector_set \\direction, vmovups, zmm, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    "  .irp n, 0,1,2,3,4,5,6,7\n"
    "    \\direction kmovw, opmasks+2*\\n, %k\\n\n"
    "  .endr\n"
    "4:\n"
    ".endm\n"
    ".macro load instruction, variable, register\n"
    "  \\instruction want_\\variable(%rip), \\register\n"
    ".endm\n"
    ".macro store instruction, variable, register\n"
    "  \\instruction \\register, got_\\variable(%rip)\n"
    ".endm\n"

    ".pushsection .text\n"
    "park:\n"
    "  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
    "  mov %rsp, callers_stack(%rip)\n"
    "  mov want_general+15*8(%rip), %rdi; sub $128, %rdi\n"
    "  lea want_stack(%rip), %rsi; mov $256, %ecx; rep movsb\n"
    "  vector_registers load\n"
    "  ldmxcsr want_mxcsr(%rip); fldcw want_x87_control(%rip)\n"
    "  .irp n, 7,6,5,4,3,2,1,0\n fildq want_x87_stack+8*\\n(%rip)\n .endr\n"
    "  pushq want_flags(%rip); popfq\n"
    /* From here to the pushfq, nothing may change the flags. */
    "  general_registers load\n"
    "  movl $1, parked(%rip)\n"
    "  mov spinning(%rip), %ecx; jrcxz 6f\n"
    "5:pause; mov asked(%rip), %ecx; jrcxz 5b\n"
    "  jmp 7f\n"
    "6:syscall\n"
    "7:general_registers store\n"
    "  lea -128(%rsp), %rsp; pushfq; popq got_flags(%rip); cld\n"
    "  mov %rsp, %rsi; lea got_stack(%rip), %rdi; mov $256, %ecx; rep movsb\n"
    "  mov callers_stack(%rip), %rsp\n"
    "  vector_registers store\n"
    "  stmxcsr got_mxcsr(%rip); fnstcw got_x87_control(%rip)\n"
    "  .irp n, 0,1,2,3,4,5,6,7\n fistpq got_x87_stack+8*\\n(%rip)\n .endr\n"
    "  fninit; pushq $0x1f80; ldmxcsr (%rsp); pop %rax\n"
    "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
    "  ret\n"
    ".popsection\n");

static uint64_t want_mask;
static char alternate_stack[1 << 16];

/* Findings gather from one `verify` to the next. */
static char findings[1024], verdict[sizeof findings];
static bool errno_changed, errno_verdict;
static atomic_bool woken, answered;

__attribute__((format(printf, 2, 3))) static void expect(bool holds, const char *format, ...) {
    size_t used = strlen(findings);
    if (holds || used > sizeof findings - 64) return;
    va_list arguments;
    va_start(arguments, format);
    findings[used] = ' ';
    vsnprintf(findings + used + 1, sizeof findings - used - 1, format, arguments);
    va_end(arguments);
}

#define SAME(name) (memcmp(&want_##name, &got_##name, sizeof want_##name) == 0)

static void on_fault(int signal) {
    dprintf(2, "signal %d reached the job's handler\n", signal);
    _exit(128 + signal);
}

static void compare_registers(void) {
    for (int r = 0; r < GENERAL; r++) {
        bool used_by_the_wait = r == RCX || (!spinning && (r == RAX || r == R11));
        expect(used_by_the_wait || SAME(general[r]), "%s", general_names[r]);
    }
    expect(((want_flags ^ got_flags) & ARITHMETIC_DIRECTION_AND_TRAP_FLAGS) == 0, "flags");
    for (int v = 0; v < (vector_bytes == 64 ? 32 : 16); v++)
        expect(memcmp(want_vectors[v], got_vectors[v], vector_bytes) == 0, "vector%d", v);
    expect(vector_bytes < 64 || SAME(opmasks), "opmasks");
    expect(SAME(mxcsr), "mxcsr");
    expect(SAME(x87_control), "x87-control");
    expect(SAME(x87_stack), "x87-stack");
    expect(memcmp(want_stack, got_stack, 128) == 0, "red-zone");
    expect(memcmp(want_stack + 128, got_stack + 128, 128) == 0, "stack");
}

static void compare_signal_state(void) {
    expect(signal_mask() == want_mask, "signal-mask");
    stack_t stack;
    sigaltstack(NULL, &stack);
    expect(stack.ss_sp == alternate_stack && stack.ss_size == sizeof alternate_stack &&
               stack.ss_flags == 0,
           "alternate-stack");
    for (size_t i = 0; i < COUNT(fault_signals); i++) {
        struct sigaction action;
        sigaction(fault_signals[i], NULL, &action);
        expect(action.sa_handler == on_fault, "handler%d", fault_signals[i]);
    }
}

/* EAGAIN is right too: `verify` came while the thread was away, and the wait was then re-issued. */
static void judge_wait(bool was_asked) {
    long result = got_general[RAX];
    if (spinning) return;
    if (result == 0 || result == -EAGAIN) expect(was_asked, "spurious-return");
    else if (result == -EINTR) expect(false, "EINTR");
    else expect(false, "wait-returned(%ld)", result);
}

static void fill(void *bytes, size_t size) {
    static uint32_t state = 1;
    for (size_t i = 0; i < size; i++) ((uint8_t *)bytes)[i] = (state = state * 1664525 + 1013904223) >> 24;
}

static uintptr_t lowest_stack_address(void) {
    pthread_attr_t attributes;
    void *lowest;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
    return (uintptr_t)lowest;
}

static void choose_registers(uintptr_t stack_pointer) {
    fill(want_general, sizeof want_general);
    fill(want_vectors, sizeof want_vectors);
    fill(want_opmasks, sizeof want_opmasks);
    fill(want_x87_stack, sizeof want_x87_stack);
    fill(want_stack, sizeof want_stack);
    want_general[RSP] = stack_pointer;
    want_flags = 0xe97;        /* CF, PF, AF, SF, DF and OF */
    want_mxcsr = 0x3fa1;       /* round down, with two sticky exceptions */
    want_x87_control = 0x077f; /* round down */
    vector_bytes = __builtin_cpu_supports("avx512f") ? 64 : __builtin_cpu_supports("avx") ? 32 : 16;
    if (spinning) return;
    want_general[RAX] = SYS_futex;
    want_general[RDI] = (uintptr_t)&asked;
    want_general[RSI] = FUTEX_WAIT_PRIVATE;
    want_general[RDX] = 0;
    want_general[R10] = 0;
}

static void choose_signal_state(void) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR2);
    sigaddset(&blocked, SIGWINCH);
    sigaddset(&blocked, 45);
    if (option("as-helper")) sigfillset(&blocked);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    want_mask = signal_mask();

    sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = sizeof alternate_stack}, NULL);
    for (size_t i = 0; i < COUNT(fault_signals); i++)
        sigaction(fault_signals[i], &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_ONSTACK},
                  NULL);
}

static void *hold_state(void *unused) {
    spinning = option("spin") != NULL;
    prctl(PR_SET_NAME, spinning ? "app-spinning" : option("as-helper") ? "rocp-bg-attach" : "app-thread");
    choose_signal_state();
    choose_registers(option("stack-left")
                         ? lowest_stack_address() + number_option("stack-left") * 1024
                         : (uintptr_t)__builtin_frame_address(0) - 4096 - 8);
    for (;;) {
        errno = OWN_ERRNO;
        park();
        errno_changed |= errno != OWN_ERRNO;
        bool was_asked = asked;
        parked = false;
        judge_wait(was_asked);
        compare_registers();
        compare_signal_state();
        if (!was_asked) continue;

        /* A wake-up that is still on its way would end the next wait early. */
        while (!woken) sleep_us(50);
        strcpy(verdict, findings);
        errno_verdict = errno_changed;
        findings[0] = errno_changed = woken = asked = 0;
        answered = true;
    }
    return NULL;
}

void victim_start(void) {
    start_thread(hold_state, NULL);
    if (!eventually(parked)) die("the thread did not park");
}

static void verify(void) {
    answered = false;
    asked = 1;
    futex_wake(&asked);
    woken = true;
    if (!eventually(answered && parked)) reply("stuck");
    else if (*verdict) reply("differs:%s", verdict);
    else reply("exact");
}

bool victim_command(const char *verb, char *arguments) {
    if (equal(verb, "verify")) verify();
    else if (equal(verb, "errno")) reply("%s", errno_verdict ? "changed" : "kept");
    else return false;
    return true;
}
