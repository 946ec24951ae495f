/* The commands that every job answers, each with one line. */
#include "job.h"

#include <poll.h>

/* Spaces, control bytes, non-ASCII bytes and % become %XX. */
static void print_escaped(const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        printf(*byte <= ' ' || *byte > '~' || *byte == '%' ? "%%%02x" : "%c", *byte);
}

static void print_variable(const char *name) {
    const char *value = getenv(name);
    fputs(value ? "=" : "unset", stdout);
    print_escaped(value ? value : "");
    reply("%s", "");
}

void print_environment(void) {
    for (char **entry = environ; entry && *entry; entry++) {
        if (entry != environ) putchar(' ');
        print_escaped(*entry);
    }
    reply("%s", "");
}

static void *echo(void *argument) { return argument; }

/* Takes each of the C library's big locks. One that was left held shows as no answer. */
static const char *check(void) {
    for (size_t size = 16; size <= 1 << 16; size *= 4) {
        void *volatile block = malloc(size);
        if (!block) return "malloc failed";
        free(block);
    }

    int status = -1;
    pid_t child = fork();
    if (child == 0) _exit(0);
    if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
        static char failure[96];
        snprintf(failure, sizeof failure, "fork failed: child %d, status %#x, errno %d", child, status, errno);
        return failure;
    }

    void *library = dlopen("librocprofiler-register.so.0", RTLD_NOW);
    if (!library || dlclose(library)) return "dlopen failed";

    void *result = NULL;
    pthread_join(start_thread(echo, &status), &result);
    return result == &status ? "ok" : "thread failed";
}

/* attach TOOL [NAME=VALUE...], where the tool may be NULL. No variables pass a NULL buffer. */
static int attach_to_self(char *arguments) {
    const char *tool = next_word(&arguments);
    uint32_t pairs = 0;
    char *buffer = malloc(sizeof pairs + strlen(arguments) + 1), *end = buffer + sizeof pairs;
    for (char *pair; *(pair = next_word(&arguments)); pairs++) {
        char *name = end;
        end = stpcpy(name, pair) + 1;
        if (!strchr(name, '=')) die("'%s' is not NAME=VALUE", name);
        *strchr(name, '=') = 0;
    }
    memcpy(buffer, &pairs, sizeof pairs);
    int code = rocprofiler_register_attach(pairs ? buffer : NULL, equal(tool, "NULL") ? NULL : tool);
    free(buffer);
    return code;
}

static int set_variable(char *arguments) {
    const char *name = next_word(&arguments);
    return setenv(name, arguments, 1);
}

static void reply_outcome(int result) { reply("%s", result ? strerror(errno) : "ok"); }

static void call_function(const char *name) {
    int (*function)(void) = dlsym(RTLD_DEFAULT, name);
    if (function) reply("%d", function());
    else reply("undefined");
}

static char *next_command(void) {
    if (option("never-sleep"))
        while (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) < 1) {}
    return read_line();
}

void serve_commands(void) {
    if (option("never-sleep")) setvbuf(stdin, NULL, _IONBF, 0);
    for (char *rest; (rest = next_command());) {
        const char *verb = next_word(&rest);
        if (equal(verb, "ping")) reply("%s", worker_advances() ? "pong" : "the worker is stuck");
        else if (equal(verb, "hang")) reply("%s", hang_worker(rest) ? "ok" : "the worker is stuck");
        else if (equal(verb, "check")) reply("%s", check());
        else if (equal(verb, "getenv")) print_variable(rest);
        else if (equal(verb, "setenv")) reply_outcome(set_variable(rest));
        else if (equal(verb, "unsetenv")) reply_outcome(unsetenv(rest));
        else if (equal(verb, "clearenv")) reply_outcome(clearenv());
        else if (equal(verb, "seteuid")) reply_outcome(seteuid(geteuid()));
        else if (equal(verb, "dispositions")) print_dispositions(), reply("%s", "");
        else if (equal(verb, "handle-sigterm")) checkpoint_on_sigterm(), reply("ok");
        else if (equal(verb, "signal")) set_disposition(rest), reply("ok");
        else if (equal(verb, "block")) block_signal(atoi(rest)), reply("ok");
        else if (equal(verb, "hold")) hold_variable(rest), reply("ok");
        else if (equal(verb, "held")) reply("%s", is_held_variable_intact() ? "intact" : "overwritten");
        else if (equal(verb, "load-kernel")) runtime_load_kernel(), reply("ok");
        else if (equal(verb, "run")) run_program(rest);
        else if (equal(verb, "child-environ")) ask_new_child("--print-environ");
        else if (equal(verb, "child-inherits")) ask_new_child("--print-inheritance");
        else if (equal(verb, "start-child")) start_second_job();
        else if (equal(verb, "child")) ask_second_job(rest);
        else if (equal(verb, "exec")) become_new_job();
        else if (equal(verb, "start-loop")) start_loop(rest), reply("ok");
        else if (equal(verb, "loop")) report_loop(rest);
        else if (equal(verb, "event-waits")) reply("%d ended", event_wait_returns());
        else if (equal(verb, "call")) call_function(rest);
        else if (equal(verb, "environ")) print_environment();
        else if (equal(verb, "dlsym")) reply("0x%lx", (unsigned long)dlsym(RTLD_DEFAULT, rest));
        else if (equal(verb, "dlopen")) reply("%s", dlopen(rest, RTLD_NOW) ? "ok" : dlerror());
        else if (equal(verb, "init")) runtime_start(), reply("ready");
        else if (equal(verb, "gpu")) reply("%s", runtime_gpu());
        else if (equal(verb, "register")) reply("%d", register_table(rest));
        else if (equal(verb, "attach")) reply("%d", attach_to_self(rest));
        else if (equal(verb, "detach")) reply("%d", rocprofiler_register_detach());
        else if (equal(verb, "exit")) reply("bye"), exit(atoi(rest));
        else if (equal(verb, "_exit")) reply("bye"), _exit(atoi(rest));
        else if (!victim_command(verb, rest)) reply("unknown command %s", verb);
    }
}
