/* The programs that a job starts, or becomes. */
#include "job.h"

#define SELF "/proc/thread-self/exe"

static FILE *child_commands, *child_answers;

/* The child's pid, or -1 with the errno of its exec. */
static pid_t start_program(const char *path, char *const *words, int input, int output) {
    int failure[2], error = 0;
    if (pipe2(failure, O_CLOEXEC)) die("pipe: %s", strerror(errno));
    pid_t child = fork();
    if (child < 0) die("fork: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(input, 0);
        dup2(output, 1);
        execv(path, words);
        _exit(write(failure[1], &errno, sizeof errno) > 0 ? 127 : 126);
    }
    close(failure[1]);
    bool failed = read(failure[0], &error, sizeof error) > 0;
    close(failure[0]);
    if (!failed) return child;
    waitpid(child, NULL, 0);
    errno = error;
    return -1;
}

void run_program(char *command_line) {
    char *words[32] = {0};
    for (size_t i = 0; *command_line && i < COUNT(words) - 1; i++) words[i] = next_word(&command_line);
    int status;
    pid_t child = start_program(words[0], words, 0, 2);
    if (child < 0 || waitpid(child, &status, 0) < 0) reply("errno %d", errno);
    else if (WIFSIGNALED(status)) reply("signal %d", WTERMSIG(status));
    else reply("exit %d", WEXITSTATUS(status));
}

void ask_new_child(char *question) {
    pid_t child = start_program(SELF, (char *[]){"job", question, NULL}, 0, 1);
    if (child < 0) reply("errno %d", errno);
    else waitpid(child, NULL, 0);
}

void print_inheritance(void) {
    printf("mask %llx descriptors", (unsigned long long)signal_mask());
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf(" %d", descriptor);
    fputs(" dispositions ", stdout);
    print_dispositions();
    reply("%s", "");
}

static const char *hear_child(void) {
    static char *line;
    static size_t capacity;
    if (getline(&line, &capacity, child_answers) < 0) return "gone";
    line[strcspn(line, "\n")] = 0;
    return line;
}

void start_second_job(void) {
    int commands[2], answers[2];
    if (pipe2(commands, O_CLOEXEC) || pipe2(answers, O_CLOEXEC)) die("pipe: %s", strerror(errno));
    pid_t child = start_program(SELF, (char *[]){"job", "--only-ready", NULL}, commands[0], answers[1]);
    if (child < 0) die("exec: %s", strerror(errno));
    close(commands[0]);
    close(answers[1]);
    child_commands = fdopen(commands[1], "w");
    child_answers = fdopen(answers[0], "r");
    if (equal(hear_child(), "ready")) reply("%d", child);
    else reply("gone");
}

void ask_second_job(const char *command) {
    if (!child_commands) die("no second job was started");
    fprintf(child_commands, "%s\n", command);
    fflush(child_commands);
    reply("%s", hear_child());
}

void become_new_job(void) {
    execv(SELF, (char *[]){"job", "--only-ready", NULL});
    reply("errno %d", errno);
}
