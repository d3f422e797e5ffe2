"""What hits and signal handlers do to a watched job. These run in the test's own process."""

import contextlib
import ctypes
import functools
import math
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import dyn_prof
import pytest
import torch
from dyn_prof._torch.watch.watcher import Watcher
from harness import ask, wait_for
from nested_backward import on_autograds_thread
from nets import Training
from torch.optim.optimizer import _global_optimizer_pre_hooks


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def preempt_once(number, _):
    signal.signal(number, signal.SIG_IGN)
    raise PreemptedError


def preempt_tidily(signal_number, frame):
    del signal_number, frame
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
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


@pytest.mark.parametrize(
    ("handler", "has_stepped"),
    [
        (preempt, False),
        (functools.partial(preempt), False),
        (preempt_once, False),
        (lambda *arguments: preempt_once(arguments[0], None), False),
        (preempt_tidily, True),
    ],
)
@pytest.mark.parametrize(
    ("method", "is_raised_at_once"),
    [("forward_ends", True), ("backward_ends", False), ("end_step", False)],
)
def test_what_a_handler_raises_in_our_code_reaches_the_job(
    monkeypatch, handler, has_stepped, method, is_raised_at_once
):
    def interrupted(*_):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    training = Training()
    signal.signal(signal.SIGTERM, handler)
    dyn_prof.watch("tensor_overflow")
    if has_stepped:
        dyn_prof.step()
    monkeypatch.setattr(Watcher, method, interrupted)
    if not is_raised_at_once:
        training.step()
    with pytest.raises(PreemptedError):
        training.step() if is_raised_at_once else dyn_prof.step()
    dyn_prof.step()


class Signals:
    """An argument that has a signal come while we look at it."""

    def __index__(self, *_):
        signal.raise_signal(signal.SIGTERM)

    __fspath__ = __float__ = __iter__ = __str__ = __index__


@pytest.mark.parametrize(
    "call",
    [
        lambda: dyn_prof.init(Signals()),
        lambda: dyn_prof.start(Signals()),
        lambda: dyn_prof.set_state({"cur_step": Signals()}),
        lambda: dyn_prof.watch("tensor_too_large", max_gt=Signals()),
        lambda: dyn_prof.dump(rank_list=Signals()).__enter__(),
    ],
)
def test_no_call_takes_a_handlers_exception_for_a_bad_argument(call):
    signal.signal(signal.SIGTERM, preempt_once)
    with pytest.raises(PreemptedError):
        call()


def test_what_a_handler_raises_in_a_call_that_cannot_raise_comes_out_of_an_idle_step():
    for _ in range(10):
        dyn_prof.step()
    dyn_prof._native.log_warning(Signals())
    with pytest.raises(PreemptedError):
        dyn_prof.step()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_pause_on_autograds_thread_and_its_handler_stays(number):
    def native_handler():
        action = ctypes.create_string_buffer(256)
        ctypes.CDLL(None).sigaction(number, None, action)
        return action.raw[:8]

    earlier, native = signal.signal(number, preempt), native_handler()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(writer)
    dyn_prof.watch("tensor_overflow", on_hit="pause")
    loss = (torch.nn.Linear(2, 2)(torch.ones(2)) * math.nan).sum()
    try:
        with once_paused(lambda: os.kill(os.getpid(), number)), pytest.raises(PreemptedError):
            on_autograds_thread(loss.backward)
        assert (signal.getsignal(number), native_handler()) == (preempt, native)
        assert os.read(reader, 9) == bytes([number])
    finally:
        signal.signal(number, earlier)
        assert signal.set_wakeup_fd(-1) == writer
        os.close(reader)
        os.close(writer)


@pytest.mark.parametrize("handler", [preempt, preempt_once])
@pytest.mark.parametrize("condition", ["tensor_too_large", "gradient_too_large"])
def test_a_rank_that_is_paused_at_a_module_obeys_a_handler(condition, handler):
    training = Training()
    signal.signal(signal.SIGTERM, handler)
    dyn_prof.watch(condition, max_gt=0, on_hit="pause")
    with once_paused(lambda: os.kill(os.getpid(), signal.SIGTERM)), pytest.raises(PreemptedError):
        training.step()
