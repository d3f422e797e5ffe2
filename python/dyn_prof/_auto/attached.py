"""Counts the steps of a job that is already training, for `dyn-prof attach`.

Its ranks begin to count at different moments. So each joins only as a step ends whose number they
all agree on.
"""

import contextlib
import functools
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import _dyn_prof_start
import torch

from dyn_prof import _auto, _calls, _native
from dyn_prof._auto import optimizers, trainers
from dyn_prof._detect import process_group
from dyn_prof._faults import Contained


def begin(plan: dict[str, Any], answer: Callable[..., None]) -> None:
    """Puts in place what `dyn-prof run` would have, and reports through `answer`."""
    if (own := _calls.status()["dir"]) is not None:
        return answer(state="joined", dir=own, numbering="kept")
    if not _auto.is_waiting():
        reason = "it has left its job, or could not join it; see its standard error"
        return answer(state="failed", reason=reason)
    if _dyn_prof_start.armed:
        reason = "its environment already names a job, which it joins at its first step"
        return answer(state="failed", reason=reason)
    # First, since a job that steps on another thread may join at once.
    answer(state="counting")
    os.environ["DYN_PROF_DIR"] = plan["dir"]
    _auto.join_through(_Joining(plan, answer).at_boundary)
    try:
        _count_steps()
    except Exception:
        _auto.disable()
        raise


@functools.cache
def _count_steps() -> None:
    optimizers.install()
    for optimizer in _instances(torch.optim.Optimizer):
        optimizers.adopt(optimizer)
    _dyn_prof_start.follow_trainers()
    _adopt_trainers()


def _adopt_trainers() -> None:
    if module := sys.modules.get("transformers.trainer"):
        for trainer in _instances(module.Trainer):
            if getattr(trainer, "is_in_train", False):
                trainers.adopt(trainer.state.global_step)
    for package in ("lightning.pytorch", "pytorch_lightning"):
        if module := sys.modules.get(f"{package}.trainer.trainer"):
            for trainer in _instances(module.Trainer):
                if trainer.state.fn == "fit" and trainer.state.status == "running":
                    trainers.adopt(trainer.global_step)
    if module := sys.modules.get("deepspeed.runtime.engine"):
        for engine in _instances(module.DeepSpeedEngine):
            if getattr(engine, "optimizer", None) is not None:
                optimizers.adopt(engine)


def _instances(base: type) -> list[Any]:
    """An object refers to its class. No other object of the job's is touched."""
    kinds = set(_family(base))
    return [it for it in gc.get_referrers(*kinds) if issubclass(type(it), base)]


def _family(base: type) -> Iterator[type]:
    yield base
    children: list[type] = base.__subclasses__()
    for child in children:
        yield from _family(child)


class _Joining:
    def __init__(self, plan: dict[str, Any], answer: Callable[..., None]) -> None:
        self._answer = answer
        self._anchor = _Anchor(Path(plan["exchange"]), plan["pids"], plan["patience_s"])

    def at_boundary(self, trainers_step: int | None) -> None:
        step, numbering = trainers_step, "trainer"
        if step is None:
            step, numbering = 1, "unaligned"
            with Contained("the ranks' step numbers may differ"):
                step, numbering = self._number()
        if step is None:
            return
        _native.set_step(step)
        _auto.join()
        if (own := _calls.status()["dir"]) is None:
            self._answer(state="failed", reason="it could not join; see its standard error")
        else:
            self._answer(state="joined", dir=own, numbering=numbering)

    def _number(self) -> tuple[int | None, str]:
        """That of the step that begins, if it is known yet."""
        if updates := _count_of_updates():
            return updates, "optimizer"
        c10d = process_group()
        if c10d is None or c10d.get_world_size() == 1:
            return 1, "unaligned"
        from dyn_prof._torch.timeouts import collective_counts

        return self._anchor.number(collective_counts()[1])


def _count_of_updates() -> int:
    """Adam and its kin count them for each parameter, and some have none in some steps."""
    counts = [0]
    for optimizer in optimizers.alive():
        states = list(getattr(optimizer, "state", {}).values())
        states += getattr(optimizer, "param_groups", ())
        counts += [int(it["step"]) for it in states if isinstance(it, dict) and "step" in it]
    return max(counts)


class _Anchor:
    """The first boundary that all this host's ranks have seen, which begins step 1.

    Every rank has run as many collectives at the same boundary, and each notes that of its first.
    """

    def __init__(self, exchange: Path, pids: list[int], patience_s: float) -> None:
        self._exchange, self._pids, self._patience_s = exchange, pids, patience_s
        self._counts: list[int] = []
        self._end = 0.0

    def number(self, count: int) -> tuple[int | None, str]:
        self._counts.append(count)
        try:
            if len(self._counts) == 1:
                self._end = time.monotonic() + self._patience_s
                (self._exchange / f"{os.getpid()}.first").write_text(str(count))
                return None, ""
            # Without a collective in each step, one count stands for several boundaries.
            if count == self._counts[-2]:
                return 1, "unaligned"
        except OSError:
            return 1, "unaligned"
        with contextlib.suppress(OSError, ValueError):
            anchor = max(int((self._exchange / f"{it}.first").read_text()) for it in self._pids)
            if anchor in self._counts:
                return len(self._counts) - self._counts.index(anchor), "collectives"
        return (1, "unaligned") if time.monotonic() > self._end else (None, "")
