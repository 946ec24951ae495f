/* deny SYSCALL... -- COMMAND...: runs a command as on a kernel that lacks those system calls. */
#include "seccomp.h"

static const struct {
    const char *name;
    int number;
} known[] = {
    {"ioctl", SYS_ioctl},
    {"ptrace", SYS_ptrace},
    {"process_vm_readv", SYS_process_vm_readv},
    {"process_vm_writev", SYS_process_vm_writev},
    {"setns", SYS_setns},
    {"statx", 332},
    {"pidfd_send_signal", 424},
    {"pidfd_open", 434},
    {"openat2", 437},
    {"faccessat2", 439},
};

static int number_of(const char *name) {
    for (size_t i = 0; i < COUNT(known); i++)
        if (equal(known[i].name, name)) return known[i].number;
    die("deny does not know the system call %s", name);
}

int main(int argc, char **argv) {
    int denied[argc], count = 0;
    for (argv++; *argv && !equal(*argv, "--"); argv++) denied[count++] = number_of(*argv);
    if (!*argv || !*++argv) die("usage: deny SYSCALL... -- COMMAND...");
    install_filter(denied, count, ACTION_ERRNO(ENOSYS), ACTION_ALLOW);
    execvp(*argv, argv);
    die("%s: %s", *argv, strerror(errno));
}
