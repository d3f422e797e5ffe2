"""``Trainer(..., callbacks=[DynProfCallback("run/prof")])``, for Hugging Face Transformers."""

from typing import Any

from transformers import TrainerCallback

from dyn_prof import _native
from dyn_prof._trainer import StepCallback

__all__ = ["DynProfCallback"]


class DynProfCallback(StepCallback, TrainerCallback):
    """Joins the job in `path`. Step N is the work done while `state.global_step` is N."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._follow(state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        _native.log_trainers_numbers(logs, has_step_ended=True)
