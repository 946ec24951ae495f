"""A job whose threads compute and read variables, and whose workers retitle themselves."""
import ctypes
import hashlib
import os
import sys
import threading
import time

import setproctitle

ctypes.CDLL(sys.argv[1])
getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
data = [bytes([index]) * 4096 for index in range(256)]
digest = hashlib.sha256(b"".join(data)).digest()
wrong = []


def is_right():
    return hashlib.sha256(b"".join(data)).digest() == digest and getenv(b"PATH") == os.environb[b"PATH"]


def compute():
    while is_right():
        time.sleep(0.001)
    wrong.append(True)


def title_of_a_worker(title):
    reader, writer = os.pipe()
    worker = os.fork()
    if worker == 0:
        setproctitle.setproctitle(title)
        with open("/proc/self/cmdline", "rb") as shown:
            os.write(writer, shown.read().split(b"\0")[0])
        os._exit(0)
    os.waitpid(worker, 0)
    os.close(writer)
    with open(reader) as answer:
        return answer.read()


for _ in range(2):
    threading.Thread(target=compute, daemon=True).start()
print(f"process job {os.getpid()}\nready", flush=True)
for line in sys.stdin:
    verb, _, rest = line.strip().partition(" ")
    if verb == "title":
        print(title_of_a_worker(rest), flush=True)
    else:
        print("pong" if verb == "ping" else "ok" if is_right() and not wrong else "wrong data", flush=True)
