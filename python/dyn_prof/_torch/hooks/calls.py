"""A call of a module, and what a listener is told about it."""

from typing import Any

import torch
from torch import nn

from dyn_prof._torch import threads
from dyn_prof._torch.hooks import compiled
from dyn_prof._torch.hooks.names import Name, buffers_in, parameters_in
from dyn_prof._torch.scopes import in_backward

Grads = list[torch.Tensor | None]


class Call:
    """One call of a module. Once it has returned it holds no module, tensor or node."""

    __slots__ = (
        "callees",
        "data",
        "end",
        "is_on_server",
        "is_only_container",
        "is_recompute",
        "module",
        "name",
        "number",
        "parent",
    )

    def __init__(self, module: nn.Module, name: Name, number: int, parent: "Call | None") -> None:
        self.module = module
        """Only until the end of its forward pass, since hooks hold the call for longer."""
        self.is_only_container = not (
            name.path or module._parameters or not module._modules or compiled.holds(module)
        )
        """Whether it is the first model itself, and only holds other modules."""
        self.name = name
        self.number = number
        """How many calls with its label came before it in this step."""
        self.parent = parent
        self.callees: set[int] = set()
        """The ids of the modules that it has been seen to call."""
        self.is_recompute = in_backward()
        """Whether checkpointing is running it again. Listeners get only its backward pass."""
        self.is_on_server = not self.is_recompute and threads.is_server()
        self.data: Any = None
        """Whatever the listener keeps for this call."""
        self.end: int | None = None
        """The number of the first node after its own, if it is followed back."""

    def entry(self, direction: str) -> str:
        return f"{self.name.label}.{direction}.{self.number}"

    def backward_pass(self) -> int:
        """Tells a server's overlapping passes apart. Elsewhere, a checkpoint's is no other pass."""
        is_apart = self.is_on_server or threads.is_jobs_second()
        return torch._C._current_graph_task_id() if is_apart else 0

    def parameters(self) -> dict[str, torch.Tensor]:
        """Its own, and those of the modules below it that got no call, as in attention."""
        return parameters_in(self.module, self.callees)

    def buffers(self) -> dict[str, torch.Tensor]:
        return buffers_in(self.module, self.callees)


class Listener:
    """Overrides what it needs. It must keep no tensor, since the job may overwrite it."""

    def forward_begins(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The arguments are as yet untouched."""

    def forward_ends(self, call: Call, output: object, parameters: dict[str, torch.Tensor]) -> None:
        """`output` is None if the module raised."""

    def loss(self, number: int, losses: list[torch.Tensor]) -> None:
        """A backward pass, the step's `number`th from 0, is about to start from these."""

    def after_loss(self) -> None:
        """That pass has returned."""

    def backward_begins(self, call: Call, grads: Grads) -> object:
        """Takes the gradients of the outputs. What it returns comes to `backward_ends`."""

    def backward_ends(self, call: Call, begun: Any, grads: Grads) -> None:
        """Takes what this call alone passes on to each of its inputs."""

    def parameter_grad(self, call: Call, name: str, grad: torch.Tensor, is_last: bool) -> None:
        """Takes a gradient on its way to ``.grad``, before ranks average it."""

    def backward_is_over(self) -> None:
        """A backward pass has ended, and gradients that have not come will not."""

    def warn(self, text: str) -> None:
        raise NotImplementedError

    def fail(self, reason: str) -> None:
        raise NotImplementedError
