"""What all our hooks share: they stay out of the job's way, of Dynamo's, and of forked children."""

import os
from collections.abc import Callable

import torch

from dyn_prof import _native
from dyn_prof._torch.patching import never_compiled
from dyn_prof._torch.scopes import in_backward

_set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
_is_compiling = torch.compiler.is_dynamo_compiling

_installed: set["Hooks"] = set()
# Marks an exception with which a signal handler has ended a pause.
ENDED_A_PAUSE = "_dyn_prof_ended_a_pause"


class Hooks:
    """A set of hooks. It calls a listener from `install` until `remove`, or until it fails."""

    def __init__(self, fail: Callable[[str], None]) -> None:
        self.is_live = False
        self._fail = fail

    def install(self) -> None:
        if self not in _installed:
            _installed.add(self)
            self._attach()
        self.is_live = True

    def set_wanted(self, is_wanted: bool) -> None:
        (self.install if is_wanted else self.remove)()

    def remove(self) -> None:
        self.is_live = False
        if self in _installed:
            _installed.discard(self)
            self._detach()

    def fail_with(self, error: Exception) -> None:
        """Stops listening because of `error`. If a signal handler raised that, the job gets it."""
        if ENDED_A_PAUSE in vars(error):
            raise error
        if _native.is_from_signal_handler(error):
            if not in_backward():
                raise error
            # Without our hooks, no handler would have run before the backward pass was over.
            _native.raise_later(error)
        self.is_live = False
        self._fail(f"{type(error).__name__}: {error}")

    def contained(self, hook: Callable[..., object]) -> Callable[..., None]:
        """`hook`, made safe for torch to call. Its caller's frame is the second one out."""

        def call_contained(*arguments: object) -> None:
            # When Dynamo traces this into a graph, it must find nothing to do.
            if _is_compiling():
                return
            compiler = _set_eval_frame(None)
            try:
                if self.is_live:
                    hook(*arguments)
            except Exception as error:
                self.fail_with(error)
                self._forget()
            finally:
                _set_eval_frame(compiler)

        return call_contained

    def _forget(self) -> None:
        """Lets go of what it holds for the calls that it will not see the end of."""

    def _attach(self) -> None:
        raise NotImplementedError

    def _detach(self) -> None:
        raise NotImplementedError


def _remove_all() -> None:
    for hooks in list(_installed):
        hooks.remove()


# All contained hooks share one code object.
never_compiled(Hooks(print).contained(print))
# A data loader's worker inherits hooks and modes, but none of the threads that they talk to.
os.register_at_fork(after_in_child=_remove_all)
