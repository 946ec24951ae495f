/* Changes its environment on command. With -DUSES_ENVIRON it names `environ` itself, and so gets a
 * copy relocation for it.
 *
 *   setenv NAME VALUE, unsetenv NAME, getenv NAME, clearenv, truncate INDEX, retitle,
 *   fill COUNT LENGTH, address */
#include "common.h"

#ifdef USES_ENVIRON
#define ENVIRON environ
#else
#define ENVIRON (*(char ***)dlsym(RTLD_DEFAULT, "environ"))
#endif

/* As setproctitle does: moves the variables to the heap and overwrites the originals. */
static void retitle(void) {
    size_t count = 0;
    while (ENVIRON[count]) count++;
    char **old = ENVIRON, **moved = calloc(count + 1, sizeof *moved);
    for (size_t i = 0; i < count; i++) moved[i] = strdup(old[i]);
    ENVIRON = moved;
    for (size_t i = 0; i < count; i++) memset(old[i], 0, strlen(old[i]));
}

/* Makes the environment COUNT entries of LENGTH bytes, all `F=xx...`. */
static void fill(char *rest) {
    size_t count = atol(next_word(&rest)), length = atol(rest);
    char *entry = calloc(length + 1, 1), **array = calloc(count + 1, sizeof *array);
    memcpy(memset(entry, 'x', length), "F=", 2);
    for (size_t i = 0; i < count; i++) array[i] = entry;
    ENVIRON = array;
}

static const char *change(const char *verb, char *rest) {
    if (equal(verb, "setenv")) {
        const char *name = next_word(&rest);
        setenv(name, rest, 1);
    } else if (equal(verb, "unsetenv")) unsetenv(rest);
    else if (equal(verb, "clearenv")) clearenv();
    else if (equal(verb, "truncate")) ENVIRON[atoi(rest)] = NULL;
    else if (equal(verb, "retitle")) retitle();
    else if (equal(verb, "fill")) fill(rest);
    else die("unknown command %s", verb);
    return "ok";
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    reply("ready");
    for (char *rest; (rest = read_line());) {
        const char *verb = next_word(&rest);
        if (equal(verb, "address")) reply("%lu", (unsigned long)&ENVIRON);
        else if (equal(verb, "getenv")) reply("%s", getenv(rest) ? getenv(rest) : "unset");
        else reply("%s", change(verb, rest));
    }
}
