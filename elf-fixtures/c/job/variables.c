/* Threads that use the environment all the time, and notice when it fails them. */
#include "job.h"

#define MOST_ADDED 4000

static atomic_long reads, wrong_reads;
static atomic_long writes, lost_writes, added;
static atomic_long forks, hung_children;

static bool has_value(const char *name, const char *expected) {
    const char *value = getenv(name);
    return value && equal(value, expected);
}

static void *read_variables(void *unused) {
    prctl(PR_SET_NAME, "app-getenv");
    for (;; reads++)
        if (!has_value("STANDIN_PRESENT", "yes") || getenv("STANDIN_ABSENT")) wrong_reads++;
    return NULL;
}

static const char *added_name(char name[static 40], long index) {
    snprintf(name, 40, "STANDIN_ADDED_%ld", index);
    return name;
}

/* The values repeat, because glibc keeps every one for good. */
static void *write_variables(void *unused) {
    char name[40], value[24] = "";
    prctl(PR_SET_NAME, "app-setenv");
    for (;; writes++, sleep_us(20)) {
        if (*value && !has_value("STANDIN_CHANGING", value)) lost_writes++;
        snprintf(value, sizeof value, "%ld", writes % 1000);
        setenv("STANDIN_CHANGING", value, 1);
        if (writes % 4 || added == MOST_ADDED) continue;
        setenv(added_name(name, added), "yes", 1);
        added++;
    }
    return NULL;
}

static bool is_asleep(pid_t process) {
    char path[32], text[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool asleep = read(file, text, sizeof text - 1) > 0 && strstr(text, ") S ");
    close(file);
    return asleep;
}

/* A child has nothing to sleep on but the lock, so a slow one is never taken for a hung one. */
static void *fork_children(void *unused) {
    prctl(PR_SET_NAME, "app-fork");
    for (;; forks++) {
        pid_t child = fork();
        if (child < 0) die("fork: %s", strerror(errno));
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(setenv("STANDIN_CHILD", "yes", 1));
        }
        for (int looks = 0; waitpid(child, NULL, WNOHANG) == 0; sleep_us(100)) {
            looks = is_asleep(child) ? looks + 1 : 0;
            if (looks != 100) continue;
            hung_children++;
            kill(child, SIGKILL);
        }
    }
    return NULL;
}

#define MOST_DEMANDS 64

static const char *changed_name(char name[static 40], long index) {
    snprintf(name, 40, "STANDIN_CHANGED_%ld", index);
    return name;
}

/* For each `c` on one FIFO it changes another variable, for each `a` it adds one, and then it answers. */
static void *write_on_demand(void *unused) {
    int demands = open("demands", O_RDWR | O_CLOEXEC), answers = open("answers", O_RDWR | O_CLOEXEC);
    char demand, name[40];
    while (read(demands, &demand, 1) == 1 && writes < MOST_DEMANDS) {
        setenv(demand == 'c' ? changed_name(name, writes++) : added_name(name, added++), "yes", 1);
        if (write(answers, "", 1) != 1) break;
    }
    die("the demands have ended");
    return NULL;
}

static const char *held, *copy_of_held;

void hold_variable(const char *name) { copy_of_held = strdup(held = getenv(name)); }

bool is_held_variable_intact(void) { return equal(held, copy_of_held); }

void start_loop(const char *name) {
    if (equal(name, "getenv")) {
        setenv("STANDIN_PRESENT", "yes", 1);
        start_thread(read_variables, NULL);
        if (!eventually(reads)) die("the reading thread did not start");
    } else if (equal(name, "setenv")) {
        start_thread(write_variables, NULL);
    } else if (equal(name, "fork")) {
        start_thread(fork_children, NULL);
    } else if (equal(name, "on-demand")) {
        for (long index = 0; index < MOST_DEMANDS; index++) setenv(changed_name((char[40]){0}, index), "no", 1);
        if (mkfifo("demands", 0600) || mkfifo("answers", 0600)) die("mkfifo: %s", strerror(errno));
        start_thread(write_on_demand, NULL);
    } else {
        die("unknown loop '%s'", name);
    }
}

static long missing_additions(void) {
    char name[40];
    long missing = 0;
    for (long index = added - 1; index >= 0; index--) missing += !has_value(added_name(name, index), "yes");
    return missing;
}

/* Two more rounds include a whole one that began after the question. */
static bool advances(atomic_long *rounds) {
    long before = *rounds;
    return eventually(*rounds > before + 1);
}

static long missing_changes(void) {
    char name[40];
    long missing = 0;
    for (long index = 0; index < writes; index++) missing += !has_value(changed_name(name, index), "yes");
    return missing;
}

void report_loop(const char *name) {
    bool reading = equal(name, "getenv"), writing = equal(name, "setenv");
    if (equal(name, "on-demand") && writes && added) reply("%ld lost", missing_changes() + missing_additions());
    else if (!advances(reading ? &reads : writing ? &writes : &forks)) reply("stuck");
    else if (reading) reply("%ld wrong", wrong_reads);
    else if (writing) reply("%ld lost", lost_writes + missing_additions());
    else reply("%ld hung", hung_children);
}
