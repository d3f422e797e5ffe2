"""Every operator of the threads that step, and of their backward passes, through a mode."""

import threading
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dyn_prof._torch import threads
from dyn_prof._torch.hooks import compiled, dispatch_keys, mode_stack
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.hooks.installed_mode import InstalledMode
from dyn_prof._torch.hooks.schemas import Operator, describe
from dyn_prof._torch.patching import never_compiled

RAISED = object()

_C: Any = torch._C
_set_eval_frame = _C._dynamo.eval_frame.set_eval_frame


class Listener(Protocol):
    def operator_begins(
        self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        """Sees the inputs before they can be overwritten. Returns None to skip `operator_ends`."""

    def operator_ends(self, begun: Any, output: object) -> None:
        """`output` is `RAISED` if the operator did."""

    def warn(self, text: str) -> None: ...

    def fail(self, reason: str) -> None: ...


class OperatorHooks(Hooks):
    """What a mode would change runs without it, and the listener is warned of that."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(listener.fail)
        self.listener = listener
        self._setup: threads.ThreadSetup | None = None
        self._modes: set[_Mode] = set()

    def check(self) -> None:
        """To be called between steps."""
        if self._setup is not None and self._setup.enter():
            self._setup.follow_requests()
            self.listener.warn(
                "some operators of a request were not seen: it began before the capture, or on a "
                "thread that had not stepped in it"
            )
        for mode in tuple(self._modes):
            mode.installed.check()

    def _attach(self) -> None:
        if compiled.is_in_use() and not hasattr(TorchDispatchMode, "ignore_compile_internals"):
            raise RuntimeError(
                f"in torch {torch.__version__}, looking at operators would change how compiled "
                "code runs; look at modules, or use a newer torch"
            )
        self._setup = threads.ThreadSetup(self._install_mode)
        self._setup.enter()
        if threads.is_server():
            self._setup.follow_requests()

    def _install_mode(self) -> threads.Undo:
        # A new one each time, since torch may still have the last.
        mode = _Mode(self)
        self._modes.add(mode)
        mode.installed.begin()

        def remove() -> None:
            self._modes.discard(mode)
            mode.hooks = None
            mode.installed.end()

        return remove

    def _detach(self) -> None:
        setup, self._setup = self._setup, None
        if setup is not None:
            setup.end()
        # Those of other threads, which take them off at their next operator.
        modes, self._modes = self._modes, set()
        for mode in tuple(modes):
            mode.hooks = None
            mode.installed.end()


class _Mode(mode_stack.Mode):
    def __init__(self, hooks: OperatorHooks) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.hooks: OperatorHooks | None = hooks
        self.installed = InstalledMode(self)

    def missed(self, what: str, why: str) -> None:
        if self.hooks is not None:
            self.hooks.listener.warn(f"the operators of {what} were not seen: {why}")


@never_compiled
def _dispatch(
    mode: _Mode,
    function: Any,
    types: tuple[type, ...],
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> object:
    kwargs, hooks = kwargs or {}, mode.hooks
    compiler, begun, output = _set_eval_frame(None), None, RAISED
    try:
        # A DTensor runs local operators, which come back here. Before that, it runs them on fakes.
        if types and any(kind.__name__ == "DTensor" for kind in types):
            return _pass_on(mode, function, args, kwargs)
        operator = describe(function)
        if hooks is None or not hooks.is_live:
            # Even a mode that does nothing makes an operator take many times as long.
            mode.installed.end_after_operator()
        elif not compiled.is_faking():
            try:
                begun = hooks.listener.operator_begins(operator, args, kwargs)
            except Exception as error:
                hooks.fail_with(error)
        if not operator.is_dispatched:
            output = function(*args, **kwargs)
        elif types or function.namespace != "aten":
            with dispatch_keys.as_without_mode(function):
                output = function(*args, **kwargs)
        else:
            # A call from C++, as in a backward pass, would not have asked `__torch_function__`.
            with dispatch_keys.as_without_mode(function), _C.DisableTorchFunction():
                output = function(*args, **kwargs)
        return output
    finally:
        try:
            if begun is not None and hooks is not None and hooks.is_live:
                try:
                    hooks.listener.operator_ends(begun, output)
                except Exception as error:
                    hooks.fail_with(error)
        finally:
            _set_eval_frame(compiler)


# Set here, since in the class's body torch would wrap it in something that imports Dynamo.
_Mode.__torch_dispatch__ = _dispatch  # type: ignore[assignment,method-assign]


class _Thread(threading.local):
    is_passing_on = False


_thread = _Thread()


def _pass_on(mode: _Mode, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Hands a call to its tensors' class, from a frame by which `keys` knows the calls it makes."""
    if _thread.is_passing_on:
        _thread.is_passing_on = False
        return NotImplemented
    # An older torch asks the mode to detach the result of a `detach`, which would never end.
    if function is torch.ops.aten.detach.default:
        return function(*args, **kwargs)
    _thread.is_passing_on = True
    mode_stack.put([mode])
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_passing_on = False
        mode_stack.take([mode])
