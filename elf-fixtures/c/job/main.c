/* A GPU job without a GPU: starts ROCm, makes calls, says `ready` and answers commands. */
#include "job.h"

#include <poll.h>
#include <sys/resource.h>

static pid_t forked_helper;

/* Returns when whoever started the job has gone. A launcher's workers outlive the launcher. */
static void wait_for_hang_up(void) {
    struct pollfd lifeline = {option("no-stdin") ? -1 : number_option("lifeline"), 0, 0};
    while (poll(&lifeline, 1, -1) < 1) {}
}

/* Like a data loader, it has the job's mappings but none of its threads. */
static void fork_helper(void) {
    forked_helper = fork();
    if (forked_helper < 0) die("fork: %s", strerror(errno));
    if (forked_helper > 0) return;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    close(1);
    wait_for_hang_up();
    _exit(0);
}

static void *serve(void *unused) {
    if (option("only-ready")) {
        reply("ready");
    } else if (!option("quiet")) {
        reply("process job %d", getpid());
        if (forked_helper) reply("process helper %d", forked_helper);
        reply("ready");
    }
    serve_commands();
    if (option("no-stdin") || option("lifeline")) wait_for_hang_up();
    exit(0);
}

static void open_log(void) {
    const char *path = getenv("STANDIN_LOG");
    if (!path) return;
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0666);
    if (file < 0 || dup2(file, LOG_DESCRIPTOR) < 0) die("%s: %s", path, strerror(errno));
    close(file);
}

int main(int argc, char **argv) {
    keep_arguments(argc, argv);
    if (option("print-environ")) print_environment(), exit(0);
    if (option("print-inheritance")) print_inheritance(), exit(0);

    sigset_t blocked;
    sigemptyset(&blocked);
    if (option("block-sigabrt")) sigaddset(&blocked, SIGABRT);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    if (option("checkpoint")) checkpoint_on_sigterm();
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    open_log();

    if (option("set-title")) wipe_initial_environment(argv);
    if (option("load") && !dlopen(option("load"), RTLD_NOW | RTLD_GLOBAL)) die("%s", dlerror());
    if (!option("delay-init")) runtime_start();
    if (option("huge-pages")) move_register_code();
    if (option("start-sdk")) start_sdk();
    if (option("fork-helper")) fork_helper();

    victim_start();
    if (!option("idle")) start_worker();
    if (option("event-threads")) start_event_threads();
    if (option("getenv-loop")) start_loop("getenv");
    if (option("setenv-loop")) start_loop("setenv");
    if (option("fork-loop")) start_loop("fork");
    add_threads(number_option("threads"));
    add_mappings(number_option("mappings"));
    worker_advances();

    if (option("chroot") && (chroot(option("chroot")) || chdir("/")))
        die("chroot: %s", strerror(errno));
    if (option("non-dumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (option("seccomp")) restrict_system_calls(equal(option("seccomp"), "open"));

    if (!option("main-exits")) serve(NULL);
    start_thread(serve, NULL);
    syscall(SYS_exit, 0); /* glibc's pthread_exit would load libgcc_s. */
}
