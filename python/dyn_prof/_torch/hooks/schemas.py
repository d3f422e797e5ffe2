"""What kind of thing an operator does, as far as looking at it is concerned."""

import enum
import functools
from dataclasses import dataclass
from typing import Any

import torch


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    VIEW = enum.auto()
    """It does no arithmetic: it gives another view of a tensor, a fact about it, or a label."""
    UNINITIALISED = enum.auto()
    """Its result holds whatever was in that memory."""
    OVERWRITES = enum.auto()
    """It fills its first argument without reading it."""
    COLLECTIVE = enum.auto()
    """It talks to other ranks, and its buffers may be changing when it returns."""
    HIGHER_ORDER = enum.auto()
    """It takes functions, whose own operators no mode sees."""


_COLLECTIVE_NAMESPACES = {
    "c10d",
    "c10d_functional",
    "_c10d_functional",
    "_c10d_functional_autograd",
    "_dtensor",
    "symm_mem",
}
_VIEWS = {"_unsafe_view", "detach_", "record_stream", "is_same_size", "is_pinned", "set_"}
_UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
}
_OVERWRITING = {
    "_foreach_copy_",
    "_foreach_zero_",
    "bernoulli_",
    "cauchy_",
    "copy_",
    "exponential_",
    "fill_",
    "geometric_",
    "log_normal_",
    "normal_",
    "random_",
    "uniform_",
    "zero_",
}
# These put values into their first argument, which has often just come from `empty`.
_SCATTERING = {"index_copy_", "index_put_", "masked_scatter_", "put_", "scatter_"}
# These take only the shape and type of their first argument.
_LIKE = {"new_full", "new_ones", "new_zeros"}


@dataclass(frozen=True)
class Operator:
    function: Any
    name: str
    """Such as ``aten.addmm.default``."""
    label: str
    """Such as ``Aten.addmm``, or ``Custom.mylib.rotate``."""
    kind: Kind
    ignores_first: bool = False
    """Whether the values of its first argument play no part, and so may be garbage."""
    scatters: bool = False
    """Whether it overwrites a part of its first argument, and leaves the rest."""
    out_arguments: tuple[str, ...] = ()
    """The keyword arguments that only receive results."""
    is_dispatched: bool = False
    """Whether the dispatcher has it. Torch answers a few, such as `prim.device`, without."""


@functools.cache
def describe(function: Any) -> Operator:
    schema = getattr(function, "_schema", None)
    if schema is None:
        name = function.name()
        return Operator(function, f"higher_order.{name}", f"Aten.{name}", Kind.HIGHER_ORDER)
    namespace, _, base = schema.name.partition("::")
    kind = _kind(function, namespace, base)
    family = {"aten": "Aten"}.get(namespace, f"Custom.{namespace}")
    return Operator(
        function,
        name=f"{namespace}.{base}.{schema.overload_name or 'default'}",
        label=f"{'Distributed' if kind is Kind.COLLECTIVE else family}.{base}",
        kind=kind,
        ignores_first=kind is Kind.OVERWRITES
        or (namespace == "aten" and (base.endswith("_like") or base in _LIKE)),
        scatters=namespace == "aten" and base in _SCATTERING,
        out_arguments=tuple(it.name for it in schema.arguments if it.is_out),
        is_dispatched=torch._C._dispatch_has_kernel(function.name()),
    )


def _kind(function: Any, namespace: str, base: str) -> Kind:
    if namespace in _COLLECTIVE_NAMESPACES:
        return Kind.COLLECTIVE
    if namespace in ("profiler", "prim"):
        return Kind.VIEW
    if (namespace, base) == ("fsdp", "all_gather_copy_in"):
        return Kind.UNINITIALISED  # All but this rank's part of it.
    if namespace != "aten":
        return Kind.COMPUTES
    if base in _UNINITIALISED:
        return Kind.UNINITIALISED
    if base in _OVERWRITING:
        return Kind.OVERWRITES
    changes_view = any(tag.name == "inplace_view" for tag in function.tags)
    is_view = function.is_view or changes_view or base in _VIEWS or base.startswith("sym_")
    return Kind.VIEW if is_view else Kind.COMPUTES
