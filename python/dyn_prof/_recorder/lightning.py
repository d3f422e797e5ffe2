"""Passes on the numbers of Lightning's trainer."""

import weakref
from collections.abc import Mapping
from typing import Any

from dyn_prof import _native
from dyn_prof._faults import Unseen

# The latest value of each name. Lightning keeps that until the name is logged again.
_passed: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def log_batch(trainer: Any, outputs: object) -> None:
    """What a training batch gave to `self.log`, and its loss. Call it before the step ends."""
    if _native.is_recording():
        numbers = {"loss": outputs.get("loss")} if isinstance(outputs, Mapping) else {}
        numbers |= _new_values(trainer, "_forward_cache")
        _native.log_trainers_numbers(numbers, has_step_ended=False)


def log_validation(trainer: Any) -> None:
    """The results of a validation, under the step that it followed."""
    if _native.is_recording() and not trainer.sanity_checking:
        _native.log_trainers_numbers(_new_values(trainer, "_computed"), has_step_ended=True)


def _new_values(trainer: Any, attribute: str) -> dict[str, object]:
    # `trainer.callback_metrics` has stale values too, and to read it can wait for the device.
    values = {}
    with Unseen("the numbers that Lightning logs"):
        for metric in (trainer._results or {}).values():
            name, index = metric.meta.name, metric.meta.dataloader_idx
            if index is not None and metric.meta.add_dataloader_idx:
                name += f"/dataloader_idx_{index}"
            value = getattr(metric, attribute)
            if hasattr(value, "detach") and _passed.get(name) is not value:
                values[name] = _passed[name] = value
    return values
