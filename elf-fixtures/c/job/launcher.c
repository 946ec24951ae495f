/* launcher N JOB [OPTION...]: like torchrun, no ROCm process itself, but the parent of N.
 *
 * `rank R COMMAND` goes to one worker. Any other command goes to all of them, and is answered
 * with their common answer, or else with the first that differs. */
#include "common.h"

#define LIFELINE 98

static struct worker {
    FILE *commands, *answers;
} *workers;
static int worker_count;

static void start_worker(int rank, int argc, char **argv) {
    int commands[2], answers[2];
    if (pipe2(commands, O_CLOEXEC) || pipe2(answers, O_CLOEXEC)) die("pipe: %s", strerror(errno));
    pid_t child = fork();
    if (child < 0) die("fork: %s", strerror(errno));
    if (child == 0) {
        char number[16], lifeline[32], **arguments = calloc(argc + 2, sizeof *arguments);
        snprintf(number, sizeof number, "%d", rank);
        setenv("RANK", number, 1);
        setenv("LOCAL_RANK", number, 1);
        snprintf(number, sizeof number, "%d", worker_count);
        setenv("WORLD_SIZE", number, 1);

        snprintf(lifeline, sizeof lifeline, "--lifeline=%d", LIFELINE);
        memcpy(arguments, argv, argc * sizeof *argv);
        arguments[argc] = lifeline;
        dup2(0, LIFELINE);
        dup2(commands[0], 0);
        dup2(answers[1], 1);
        execv(arguments[0], arguments);
        die("%s: %s", arguments[0], strerror(errno));
    }
    close(commands[0]);
    close(answers[1]);
    workers[rank] = (struct worker){fdopen(commands[1], "w"), fdopen(answers[0], "r")};
}

/* The caller frees the line. */
static char *hear(int rank) {
    char *line = NULL;
    size_t capacity = 0;
    if (getline(&line, &capacity, workers[rank].answers) < 0) {
        free(line);
        return strdup("gone");
    }
    line[strcspn(line, "\n")] = 0;
    return line;
}

static char *ask(int rank, const char *command) {
    if (rank < 0 || rank >= worker_count) return strdup("no such rank");
    fprintf(workers[rank].commands, "%s\n", command);
    fflush(workers[rank].commands);
    return hear(rank);
}

static char *ask_all(const char *command) {
    char *first = ask(0, command), *different = NULL;
    for (int rank = 1; rank < worker_count; rank++) {
        char *answer = ask(rank, command);
        if (!different && !equal(answer, first) &&
            asprintf(&different, "rank 0: %s; rank %d: %s", first, rank, answer) < 0)
            die("out of memory");
        free(answer);
    }
    if (different) free(first);
    return different ? different : first;
}

int main(int argc, char **argv) {
    if (argc < 3) die("usage: launcher N JOB [OPTION...]");
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    worker_count = atoi(argv[1]);
    workers = calloc(worker_count, sizeof *workers);
    for (int rank = 0; rank < worker_count; rank++) start_worker(rank, argc - 2, argv + 2);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_IGN);

    reply("process launcher %d", getpid());
    for (int rank = 0; rank < worker_count; rank++)
        for (char *line; !equal(line = hear(rank), "ready"); free(line)) {
            if (equal(line, "gone")) die("rank %d did not start", rank);
            reply("%s", line);
        }
    reply("ready");

    for (char *line; (line = read_line());) {
        char *rest = (char *)after(line, "rank ");
        int rank = rest ? atoi(next_word(&rest)) : 0;
        char *answer = rest ? ask(rank, rest) : ask_all(line);
        reply("%s", answer);
        free(answer);
        if (equal(next_word(&line), "exit")) break;
    }
    for (int rank = 0; rank < worker_count; rank++) fclose(workers[rank].commands);
    while (wait(NULL) > 0) {}
}
