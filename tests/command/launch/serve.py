"""A server of vLLM's shape: it opens libtorch globally, and spawns an engine, which spawns a manager and workers."""
import ctypes, multiprocessing, os, sys

torch = ctypes.CDLL(os.environ["LIBTORCH"], ctypes.RTLD_LOCAL if "local" in sys.argv else ctypes.RTLD_GLOBAL)
torch.allow_tracing()
spawn = multiprocessing.get_context("spawn")


def retitle(title):
    import setproctitle
    if "untitled" not in sys.argv:
        setproctitle.setproctitle(title)


def worker(rank, parent):
    retitle(f"VLLM::Worker_TP{rank}")
    torch.use_gpu()
    parent.send("ready")
    parent.recv()


def start(target, *arguments):
    ours, theirs = spawn.Pipe()
    spawn.Process(target=target, args=(*arguments, theirs)).start()
    return ours


def engine(parent):
    retitle("VLLM::EngineCore")
    with spawn.Manager():
        workers = [start(worker, rank) for rank in range(2)]
        parent.send([pipe.recv() for pipe in workers])
        parent.recv()


if __name__ == "__main__":
    pipe = start(engine)
    pipe.recv()
    print("serving", file=sys.stderr, flush=True)
    pipe.recv()
