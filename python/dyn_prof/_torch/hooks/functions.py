"""Hooks around functions that Dynamo may trace, and which must then seem not to be there."""

import functools
from collections.abc import Callable
from typing import Any

from dyn_prof._torch import patching
from dyn_prof._torch.hooks.base import Hooks
from dyn_prof._torch.patching import never_compiled

Arguments = tuple[Any, ...]


class FunctionHooks(Hooks):
    def __init__(self, fail: Callable[[str], None]) -> None:
        super().__init__(fail)
        self._undo: dict[tuple[object, str], Callable[[], None]] = {}

    def set_wanted(self, is_wanted: bool) -> None:
        super().set_wanted(is_wanted)
        self.update()

    def update(self) -> None:
        """Follows what the job has imported or begun since it was installed."""
        if self.is_live:
            self._attach()

    def _lacks(self, owner: object, name: str) -> bool:
        return (owner, name) not in self._undo and name in vars(owner)

    def _replace(self, owner: object, name: str, value: object) -> None:
        self._undo[owner, name] = patching.replace(owner, name, value)

    def _hooked(
        self,
        function: Callable[..., Any],
        before: Callable[[Arguments], None] | None = None,
        after: Callable[[Arguments, Any], None] | None = None,
    ) -> Callable[..., Any]:
        """The hooks get keyword arguments after the others. `after` also gets the result."""
        on_call, on_return = (self.contained(it) if it else None for it in (before, after))

        @functools.wraps(function)
        @never_compiled
        def call(*args: Any, **kwargs: Any) -> Any:
            arguments = (*args, *kwargs.values())
            if on_call is not None:
                on_call(arguments)
            result = function(*args, **kwargs)
            if on_return is not None:
                on_return(arguments, result)
            return result

        return call

    def _detach(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()
        self._forget()
