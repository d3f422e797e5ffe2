"""A backend's fault fails its capture, and nothing else."""

import pytest

SETUP = """
    from inside import *

    calls, faults = [], {}

    def enter(phase):
        calls.append(phase)
        if phase in faults:
            raise faults.pop(phase)

    class Faulty:
        def __init__(self, capture):
            enter("__init__")

    for phase in ("prepare", "start", "step", "stop", "finish", "close"):
        setattr(Faulty, phase, lambda self, *step, phase=phase: enter(phase))

    dyn_prof.init(DIR, backend=Faulty)
"""


@pytest.mark.parametrize(
    "phase", ["__init__", "prepare", "start", "step", "stop", "finish", "close"]
)
def test_an_exception_in_any_phase_fails_only_that_capture(job, phase):
    code = f"""
    faults[{phase!r}] = MemoryError("no room")
    check_failed(capture(warmup=1, active=2), "MemoryError: no room")
    assert calls.count("stop") == calls.count("close") == calls.count("prepare"), calls
    assert capture(warmup=1, active=2)["outcome"] == "done"
    """
    job.run(SETUP + code)


@pytest.mark.parametrize("interrupt", ["KeyboardInterrupt", "SystemExit"])
def test_an_interrupt_inside_a_backend_reaches_the_job(job, interrupt):
    code = f"""
    faults["step"] = {interrupt}()
    begin(active=5)
    try:
        dyn_prof.step()
    except {interrupt}:
        assert settle()["outcome"] == "truncated"
    else:
        raise AssertionError("it was swallowed")
    """
    job.run(SETUP + code)


@pytest.mark.parametrize(
    ("output", "reason"), [("not a trace", "unusable"), ('{"traceEvents": []}', "lacks step 0")]
)
def test_output_without_the_promised_steps_is_not_done(job, output, reason):
    job.run(f"""
        from inside import *

        class Forgetful(dyn_prof.Probe):
            labels_steps = True

            def __init__(self, capture):
                self.finish = lambda: capture.trace_path().write_text({output!r})

        dyn_prof.init(DIR, backend=Forgetful)
        begin()
        dyn_prof.step()
    """)
    [receipt] = job.receipts()
    assert receipt["outcome"] == "failed"
    assert reason in receipt["reason"]
