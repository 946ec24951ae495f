/* A program that uses the library. It answers each line of stdin, "COMMAND NUMBER", with one line. */
#define _GNU_SOURCE
#include <pthread.h>
#include <rocprofiler-sdk-rocattach/rocattach.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, SMALL_STACK = 32 << 10 };

static void *attach_on_thread(void *pid) { return (void *)(long)rocattach_attach((long)pid); }

/* Attaches from several threads with small stacks at once, and counts the successes. */
static int race(long pid) {
    pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], &attributes, attach_on_thread, (void *)pid)) return -1;
    int successes = 0;
    for (int i = 0; i < THREADS; i++) {
        void *status;
        pthread_join(threads[i], &status);
        successes += status == NULL;
    }
    return successes;
}

/* The sum of the signals that have a handler. */
static int handlers(void) {
    int sum = 0;
    struct sigaction action;
    for (int signal = 1; signal < NSIG; signal++)
        if (!sigaction(signal, NULL, &action) && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN)
            sum += signal;
    return sum;
}

/* Leaves a child that has exited with `code` and has not been waited for. */
static int leave_zombie(int code) {
    pid_t child = fork();
    if (child == 0) _exit(code);
    siginfo_t info;
    return waitid(P_PID, child, &info, WEXITED | WNOWAIT);
}

static int reap(void) {
    int status;
    return waitpid(-1, &status, WNOHANG) > 0 ? WEXITSTATUS(status) : -1;
}

static void print_status(int status) {
    const char *name = rocattach_get_status_name((rocattach_status_t)status);
    const char *text = rocattach_get_status_string((rocattach_status_t)status);
    printf("%s: %s\n", name ? name : "NULL", text ? text : "NULL");
}

static void print_versions(void) {
    uint32_t major = 0, minor = 0, patch = 0;
    rocattach_version_triplet_t triplet = {0, 0, 0};
    int failed = rocattach_get_version(&major, NULL, &patch) | rocattach_get_version(NULL, &minor, NULL) |
                 rocattach_get_version_triplet(&triplet);
    printf("%d %u.%u.%u %u.%u.%u %s %d %d %d\n", failed, major, minor, patch, triplet.major, triplet.minor,
           triplet.patch, ROCATTACH_VERSION_STRING, ROCATTACH_VERSION, ROCATTACH_SOVERSION,
           rocattach_get_version_triplet(NULL));
}

int main(void) {
    char command[32];
    int number;
    while (scanf("%31s %d", command, &number) == 2) {
        if (!strcmp(command, "attach")) printf("%d\n", rocattach_attach(number));
        else if (!strcmp(command, "detach")) printf("%d\n", rocattach_detach(number));
        else if (!strcmp(command, "attach_tree")) printf("%d\n", rocattach_attach_tree(number));
        else if (!strcmp(command, "detach_tree")) printf("%d\n", rocattach_detach_tree(number));
        else if (!strcmp(command, "race")) printf("%d\n", race(number));
        else if (!strcmp(command, "handlers")) printf("%d\n", handlers());
        else if (!strcmp(command, "zombie")) printf("%d\n", leave_zombie(number));
        else if (!strcmp(command, "reap")) printf("%d\n", reap());
        else if (!strcmp(command, "status")) print_status(number);
        else if (!strcmp(command, "versions")) print_versions();
        else return 1;
        fflush(stdout);
    }
    return ROCATTACH_STATUS_LAST != 7;
}
