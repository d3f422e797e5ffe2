"""Every operator that one thread dispatches, and its backward pass, through a dispatch mode."""

import threading
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dyn_prof._torch.taps import compiled
from dyn_prof._torch.taps.base import Tap, never_compiled
from dyn_prof._torch.taps.schemas import Operator, describe

RAISED = object()

_stack: Any = torch._C
_set_eval_frame = _stack._dynamo.eval_frame.set_eval_frame


class Listener(Protocol):
    def operator_begins(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        """Sees the inputs before they can be overwritten. Returns None to hear no more."""

    def operator_ends(self, begun: Any, output: object) -> None:
        """`output` is `RAISED` if the operator did."""

    def warn(self, text: str) -> None: ...

    def fail(self, reason: str) -> None: ...


class OperatorTap(Tap):
    """Only the thread that installed it can take its mode away; any other only silences it."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener.fail)
        self.listener = listener
        self._mode = _Mode(self)
        self._thread = 0

    def _attach(self) -> None:
        if compiled.is_in_use() and not hasattr(TorchDispatchMode, "ignore_compile_internals"):
            raise RuntimeError(
                f"in torch {torch.__version__}, looking at operators would change how compiled "
                "code runs; look at modules, or use a newer torch"
            )
        # At the bottom, or the job's own `with mode:` around `step()` would pop ours.
        self._thread = threading.get_ident()
        _push_all([self._mode, *_pop_all()])

    def _detach(self) -> None:
        if self._thread == threading.get_ident():
            _push_all([mode for mode in _pop_all() if mode is not self._mode])


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, tap: OperatorTap) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tap = tap

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True


@never_compiled
def _dispatch(
    mode: _Mode,
    function: Any,
    types: tuple[type, ...],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> object:
    kwargs, tap = kwargs or {}, mode.tap
    # A DTensor runs local operators, which come back here. Before that, it runs them on fakes.
    if types and any(kind.__name__ == "DTensor" for kind in types):
        return NotImplemented
    compiler, begun, output = _set_eval_frame(None), None, RAISED
    try:
        try:
            if tap.is_live and not compiled.is_faking():
                operator = describe(function)
                if operator.is_mode_sensitive:
                    tap.listener.warn(
                        f"the job ran {operator.name}, which torch may round differently while "
                        "operators are looked at, so its last bits may have changed"
                    )
                begun = tap.listener.operator_begins(operator, args, kwargs)
        except Exception as error:
            tap.give_up(error)
        output = function(*args, **kwargs)
        return output
    finally:
        try:
            if begun is not None and tap.is_live:
                tap.listener.operator_ends(begun, output)
        except Exception as error:
            tap.give_up(error)
        finally:
            _set_eval_frame(compiler)


# Set here, since in the class's body torch would wrap it in something that imports Dynamo.
_Mode.__torch_dispatch__ = _dispatch  # type: ignore[assignment,method-assign]


def _pop_all() -> list[object]:
    """This thread's modes, from the bottom."""
    count = _stack._len_torch_dispatch_stack()
    return [_stack._pop_torch_dispatch_stack(None) for _ in range(count)][::-1]


def _push_all(modes: list[object]) -> None:
    for mode in modes:
        _stack._push_on_torch_dispatch_stack(mode)
