"""However a job ends during a capture, it ends as it would have, and soon."""

import os
import signal

import pytest
from harness import ask, read_trace, wait_for

# How a job is ended, and the status that it then has without dyn_prof.
ENDINGS = {
    "exception": ("raise ValueError('diverged')", 1),
    "sys.exit": ("sys.exit(7)", 7),
    "Ctrl-C": ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    "handled SIGTERM": ("exit_on_sigterm(9); signal.raise_signal(signal.SIGTERM)", 9),
}
SETUP = """
    import atexit, signal, threading
    from inside import *

    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    exporting, exiting = threading.Event(), threading.Event()

    def exit_on_sigterm(status):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(status))

    class Slow(dyn_prof.Probe):
        '''Its export lasts until the job exits.'''

        def __init__(self, capture):
            pass

        def finish(self):
            exporting.set()
            exiting.wait()

    dyn_prof.init(DIR, backend=Slow)
    atexit.register(exiting.set)
"""
PHASES = {
    "recording": ("begin(active=100); dyn_prof.step()", "truncated"),
    "export": ("begin(); dyn_prof.step(); exporting.wait()", "done"),
}


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_status_is_kept_and_the_trace_saved(job, ending, phase):
    (end, status), (reach, outcome) = ENDINGS[ending], PHASES[phase]
    job.run(f"{SETUP}    {reach}; {end}", expect=status)
    [receipt] = job.receipts()
    assert (receipt["outcome"], receipt["first_step"]) == (outcome, 0)
    assert read_trace(receipt)["traceEvents"]


def test_what_is_asked_during_exit_is_answered(job):
    code = """
    Slow.finish = lambda self: sys.stdin.read()
    begin(active=100)
    """
    process = job.script(SETUP + code)
    wait_for(lambda: [it for it in job.ranks() if it["owes"] and it["status"] == "IDLE"])
    [late] = job.profile(expect=1)
    assert (late["outcome"], late["reason"]) == ("missed", "the job exited in step 0")
    assert ask("stacks", job.dir)["ranks"]
    process.finish()
    assert [it["outcome"] for it in job.receipts()] == ["truncated", "missed"]


@pytest.mark.parametrize("stuck", ["threading.Event().wait()", "while True: time.sleep(0.001)"])
def test_exit_gives_up_on_an_export_that_never_ends(job, stuck):
    code = f"""
    def finish(self):
        exporting.set()
        {stuck}

    class Lingers:
        '''Keeps the interpreter half gone for long enough that the export wakes in it.'''

        def __del__(self, sleep=time.sleep):
            sleep(0.1)

    Slow.finish, sys.lingers = finish, Lingers()
    begin(); dyn_prof.step(); exporting.wait()
    sys.exit(7)
    """
    output = job.run(SETUP + code, env={"DYN_PROF_EXIT_TIMEOUT": "0.1"}, expect=7)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "failed"
    assert "gave up on the backend's export" in receipt["reason"]
    assert "DYN_PROF_EXIT_TIMEOUT" in output


TORCH = """
    import signal, torch
    from inside import *
    from dyn_prof._torch.profile.session import Session

    dyn_prof.init(DIR)
"""


def test_a_signal_to_the_whole_group_runs_the_handler_once_and_spares_the_export(job):
    code = """
    def preempted(*_):
        print("checkpoint")
        Path("handled").touch()
        sys.exit(9)

    def save(session, real=Session.save):
        Path("saving").touch()
        while not Path("handled").exists():
            time.sleep(0.01)
        real(session)

    signal.signal(signal.SIGTERM, preempted)
    Session.save = save
    begin()
    step_until(lambda: False)
    """
    process = job.script(TORCH + code)
    wait_for((job.workdir / "saving").exists)
    os.killpg(process.pid, signal.SIGTERM)
    assert process.finish(expect=9).count("checkpoint") == 1
    assert job.receipts()[0]["outcome"] == "done"


def test_exit_may_give_up_while_torch_is_finalizing(job):
    code = """
    begin()
    for _ in range(30_000):
        torch.ones(1)
    sys.exit(7)
    """
    job.run(TORCH + code, env={"DYN_PROF_EXIT_TIMEOUT": "0.01"}, expect=7)
