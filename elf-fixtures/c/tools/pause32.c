/* A 32-bit program without a C library. It says `ready` and waits until its stdin closes. */
enum { EXIT = 1, READ = 3, WRITE = 4, PRCTL = 172 };
enum { SET_PTRACER = 0x59616d61, ANY = -1 };

static int system_call(int number, int first, int second, int third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

void _start(void) {
    static char byte;
    system_call(PRCTL, SET_PTRACER, ANY, 0);
    system_call(WRITE, 1, (int)"ready\n", 6);
    while (system_call(READ, 0, (int)&byte, 1) > 0) {}
    system_call(EXIT, 0, 0, 0);
}
