"""The shared memory is damaged, or those who share it misbehave. Requests are still answered."""

import os
import random
import signal

import pytest
from harness import wait_for


def overwrite(fill):
    def damage(path):
        with path.open("r+b") as file:
            file.write(fill(path.stat().st_size))

    return damage


DAMAGE = {
    "garbage": overwrite(random.Random(0).randbytes),
    "ones": overwrite(lambda size: b"\xff" * size),
    "zeros": overwrite(bytes),
    "truncated": lambda path: os.truncate(path, 0),
    "halved": lambda path: os.truncate(path, path.stat().st_size // 2),
    "removed": os.remove,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_job_outlives_damage_to_its_segment(job, damage):
    processes = job.loop(ranks=2)
    job.profile()
    [segment] = job.segments()
    DAMAGE[damage](segment)
    if damage not in ("removed", "halved"):
        wait_for(lambda: all("the shared memory" in it.output for it in processes))

    wait_for(lambda: [rank["rank"] for rank in job.ranks()] == [0, 1])
    assert [it["outcome"] for it in job.profile()] == ["done"] * 2
    job.save(start_step=-1)
    assert [it["outcome"] for it in job.receipts(6)] == ["done"] * 6
    for process in processes:
        process.finish()


def test_a_bus_error_of_the_jobs_own_still_ends_it(job):
    code = """
        import mmap
        dyn_prof.init(DIR)
        with open("data", "w+b") as file:
            file.truncate(4096)
            memory = mmap.mmap(file.fileno(), 4096)
            file.truncate(0)
            memory[0]
    """
    output = job.run(code, env={"PYTHONFAULTHANDLER": "1"}, expect=-signal.SIGBUS)
    assert "Fatal Python error: Bus error" in output


def test_another_rank_stands_in_for_a_stopped_monitor(job):
    [monitor] = job.loop(ranks=[0])
    job.loop(ranks=[1])
    monitor.suspend()
    job.save(start_step=-1)
    assert [(it["rank"], it["outcome"]) for it in job.receipts(1)] == [(1, "done")]

    monitor.send_signal(signal.SIGCONT)
    job.receipts(2)
    job.profile()
    assert [(it["rank"], it["outcome"]) for it in job.receipts()] == [(0, "done"), (1, "done")] * 2


def test_no_step_is_lost_between_threads_that_step_at_once(job):
    job.run("""
        import threading
        from inside import *

        class Yielding(dyn_prof.Probe):
            def __init__(self, capture):
                pass

            def step(self, step):
                time.sleep(0.0001)  # Lets the other thread in.

        dyn_prof.init(DIR, backend=Yielding)
        begin(active=500)
        work = lambda: [dyn_prof.step() for _ in range(1000)]
        threads = [threading.Thread(target=work) for _ in range(2)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        assert dyn_prof.status()["step"] == 2000
        assert {f"step {it}" for it in range(500)} <= names_in(settle())
    """)
