"""`dyn_prof.open`."""

import signal
import sys

import dyn_prof
import pandas as pd
import pytest
from dyn_prof.results import CaptureError
from harness import JOBS, wait_for
from stalling import SLOW_STEP


def test_a_live_job_gives_tables_for_pandas(job):
    job.loop(script=JOBS / "stalling.py")
    opened = dyn_prof.open(job.dir)
    wait_for(lambda: job.ranks()[0]["step"] > 2 * SLOW_STEP, pause_s=0.2)

    def stalls():
        return [it for it in opened.findings() if it.first_step == SLOW_STEP]

    [finding] = wait_for(stalls)
    assert finding.evidence.frames[0].function == "stall"
    assert pd.DataFrame([finding]).cause.tolist() == ["code"]
    steps = pd.DataFrame(opened.history(steps=range(30, 50), since="1h", rank_list=[0]).steps)
    assert list(steps.columns) == ["rank", "attempt", "step", "ms"]
    assert steps.step.tolist() == list(range(30, 50))
    assert steps.ms[SLOW_STEP - 30] >= 1500

    capture = opened.profile(active=3, metadata={"run": 1}, limits={"max_seconds": 600})
    [receipt] = capture.receipts
    assert (receipt.outcome, receipt.metadata) == ("done", {"run": 1})
    assert receipt.files[0].is_file()
    assert opened.captures() == [capture]
    traced = pd.DataFrame(opened.summary().steps)
    assert traced.step.tolist() == list(range(receipt.first_step, receipt.last_step + 1))
    assert set(traced["rank"]) == {0}

    with pytest.raises(CaptureError, match="timed out") as raised:
        opened.profile(start_step=10**9, timeout=0.1)
    assert raised.value.capture.receipts == []
    with pytest.raises(ValueError, match="active"):
        opened.profile(active=0)


def test_errors_are_the_commands(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        dyn_prof.open(tmp_path / "absent")
    with pytest.raises(RuntimeError, match="no history in"):
        dyn_prof.open(tmp_path).history()
    with pytest.raises(RuntimeError, match="no live job"):
        dyn_prof.open(tmp_path).profile()
    with pytest.raises(ValueError, match="no profile in"):
        dyn_prof.open(tmp_path).summary()


def test_a_rank_does_not_wait_for_its_own_steps(control):
    with pytest.raises(RuntimeError, match="its own steps"):
        dyn_prof.open(control).profile()


def test_it_is_light_and_ctrl_c_ends_a_wait(job):
    job.loop()
    waiting = job.spawn(
        sys.executable,
        "-c",
        f"""if True:
        import sys
        from dyn_prof import *
        import dyn_prof
        assert open is not dyn_prof.open and "dyn_prof.results" not in sys.modules
        try:
            dyn_prof.open({str(job.dir)!r}).profile(start_step=10**9)
        except KeyboardInterrupt:
            assert not {{"torch", "jax", "pandas"}} & sys.modules.keys()
        """,
    )
    wait_for(lambda: waiting.poll() is not None or job.ranks()[0]["status"] == "READY")
    waiting.send_signal(signal.SIGINT)
    waiting.finish()
