"""Modules' paths, worked out from the outermost module that is seen to run."""

import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Set
from dataclasses import dataclass
from types import FrameType

from torch import Tensor, nn

from dyn_prof._models import registered

# The attributes under which wrappers keep the module that they stand for.
_WRAPPERS = {
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "DeepSpeedEngine": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "CheckpointWrapper": "_checkpoint_wrapped_module",
    "OffloadWrapper": "_checkpoint_wrapped_module",
    "OptimizedModule": "_orig_mod",
}


@dataclass(frozen=True)
class Name:
    path: str
    """Such as ``blocks.0.qkv``, whatever wraps it. It is empty for the first model itself."""
    label: str
    """Such as ``Module.blocks.0.qkv.Linear``."""
    is_wrapper: bool


class Names:
    """Keeps no module alive. The first model has no prefix, and each other one its class's name."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[Name, weakref.ref[nn.Module]]] = {}
        self._roots: weakref.WeakValueDictionary[str, nn.Module] = weakref.WeakValueDictionary()

    def of(self, module: nn.Module, caller: nn.Module | None) -> Name:
        """The name of `module`, which is being called within `caller`."""
        known = self._names.get(id(module))
        return known[0] if known else self._discover(module, caller)

    def _discover(self, module: nn.Module, caller: nn.Module | None) -> Name:
        self._learn_registered()
        if caller is not None and id(module) not in self._names:
            # It was added since its parent was first seen, or was made on the spot.
            self._learn(caller, self.of(caller, None).path)
            if id(module) not in self._names and _owner_of(module) is None:
                self._learn(module, self.of(caller, None).path)
        if id(module) not in self._names:
            self._learn_root(_owner_of(module) or module)
        return self._names[id(module)][0]

    def _learn_registered(self) -> None:
        for prefix, model in registered():
            if self._roots.get(prefix) is not model:
                self._roots[prefix] = model
                self._learn(model, prefix, anew=True)

    def _learn_root(self, root: nn.Module) -> None:
        core = unwrapped(root)
        if id(core) in self._names:
            return self._learn(root, self.of(core, None).path)
        if not core._modules and not core._parameters:
            return self._learn(root, "")  # A loss, say, is no model.
        prefix = free_prefix(type(core).__name__, self._roots)
        self._roots[prefix] = core
        self._learn(root, prefix)

    def _learn(self, top: nn.Module, prefix: str, anew: bool = False) -> None:
        for path, module in walk(top, prefix):
            if anew or id(module) not in self._names:
                core = unwrapped(module)
                name = Name(path, join("Module", path, class_name(core)), core is not module)
                self._names[id(module)] = name, weakref.ref(module, self._forgetter(id(module)))

    def _forgetter(self, key: int) -> Callable[[object], object]:
        names = self._names
        return lambda _: names.pop(key, None)


def walk(
    top: nn.Module, prefix: str = "", skipped: Iterable[int] = ()
) -> Iterator[tuple[str, nn.Module]]:
    """Like `named_modules`, but a wrapper has the path of what it wraps. `skipped` are ids."""
    seen, ahead = set(skipped), [(prefix, top)]
    while ahead:
        path, module = ahead.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            inner = _wrapped_as(module)
            for key, child in reversed(list(module._modules.items())):
                if child is not None:
                    ahead.append((path if key == inner else join(path, key), child))


def parameters_in(module: nn.Module, skipped: Set[int] = frozenset()) -> dict[str, Tensor]:
    """Its own, and those of the modules below it whose ids are not in `skipped`."""
    if not module._modules or skipped >= set(map(id, module._modules.values())):
        own = module._parameters
        return {key: it for key, it in own.items() if it is not None} if own else {}
    return _gathered(module, skipped, "_parameters")


def buffers_in(module: nn.Module, skipped: Set[int]) -> dict[str, Tensor]:
    children = module._modules
    if not module._buffers and (not children or skipped >= set(map(id, children.values()))):
        return {}
    return _gathered(module, skipped, "_buffers")


def _gathered(module: nn.Module, skipped: Set[int], table: str) -> dict[str, Tensor]:
    return {
        join(path, key): tensor
        for path, holder in walk(unwrapped(module), skipped=skipped)
        for key, tensor in getattr(holder, table).items()
        if tensor is not None
    }


def unwrapped(module: nn.Module) -> nn.Module:
    while (key := _wrapped_as(module)) and (inner := module._modules.get(key)) is not None:
        module = inner
    return module


def class_name(module: nn.Module) -> str:
    """FSDP changes the class of what it shards."""
    return type(module).__name__.removeprefix("FSDP")


def free_prefix(kind: str, taken: Container[str]) -> str:
    """The prefix of another model of the class `kind`."""
    prefixes = itertools.chain(["", kind], (f"{kind}_{n}" for n in itertools.count(2)))
    return next(it for it in prefixes if it not in taken)


def join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _wrapped_as(module: nn.Module) -> str | None:
    if not module._modules:
        return None
    for kind in type(module).__mro__:
        if kind.__name__ in _WRAPPERS:
            return _WRAPPERS[kind.__name__]
    return None


def _owner_of(module: nn.Module) -> nn.Module | None:
    """The outermost model that holds `module`, and whose method is running without a call to it.

    That is how Lightning runs `training_step`, and how `model.forward(x)` runs.
    """
    owner = None
    frame: FrameType | None = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_argcount and frame.f_code.co_varnames[0] == "self":
            model = _self_in(frame)
            if not isinstance(model, nn.Module) or model is module:
                continue
            if any(it is module for _, it in walk(model)):
                owner = model
    return owner


def _self_in(frame: FrameType) -> object:
    variables = frame.f_locals
    found = variables.get("self")
    # Before 3.13 that is a copy which the frame keeps, and which would keep the job's tensors.
    # It has more than these three references only if the job has asked for `locals()` too.
    if type(variables) is dict and sys.getrefcount(variables) <= 3 and frame.f_trace is None:
        variables.clear()
    return found
