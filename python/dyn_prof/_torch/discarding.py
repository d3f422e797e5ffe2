"""Skips the optimizer's updates in a job that is ended after a hit."""

from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from dyn_prof import _native
from dyn_prof._torch.taps.base import Tap


class _Guard(Tap):
    def _attach(self) -> None:
        self._handle = register_optimizer_step_pre_hook(self.shielded(_drop_gradients))

    def _detach(self) -> None:
        self._handle.remove()


def _drop_gradients(optimizer: Optimizer, _args: object, _kwargs: object) -> None:
    """Torch's optimizers leave a parameter that has no gradient alone, and its state too."""
    if _native.discards_update():
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


guard = _Guard(lambda reason: _native.log_error(f"cannot skip the optimizer's update: {reason}"))
