"""SIGTERM ends a job as it would have, once what was being recorded is saved."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ask, numbered, read_trace, steps_of

KILLED = -signal.SIGTERM
SETUP = """
    import ctypes, signal, threading
    from inside import *

    def preempt():
        os.kill(os.getpid(), signal.SIGTERM)

    def is_caught():
        [mask] = [it for it in open("/proc/self/status") if it.startswith("SigCgt")]
        return bool(int(mask.split()[1], 16) >> (signal.SIGTERM - 1) & 1)

    def block_in_c(library=ctypes.CDLL):
        '''No signal ends this. With `PyDLL`, it keeps the GIL.'''
        mutex, lock = ctypes.create_string_buffer(64), library(None).pthread_mutex_lock
        lock(mutex)
        lock(mutex)

    def preempt_in_c(library=ctypes.CDLL):
        library(None).system(f"kill {os.getpid()}; cat".encode())

    dyn_prof.init(DIR)
"""
TORCH = """
    import torch
    model = torch.nn.Linear(4, 4)

    def record_two_steps(**request):
        begin(active=1000, **request)
        for _ in range(2):
            model(torch.ones(4)).sum().backward()
            dyn_prof.step()
"""


def the_saved(job):
    [receipt] = job.receipts()
    assert receipt["outcome"] == "truncated", receipt
    assert "SIGTERM" in receipt["reason"]
    assert receipt["files"]
    assert all(Path(it).exists() for it in receipt["files"])
    return receipt


def test_every_rank_saves_its_steps_and_answers_what_waits(job):
    processes = job.loop(ranks=2)
    ask("profile", job.dir, "--no-wait", "--active", 1_000_000)
    ask("profile", job.dir, "--no-wait", "--start-step", 2_000_000)
    job.wait_until_all("RUNNING")
    for process in processes * 2:
        process.terminate()
    for process in processes:
        assert process.wait() == KILLED
    receipts = job.receipts()
    assert [it["outcome"] for it in receipts] == ["truncated"] * 2 + ["missed"] * 2
    assert all("SIGTERM" in it["reason"] for it in receipts)
    for receipt in receipts[:2]:
        assert numbered(read_trace(receipt), "step ") == steps_of(receipt)


@pytest.mark.parametrize(
    ("request_", "wait"),
    [
        ({}, "preempt_in_c()"),
        ({"profile_memory": True}, "preempt_in_c()"),
        ({"export": "plain"}, "threading.Timer(0, preempt).start(); time.sleep(1000)"),
        ({"profile_memory": True}, "preempt()"),
        ({"task": "dump", "dump": {"level": "mix"}}, "preempt_in_c()"),
        ({"task": "crosscheck"}, "preempt_in_c()"),
    ],
    ids=str,
)
def test_each_task_is_saved_though_its_step_never_ends(job, request_, wait):
    code = f"    record_two_steps(**{request_}); {wait}"
    process = job.script(SETUP + TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "60"})
    assert process.wait() == KILLED
    [receipt] = job.receipts()
    assert receipt["outcome"] == "truncated", receipt
    assert steps_of(receipt)[:2] == [0, 1]
    if receipt["task"] == "profile":
        assert "aten::linear" in {it["name"] for it in read_trace(receipt)["traceEvents"]}
    elif receipt["task"] == "dump":
        assert json.loads(Path(receipt["files"][0]).read_text())["complete"]
    else:
        assert receipt["checked"] > 0


def test_a_job_that_keeps_the_gil_still_leaves_its_steps(job):
    code = """
    record_two_steps()
    preempt_in_c(ctypes.PyDLL)
    """
    process = job.script(SETUP + TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "6"})
    assert process.wait() == KILLED
    receipt = the_saved(job)
    assert numbered(read_trace(receipt), "step ") == [0, 1, 2]
    assert any("only steps, markers" in it for it in receipt["warnings"])


@pytest.mark.parametrize("call", ["stop", "finish"])
def test_a_backend_that_hangs_does_not_keep_the_job_alive(job, call):
    code = f"""
    class Stuck(dyn_prof.Probe):
        def __init__(self, capture):
            pass

        def {call}(self):
            preempt()
            block_in_c(ctypes.PyDLL)

    dyn_prof.shutdown()
    dyn_prof.init(DIR, backend=Stuck)
    begin()
    step_until(lambda: False)
    """
    job.run(SETUP + code, env={"DYN_PROF_EXIT_TIMEOUT": "0.2"}, expect=KILLED)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "failed"
    assert "gave up" in receipt["reason"]


def test_a_paused_rank_saves_its_capture(job):
    [process] = job.loop()
    ask("profile", job.dir, "--no-wait", "--active", 1_000_000)
    job.wait_until_all("RUNNING")
    ask("pause", job.dir)
    process.terminate()
    assert process.wait() == KILLED
    the_saved(job)


def test_without_the_recorder_nothing_is_caught_outside_a_capture_or_in_a_child(job):
    code = """
    assert not is_caught()
    begin()
    assert is_caught() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if not os.fork():
        is_caught() or preempt()
        os._exit(0)
    assert os.wait()[1] == signal.SIGTERM
    assert settle()["outcome"] == "done"
    assert not is_caught()
    """
    job.run(SETUP + code, env={"DYN_PROF_RECORDER": "off"})


@pytest.mark.parametrize("order", ["handle(); begin(active=3)", "begin(active=3); handle()"])
def test_the_jobs_own_handler_stays_its_own(job, order):
    code = f"""
    heard = []
    handle = lambda: signal.signal(signal.SIGTERM, lambda *_: heard.append(1))
    {order}
    signal.raise_signal(signal.SIGTERM)
    assert settle()["outcome"] == "done"
    signal.raise_signal(signal.SIGTERM)
    assert heard == [1, 1]
    """
    job.run(SETUP + code)


@pytest.mark.parametrize("send", ["preempt()", "signal.raise_signal(number)"])
def test_a_handler_that_sends_the_signal_again_keeps_the_capture_and_goes_no_further(job, send):
    code = f"""
    def clean_up(number, _):
        signal.signal(number, signal.SIG_DFL)
        {send}
        os._exit(0)

    signal.signal(signal.SIGTERM, clean_up)
    begin(active=1_000_000)
    dyn_prof.step()
    preempt()
    step_until(lambda: False)
    """
    job.run(SETUP + code, expect=KILLED)
    the_saved(job)


@pytest.mark.parametrize("request_", [{}, {"export": "plain"}, {"task": "dump"}], ids=str)
@pytest.mark.parametrize(
    "leave",
    [
        "signal.signal(signal.SIGTERM, lambda *_: os._exit(7)); signal.raise_signal(15)",
        "threading.Timer(0, os._exit, [7]).start(); time.sleep(1000)",
    ],
    ids=["in a handler", "on another thread"],
)
def test_os_exit_keeps_the_capture_and_its_status_and_runs_nothing_more(job, request_, leave):
    code = f"""
    import atexit
    atexit.register(print, "went on")
    record_two_steps(**{request_})
    try:
        {leave}
    finally:
        print("went on")
    """
    output = job.run(SETUP + TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "60"}, expect=7)
    assert "went on" not in output
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["reason"]) == ("truncated", "the job exited in step 2")
    assert steps_of(receipt)[:2] == [0, 1]
    if receipt["task"] == "profile":
        assert "aten::linear" in {it["name"] for it in read_trace(receipt)["traceEvents"]}


@pytest.mark.parametrize("is_at_module", [False, True])
def test_os_exit_in_a_handler_that_runs_within_a_pause(job, is_at_module):
    code = """
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    model = torch.nn.Sequential(model)
    begin(active=1_000_000)
    try:
        step_until(lambda: False, lambda: model(torch.ones(4)))
    finally:
        print("went on")
    """
    process = job.script(SETUP + TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "60"})
    job.wait_until_stepping(1)
    ask("pause", job.dir)
    if is_at_module:
        ask("resume", job.dir, "--next")
    process.terminate()
    assert "went on" not in process.finish(expect=7)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "truncated", receipt
    assert "aten::linear" in {it["name"] for it in read_trace(receipt)["traceEvents"]}


def test_os_exit_is_not_held_by_a_backend_that_hangs(job):
    code = """
    class Stuck(dyn_prof.Probe):
        def __init__(self, capture):
            pass

        def stop(self):
            block_in_c(ctypes.PyDLL)

    dyn_prof.shutdown()
    dyn_prof.init(DIR, backend=Stuck)
    begin(active=1000)
    os._exit(-1)
    """
    job.run(SETUP + code, env={"DYN_PROF_EXIT_TIMEOUT": "0.2"}, expect=255)
    assert job.receipts()[0]["outcome"] == "failed"


def test_os_exit_with_nothing_to_save_is_as_it_was(job):
    code = """
    import pickle
    pickle.loads(pickle.dumps(os._exit))(status=3)
    """
    assert job.run(SETUP + code, expect=3) == ""


def test_the_job_does_not_go_on_to_a_checkpoint_that_would_be_cut_short(job):
    code = """
    begin(active=1_000_000)
    try:
        preempt()
        raise OSError("a peer has gone")
    finally:
        Path("checkpoint").touch()
    """
    job.run(SETUP + code, expect=KILLED)
    assert not (job.workdir / "checkpoint").exists()
    the_saved(job)


def test_a_backward_pass_is_the_last_that_the_job_does(job):
    code = """
    record_two_steps(export="plain")
    output = model(torch.ones(4))
    output.register_hook(lambda _: preempt())
    output.sum().backward()
    os._exit(0)
    """
    job.run(SETUP + TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "60"}, expect=KILLED)
    assert "aten::linear" in {it["name"] for it in read_trace(the_saved(job))["traceEvents"]}


def test_a_containers_first_process_saves_and_lives_on_as_it_would_have(job):
    apart = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc")
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no private pid namespace")
    code = """
    for _ in range(2):
        begin(active=1_000_000)
        step_until(lambda: preempt() or not dyn_prof.status()["owes"])
        assert "SIGTERM" in settle()["reason"]
    """
    job.script(SETUP + code, wrapper=apart).finish()
