/* A parked thread that alone takes SIGUSR1 and real-time signals, and notes each one. */
#include "job.h"

#define CAPACITY (1 << 20)

static struct arrival {
    int signal, code, sender, value, thread;
} arrivals[CAPACITY];
static atomic_int arrived, arrived_from_self;
static atomic_int receiver;
static int sent;

static int signal_for(int number) { return 40 + number % 25; }

static bool is_from_self(const struct arrival *arrival) {
    return arrival->code == SI_QUEUE && arrival->sender == getpid();
}

static void note(int signal, siginfo_t *info, void *context) {
    if (arrived == CAPACITY) return;
    struct arrival *arrival = &arrivals[arrived];
    *arrival = (struct arrival){signal, info->si_code, info->si_pid, info->si_value.sival_int,
                                thread_id()};
    arrived++;
    arrived_from_self += is_from_self(arrival);
}

static void *receive(void *signals) {
    static atomic_int never;
    prctl(PR_SET_NAME, "app-thread");
    pthread_sigmask(SIG_UNBLOCK, signals, NULL);
    receiver = thread_id();
    for (;;) futex_wait(&never, 0, NULL);
    return NULL;
}

void victim_start(void) {
    static sigset_t signals;
    sigaddset(&signals, SIGUSR1);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; signal++) sigaddset(&signals, signal);
    struct sigaction action = {.sa_sigaction = note, .sa_mask = signals,
                               .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int signal = 1; signal <= SIGRTMAX; signal++)
        if (sigismember(&signals, signal) == 1) sigaction(signal, &action, NULL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    start_thread(receive, &signals);
    if (!eventually(receiver)) die("the thread did not start");
}

static void send_numbered(int count) {
    if (sent + count > CAPACITY) die("too many signals");
    for (int end = sent + count; sent < end; sent++) {
        siginfo_t info = {.si_signo = signal_for(sent), .si_code = SI_QUEUE};
        info.si_pid = getpid();
        info.si_uid = getuid();
        info.si_value.sival_int = sent;
        while (syscall(SYS_rt_tgsigqueueinfo, getpid(), receiver, info.si_signo, &info))
            errno == EAGAIN ? (void)sleep_us(100) : die("sigqueue: %s", strerror(errno));
    }
    reply("sent %d", sent);
}

static void report(void) {
    (void)eventually(arrived_from_self >= sent);
    int *times = calloc(sent + 1, sizeof *times), missing = 0, repeated = 0, altered = 0;
    for (struct arrival *a = arrivals, *end = arrivals + arrived; a < end; a++) {
        if (!is_from_self(a)) continue;
        bool intact = a->value >= 0 && a->value < sent && a->signal == signal_for(a->value) &&
                      a->thread == receiver;
        if (intact) times[a->value]++;
        else altered++;
    }
    for (int number = 0; number < sent; number++) {
        missing += times[number] == 0;
        repeated += times[number] > 1;
    }
    free(times);
    if (missing || repeated || altered)
        reply("of %d: %d missing, %d repeated, %d altered", sent, missing, repeated, altered);
    else
        reply("each once");
}

static void list_arrivals(void) {
    for (struct arrival *a = arrivals, *end = arrivals + arrived; a < end; a++)
        printf("%d,%d,%d,%d,%d ", a->signal, a->code, a->sender, a->value, a->thread);
    reply("%s", "");
}

bool victim_command(const char *verb, char *arguments) {
    if (equal(verb, "send")) send_numbered(atoi(arguments));
    else if (equal(verb, "report")) report();
    else if (equal(verb, "received")) list_arrivals();
    else return false;
    return true;
}
