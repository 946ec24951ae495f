/* Loads and maps files on command. Paths are in hexadecimal, and a handle is dlopen's.
 *
 *   dlopen PATH, dlmopen PATH, bias HANDLE, dlsym HANDLE NAME, call ADDRESS,
 *   mmap PATH OFFSET LENGTH PROTECTION ADDRESS, chdir PATH, errno */
#include "common.h"

#include <link.h>

static const char *take_path(char **rest) {
    char *path = next_word(rest), *out = path;
    for (const char *in = path; in[0] && in[1]; in += 2)
        *out++ = strtol((char[]){in[0], in[1], 0}, NULL, 16);
    *out = 0;
    return path;
}

static uintptr_t take_number(char **rest) { return strtoull(next_word(rest), NULL, 0); }

static void reply_address(const void *address) { reply("0x%lx", (unsigned long)address); }

static void open_library(char *rest) {
    void *handle = dlopen(take_path(&rest), RTLD_NOW | RTLD_LOCAL);
    if (!handle) die("%s", dlerror());
    reply_address(handle);
}

static void open_in_new_namespace(char *rest) {
#ifdef __GLIBC__
    void *handle = dlmopen(LM_ID_NEWLM, take_path(&rest), RTLD_NOW);
    if (!handle) die("%s", dlerror());
    reply_address(handle);
#else
    die("only glibc has dlmopen");
#endif
}

static void change_directory(char *rest) {
    if (chdir(take_path(&rest))) die("chdir: %s", strerror(errno));
    reply("ok");
}

static void find_errno(void) {
    char *thread;
    __asm__("mov %%fs:0, %0" : "=r"(thread));
    reply("%ld", (long)((char *)&errno - thread));
}

static void find_bias(char *rest) {
    struct link_map *map;
    if (dlinfo((void *)take_number(&rest), RTLD_DI_LINKMAP, &map)) die("%s", dlerror());
    reply_address((void *)map->l_addr);
}

static void find_symbol(char *rest) {
    void *handle = (void *)take_number(&rest);
    reply_address(dlsym(handle, rest));
}

static void map_file(char *rest) {
    int file = open(take_path(&rest), O_RDONLY);
    off_t offset = take_number(&rest);
    size_t length = take_number(&rest);
    int protection = take_number(&rest);
    void *wanted = (void *)take_number(&rest);
    void *address = mmap(wanted, length, protection, MAP_PRIVATE, file, offset);
    if (address == MAP_FAILED) die("mmap: %s", strerror(errno));
    if (wanted && address != wanted) die("mmap: %p is taken", wanted);
    close(file);
    reply_address(address);
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    reply("ready");
    for (char *rest; (rest = read_line());) {
        const char *verb = next_word(&rest);
        if (equal(verb, "dlopen")) open_library(rest);
        else if (equal(verb, "dlmopen")) open_in_new_namespace(rest);
        else if (equal(verb, "chdir")) change_directory(rest);
        else if (equal(verb, "errno")) find_errno();
        else if (equal(verb, "bias")) find_bias(rest);
        else if (equal(verb, "dlsym")) find_symbol(rest);
        else if (equal(verb, "call")) reply("%d", ((int (*)(void))take_number(&rest))());
        else if (equal(verb, "mmap")) map_file(rest);
        else die("unknown command %s", verb);
    }
}
