"""Hung jobs: the overdue mark, and `dyn-prof stacks`."""

import json
import os
import sys
from pathlib import Path

import dyn_prof
import pytest
from harness import JOBS, OtherHost, ask, command, torchrun, wait_for

# More interpreters to read the stacks of, separated as in PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("OTHER_PYTHONS", "").split(os.pathsep))]

CHURN = """
import os, select, sys, threading
import dyn_prof

def numbers(depth):
    yield from numbers(depth - 1) if depth else range(50)

def work():
    exec("sum(numbers(10))")

def churn():
    while True:
        threads = [threading.Thread(target=work) for _ in range(8)]
        for call in (threading.Thread.start, threading.Thread.join):
            list(map(call, threads))

assert dyn_prof.init(os.environ["DIR"])
for _ in range(3):
    threading.Thread(target=churn, daemon=True).start()
while not select.select([sys.stdin], [], [], 0.001)[0]:
    work()
    dyn_prof.step()
"""


@pytest.fixture(params=PYTHONS)
def python(request, job):
    """Starts an interpreter that can import this build, and waits until it steps."""

    def start(*arguments):
        env = {"PYTHONPATH": str(Path(dyn_prof.__file__).parent.parent)}
        process = job.spawn(request.param, *arguments, env=env)
        job.wait_until_stepping(1)
        return process

    return start


def functions(stack):
    return [frame["function"] for frame in stack["frames"]]


def test_stacks_are_what_python_itself_sees(job, python):
    python(JOBS / "stuck.py")

    def all_have_stopped():
        text = command("stacks", job.dir).stdout
        ends = ("generated (🧵\\u{1b}[2J.py:2)\n", ", 41 times\n", "étapes")
        return all(it in text for it in ends)

    def agrees():
        seen = json.loads((job.workdir / "seen.json").read_text())
        main, *others = ask("stacks", job.dir)["ranks"][0]["threads"]
        return main["main"] and seen == {str(it["ident"]): it["frames"] for it in others}

    wait_for(all_have_stopped)
    wait_for(agrees)


def test_threads_that_come_and_go_neither_crash_the_job_nor_hide_the_main_one(job, python):
    process = python("-c", CHURN)
    for _ in range(25):
        main, *others = ask("stacks", job.dir)["ranks"][0]["threads"]
        assert main["main"]
        assert main["partial"] or functions(main)[-1] == "<module>"
        assert sum("churn" in functions(it) or it["partial"] for it in others) >= 3
    process.finish()


def test_a_rank_that_holds_the_gil_in_c_answers_though_its_io_thread_is_stuck_too(job):
    job.script("""
        import ctypes, threading

        def placement(self):
            # Until the job steps, the I/O thread keeps asking for its rank.
            if threading.current_thread() is not threading.main_thread():
                asked.set()
                threading.Event().wait()

        def hold_the_gil():
            print("holding")
            pause()

        asked, pause = threading.Event(), ctypes.PyDLL(None).pause
        dyn_prof._frameworks.Frameworks.placement = placement
        assert dyn_prof.init(DIR)
        asked.wait()
        hold_the_gil()
    """)
    wait_for(lambda: "holding" in job.processes[0].output)
    main, io_thread = ask("stacks", job.dir)["groups"]
    assert functions(main) == ["hold_the_gil", "<module>"]
    assert "placement" in functions(io_thread)


def test_the_rank_stuck_before_an_all_reduce_is_singled_out_and_both_go_overdue(job):
    code = """
        import threading
        import torch, torch.distributed as dist

        def load_batch(step):
            if step == 20 and dist.get_rank() == 1:
                while not dyn_prof.status()["overdue"]:
                    time.sleep(0.05)
                print("knows that it is overdue")
                threading.Event().wait()

        dist.init_process_group("gloo")
        assert dyn_prof.init(DIR)
        for step in range(21):
            load_batch(step)
            assert not dyn_prof.status()["overdue"]
            dist.all_reduce(torch.ones(4))
            dyn_prof.step()
    """
    process = job.script(code, launcher=torchrun(2))
    wait_for(lambda: "knows that it is overdue" in process.output)
    wait_for(lambda: [it["overdue"] for it in job.ranks()] == [True, True])
    assert "\noverdue: ranks 0-1, in step 20 for " in command("status", job.dir).stdout

    answer = ask("stacks", job.dir)
    stuck, waiting = answer["groups"][:2]
    assert answer["odd_ranks"] == stuck["ranks"] == [1]
    assert "load_batch" in functions(stuck)
    assert "all_reduce" in functions(waiting)

    process.destroy()
    assert ask("stacks", job.dir, "--id", answer["id"]) == answer
    assert "odd one out: rank 1;" in command("stacks", job.dir, "--last").stdout


def test_ranks_that_do_not_answer_are_named_and_the_rest_are_shown(job):
    job.loop(ranks=[0])
    job.loop(ranks=[1])[0].suspend()
    OtherHost(job, rank=7).fall_silent()

    def answer_of_rank_0():
        answer = ask("stacks", job.dir, "--timeout", "1s", expect=1)
        return answer["ranks"] and answer

    answer = wait_for(answer_of_rank_0)
    stopped, far = answer["missing"]
    assert [it["rank"] for it in (*answer["ranks"], stopped, far)] == [0, 1, 7]
    assert "may be stopped" in stopped["reason"]
    assert "far has been silent" in far["reason"]
    assert not list((job.dir / "inbox").glob("*.json"))


def test_saved_stacks_that_are_absent_or_damaged_are_a_bad_answer(job):
    job.loop()
    assert "no stacks are saved in" in ask("stacks", job.dir, "--last", expect=1)["error"]
    saved = ask("stacks", job.dir)["id"]
    unknown = ask("stacks", job.dir, "--id", "20260314-091500-123-5f3a9c1e", expect=1)
    assert saved in unknown["error"]

    path = job.dir / "stacks" / saved / "rank0.stacks.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    assert "newer dyn_prof" in ask("stacks", job.dir, "--last", expect=1)["warnings"][0]
