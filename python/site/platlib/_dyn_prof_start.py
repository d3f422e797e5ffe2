"""Run by `dyn_prof_start.pth` as Python starts, if a variable names a job.

Launchers and tools inherit that variable too. So this imports nothing, not even dyn_prof, and only
waits for the module that the steps will come from.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any

armed = False

# Where each trainer is defined, and the module and function of `dyn_prof._auto` that follow it.
_TRAINERS = {
    "transformers.trainer": ("trainers", "follow_transformers"),
    "lightning.pytorch.trainer.trainer": ("trainers", "follow_lightning"),
    "pytorch_lightning.trainer.trainer": ("trainers", "follow_lightning"),
    "deepspeed.runtime.engine": ("optimizers", "follow_deepspeed"),
}


def arm() -> None:
    global armed
    if armed:  # A virtual environment's `.pth` files are read twice.
        return
    armed = True
    after_import("torch", _join_early)
    module, _, name = os.environ.get("DYN_PROF_STEP_ON", "").partition(":")
    if not name:
        after_import("torch", _count_updates)
        follow_trainers()
    elif module == "__main__" or _is_the_script(module):
        _after_definition(name.partition(".")[0], lambda main: _count_calls(main, name))
    else:
        after_import(module, lambda found: _count_calls(found, name))


def follow_trainers() -> None:
    for name in _TRAINERS:
        if module := sys.modules.get(name):
            _follow_trainer(module)
        else:
            after_import(name, _follow_trainer)


def after_import(name: str, then: Callable[[ModuleType], None]) -> None:
    """Has `then` called with that module, once it has been imported. It must not raise."""
    sys.meta_path.insert(0, _AfterImport(name, then))


def _join_early(torch: ModuleType) -> None:
    with _Contained("the job is not seen before its first step"):
        from dyn_prof._auto import early

        early.install()


def _count_updates(torch: ModuleType) -> None:
    with _Contained():
        from dyn_prof._auto import optimizers

        optimizers.install()


def _follow_trainer(module: ModuleType) -> None:
    with _Contained(f"steps will be inferred from optimizers, not taken from {module.__name__}"):
        import importlib

        from dyn_prof import _auto

        if _auto.is_wanted():
            part, follow = _TRAINERS[module.__name__]
            getattr(importlib.import_module(f"dyn_prof._auto.{part}"), follow)(module)


def _count_calls(module: ModuleType, name: str) -> None:
    with _Contained():
        from dyn_prof._auto import calls

        calls.install(module, name)


class _Contained:
    def __init__(self, effect: str = "no steps will be counted") -> None:
        self._effect = effect

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if isinstance(error, Exception):
            print(f"dyn_prof error: {self._effect}: {error}", file=sys.stderr)
        return isinstance(error, Exception)


class _AfterImport:
    """A finder that stands in for one module's loader, once."""

    def __init__(self, name: str, then: Callable[[ModuleType], None]) -> None:
        self._name, self._then = name, then
        self._loader: Any = None
        self._is_finding = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        # Another hook that we ask may ask all of us in turn.
        if name != self._name or self._is_finding:
            return None
        others: list[Any] = [it for it in sys.meta_path if it is not self]
        specs = (it.find_spec(name, path, target) for it in others if hasattr(it, "find_spec"))
        self._is_finding = True
        try:
            spec: Any = next(filter(None, specs), None)
        finally:
            self._is_finding = False
        if spec is None or spec.loader is None:
            return None
        self._loader, spec.loader = spec.loader, self
        return spec  # type: ignore[no-any-return]

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            self._then(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _is_the_script(module: str) -> bool:
    """Whether `module` is run rather than imported, so that it will be called `__main__`."""
    arguments = iter(sys.orig_argv[1:])
    for argument in arguments:
        if argument in ("-W", "-X"):
            next(arguments, None)
        elif not argument.startswith("-"):
            return module in (argument, os.path.basename(argument).removesuffix(".py"))  # noqa: PTH119
    return False


def _after_definition(name: str, then: Callable[[ModuleType], None]) -> None:
    """Follows the script's top level line by line, until it has defined `name` or ended."""

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_globals.get("__name__") != "__main__" or frame.f_code.co_name != "<module>":
            return None
        if name not in frame.f_globals and event != "return":
            return trace
        sys.settrace(None)
        frame.f_trace = None
        then(sys.modules["__main__"])
        return None

    sys.settrace(trace)
