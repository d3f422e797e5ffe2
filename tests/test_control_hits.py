"""What hits and signal handlers do to a watched job. These run in the test's own process."""

import contextlib
import functools
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dyn_prof
import pytest
import torch
from dyn_prof._torch.watch import Watcher
from harness import ask, wait_for
from nets import Training
from torch.optim.optimizer import _global_optimizer_pre_hooks


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def preempt_once(number, _):
    signal.signal(number, signal.SIG_IGN)
    raise PreemptedError


@pytest.fixture(autouse=True)
def control(tmp_path):
    earlier = signal.signal(signal.SIGTERM, preempt)
    dyn_prof.init(tmp_path / "prof")
    yield tmp_path / "prof"
    dyn_prof.shutdown()
    signal.signal(signal.SIGTERM, earlier)


@contextlib.contextmanager
def once_paused(act):
    """Gives the future of the status in the pause, after which another thread calls `act`."""

    def look():
        wait_for(lambda: dyn_prof.status()["status"] == "PAUSED")
        status = dyn_prof.status()
        act()
        return status

    with ThreadPoolExecutor() as pool:
        yield pool.submit(look)


def test_a_hit_at_the_end_of_a_step_pauses_at_that_boundary(control):
    training = Training()
    dyn_prof.watch("weight_change_too_large", abs_mean_update_ratio_gt=0, on_hit="pause")
    training.step()
    with once_paused(lambda: ask("resume", control)) as paused:
        dyn_prof.step()
    status = paused.result()
    assert (status["step"], status["pause"]["module"]) == (1, None)
    assert "weight_change_too_large" in status["pause"]["why"]


def test_a_hit_that_terminates_leaves_the_weights_and_no_hook():
    training = Training()
    training.net.head.bias.register_hook(lambda grad: grad * math.nan)
    before = [it.clone() for it in training.net.parameters()]
    dyn_prof.watch("gradient_exploding", on_hit="terminate")
    training.step()
    with pytest.raises(SystemExit):
        dyn_prof.step()
    assert all(map(torch.equal, before, training.net.parameters()))
    assert not _global_optimizer_pre_hooks


@pytest.mark.parametrize("handler", [preempt, functools.partial(preempt)])
@pytest.mark.parametrize(
    ("method", "is_raised_at_once"),
    [("forward_ends", True), ("backward_ends", False), ("end_step", False)],
)
def test_what_a_handler_raises_in_our_code_reaches_the_job(
    monkeypatch, handler, method, is_raised_at_once
):
    def interrupted(*_):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    training = Training()
    signal.signal(signal.SIGTERM, handler)
    dyn_prof.watch("tensor_overflow")
    monkeypatch.setattr(Watcher, method, interrupted)
    if not is_raised_at_once:
        training.step()
    with pytest.raises(PreemptedError):
        training.step() if is_raised_at_once else dyn_prof.step()
    dyn_prof.step()


@pytest.mark.parametrize("handler", [preempt, preempt_once])
@pytest.mark.parametrize("condition", ["tensor_too_large", "gradient_too_large"])
def test_a_rank_that_is_paused_at_a_module_obeys_a_handler(condition, handler):
    training = Training()
    signal.signal(signal.SIGTERM, handler)
    dyn_prof.watch(condition, max_gt=0, on_hit="pause")
    with once_paused(lambda: os.kill(os.getpid(), signal.SIGTERM)), pytest.raises(PreemptedError):
        training.step()
