"""However a rank ends, its history says how, and it ends as it would have."""

import os
import signal
from pathlib import Path

import pytest
from harness import ask, command, wait_for

SETUP = """
    import atexit, ctypes, resource, signal, threading
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    def end():
        {}

    def train():
        dyn_prof.init(DIR)
        for _ in range(7):
            dyn_prof.step()
        end()
"""
# The code, the process's status, and how its end is told.
ENDINGS = {
    "exception": ("raise ValueError('bad batch')", 1, "raised ValueError: bad batch"),
    "unprintable": ("raise Unprintable", 1, "raised Unprintable"),
    "own hook": ("sys.excepthook = lambda *_: os._exit(5); 1 / 0", 5, "raised ZeroDivisionError"),
    "shutdown": ("exec('try: 1 / 0\\nfinally: dyn_prof.shutdown()')", 1, "raised ZeroDivision"),
    "return": ("pass", 0, "ended normally"),
    "sys.exit": ("sys.exit(3)", 3, "exited with status 3"),
    "os._exit": ("os._exit(4)", 4, "exited with status 4"),
    "SIGTERM": ("os.kill(os.getpid(), 15)", -signal.SIGTERM, "was ended by SIGTERM"),
    "SIGSEGV": ("ctypes.string_at(8)", -signal.SIGSEGV, "was ended by SIGSEGV"),
    "SIGABRT": ("os.abort()", -signal.SIGABRT, "was ended by SIGABRT"),
    "SIGBUS": ("signal.raise_signal(signal.SIGBUS)", -signal.SIGBUS, "was ended by SIGBUS"),
    "restored": (
        "signal.signal(10, signal.signal(10, print)); signal.raise_signal(10)",
        -signal.SIGUSR1,
        "was ended by SIGUSR1",
    ),
}


def ends(job):
    return [end for it in ask("explain", job.dir, expect=None)["attempts"] for end in it["ends"]]


@pytest.mark.parametrize("name", ENDINGS)
def test_the_ending_is_recorded_and_the_status_kept(job, name):
    code, status, text = ENDINGS[name]
    job.run(SETUP.format(code) + "    train()", expect=status)
    [end] = ends(job)
    assert (end["step"], end["text"][: len(text)]) == (7, text)
    if end["how"] in ("signal", "exception"):
        assert "end" in [it["function"] for it in end["frames"]]
    if name == "exception":
        assert 'raised ValueError: "bad batch"' in job.logs()


def test_an_exception_is_on_disk_while_threads_are_waited_for(job):
    code = "threading.Thread(target=sys.stdin.read).start(); raise KeyError('lost')"
    process = job.script(SETUP.format(code) + "    train()")
    wait_for(lambda: any(b"KeyError" in it.read_bytes() for it in job.dir.glob("history/*")))
    process.kill()
    process.wait()
    assert ends(job)[0]["frames"][0]["function"] == "end"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_torch_started_keeps_its_exception(job, method):
    code = f"""
    import torch.multiprocessing

    def run(rank):
        train()

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(run, start_method={method!r})
    """
    job.run(SETUP.format("raise ValueError('bad batch')") + code, expect=1)
    [end] = ends(job)
    assert (end["text"], end["frames"][0]["function"]) == ("raised ValueError: bad batch", "end")
    assert "left the job" in job.logs()


def test_a_rank_is_seen_until_its_last_exit_handler_has_run(job):
    code = """
    @atexit.register
    def close_down():
        print("closing")
        sys.stdin.read()

    train()
    """
    process = job.script(SETUP.format("pass") + code)
    wait_for(lambda: "closing" in process.output)
    assert "close_down" in command("stacks", job.dir).stdout
    process.finish()
    assert "left the job" in job.logs()
    assert not job.segments()


@pytest.fixture
def small_cgroup():
    """A child of this process's own memory cgroup, with room for 200 MiB."""
    groups = dict(it.split(":", 2)[1:] for it in Path("/proc/self/cgroup").read_text().split())
    root, limit = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    path = Path("/sys/fs/cgroup", root, groups[root].lstrip("/"), f"dyn_prof-test-{os.getpid()}")
    try:
        path.mkdir()
    except OSError as error:
        pytest.skip(f"no cgroup can be made: {error}")
    try:
        if not (path / limit).exists() or len(Path("/proc/swaps").read_text().splitlines()) > 1:
            pytest.skip("a cgroup's memory cannot be limited, or it would swap")
        (path / limit).write_text(str(200 << 20))
        yield path
    finally:
        path.rmdir()


def test_the_oom_killer_is_named(small_cgroup, job):
    enter = f"    open('{small_cgroup}/cgroup.procs', 'w').write(str(os.getpid()))\n"
    code = SETUP.format("sys.stdin.read(); b'x' * (400 << 20)") + enter + "    train()"
    process = job.script(code)
    wait_for(lambda: any(it.stat().st_size for it in job.dir.glob("history/*")))
    process.finish(-signal.SIGKILL)
    assert ends(job)[0]["how"] == "oom_killer"
