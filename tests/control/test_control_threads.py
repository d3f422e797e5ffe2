"""`terminate` ends the process in good order, whichever thread steps."""

import pytest
from harness import IS_OLD_TORCH, ask, wait_for

SETUP = """
import asyncio, atexit, contextlib, queue, threading
from concurrent.futures import ThreadPoolExecutor

def train():
    try:
        while True:
            time.sleep(0.005)
            dyn_prof.step()
    finally:
        time.sleep(0.3)  # A checkpoint.
        print("trainer")

def thread(target=train, daemon=True):
    (started := threading.Thread(target=target, daemon=daemon)).start()
    return started

def stubborn():
    with contextlib.suppress(BaseException):
        train()
    while True:
        with contextlib.suppress(BaseException):
            time.sleep(0.005)
            dyn_prof.step()

def pool():
    with ThreadPoolExecutor(1) as workers:
        workers.submit(train)
        workers.submit(lambda: [dyn_prof.step() for _ in iter(int, 1)])
        queue.Queue().get()

def needing_main():
    results = queue.Queue(1)
    def report():
        try:
            train()
        finally:
            for result in range(3):
                results.put(result)
    thread(report)
    while True:
        results.get()

def saving_afterwards():
    with contextlib.suppress(SystemExit):
        train()
    time.sleep(3)
    print("saved")

def in_backward():
    from nested_backward import on_autograds_thread
    on_autograds_thread(train)

atexit.register(print, "exit handler")
dyn_prof.init(DIR)
try:
    exec(os.environ["MAIN"])
finally:
    time.sleep(0.3)
    print("main")
"""
IN_ORDER = ["trainer", "main", "exit handler"]
MAINS = {
    "sleep": "thread(); time.sleep(1000)",
    "join": "thread(daemon=False).join()",
    "asyncio": "asyncio.run(asyncio.wait_for(asyncio.to_thread(train), 1000))",
    "future": "ThreadPoolExecutor().submit(train).result()",
    "pool that swallows": "pool()",
    "loop that swallows": "thread(stubborn, daemon=False); time.sleep(1000)",
    "main has ended": "thread(daemon=False)",
    "handlers were reset": "import signal\n"
    "for it in range(signal.SIGRTMIN, signal.SIGRTMAX): signal.signal(it, signal.SIG_DFL)\n"
    "thread().join()",
    "autograd": "in_backward()",
    "main is needed": "needing_main()",
}


@pytest.mark.parametrize("main", MAINS)
def test_the_process_ends_with_its_finally_blocks_and_its_status(job, main):
    if main == "autograd" and IS_OLD_TORCH:
        pytest.skip("this torch turns an exception from so deep a pass into a SystemError")
    process = job.script(SETUP, {"MAIN": MAINS[main]})
    job.wait_until_stepping(1)
    if main == "main has ended":
        wait_for(lambda: "main" in process.output)
    ask("terminate", job.dir, "--yes", "--exit-code", 7)
    lines = [it for it in process.finish(7).splitlines() if not it.startswith("dyn_prof ")]
    assert lines == (["main", "trainer", "exit handler"] if main == "main has ended" else IN_ORDER)


def test_a_failure_on_the_way_out_shows_in_the_status(job):
    process = job.script(SETUP + "    1 / 0", {"MAIN": MAINS["sleep"]})
    job.wait_until_stepping(1)
    ask("terminate", job.dir, "--yes")
    assert "ZeroDivisionError" in process.finish(1)


def test_the_jobs_own_status_stands(job):
    process = job.script(SETUP + "    sys.exit(3)", {"MAIN": MAINS["join"]})
    job.wait_until_stepping(1)
    ask("terminate", job.dir, "--yes")
    process.finish(3)


def test_a_thread_that_catches_the_exit_may_still_save(job):
    process = job.script(SETUP, {"MAIN": "thread(saving_afterwards, daemon=False).join()"})
    job.wait_until_stepping(1)
    ask("terminate", job.dir, "--yes", "--exit-code", 7)
    assert "saved" in process.finish(7)
