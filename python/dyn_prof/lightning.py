"""``Trainer(callbacks=[DynProfCallback("run/prof")])``, for Lightning."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from dyn_prof._recorder import lightning as numbers
from dyn_prof._trainer import StepCallback

__all__ = ["DynProfCallback"]


def _callback_base() -> type:
    """Lightning has two names, and each accepts only callbacks of its own `Callback`."""
    names = ("lightning.pytorch", "pytorch_lightning")
    imported = [name for name in names if name in sys.modules]
    installed = [name for name in names if importlib.util.find_spec(name.partition(".")[0])]
    modules = map(importlib.import_module, imported or installed or names)
    return type("Callback", tuple(module.Callback for module in modules), {})


if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:
    Callback = _callback_base()


class DynProfCallback(StepCallback, Callback):
    """Joins the job in `path`. Step N is the work done while `trainer.global_step` is N."""

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin(trainer.global_step)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        numbers.log_batch(trainer, outputs)
        self._follow(trainer.global_step)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        numbers.log_validation(trainer)
