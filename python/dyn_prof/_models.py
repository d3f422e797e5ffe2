"""The models that the job has named. None is kept alive."""

import weakref
from typing import Any

from dyn_prof import _native

_models: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def register(model: object, name: str = "") -> None:
    """Fixes the names of `model`'s modules: their paths in it, after `name`.

    Without this they are worked out from the outermost module that runs. It costs nothing while
    idle, and installs no hook.
    """
    if not hasattr(model, "named_modules") or not isinstance(name, str):
        _native.log_error("register takes a torch.nn.Module, and a name that is a string")
        return
    for earlier in [key for key, known in _models.items() if known is model]:
        del _models[earlier]
    _models[name] = model


def registered() -> list[tuple[str, Any]]:
    return list(_models.items())
