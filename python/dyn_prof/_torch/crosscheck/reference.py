"""Runs a recorded call again, on copies, in the widest type that its operator has."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from dyn_prof import _native
from dyn_prof._torch.crosscheck.checkable import checkable
from dyn_prof._torch.crosscheck.sandbox import RefusedError, run_sandboxed
from dyn_prof._torch.crosscheck.unspecified import specified

_SYMBOLS = {
    str(value): value
    for value in vars(torch).values()
    if type(value) in (torch.dtype, torch.layout, torch.memory_format)
}
# What these return depends on the type itself.
_TYPE_BOUND = {"nextafter", "nan_to_num", "nan_to_num_", "histc", "logit", "logit_backward"}
# The values decide the size of these results, which is at most a few times that of their inputs.
_SELECTING = {"_local_scalar_dense", "_unique2", "equal", "masked_select", "nonzero"}

Outputs = list[Any] | str
"""A call's results, or why it has none."""


@dataclass
class _Input:
    values: torch.Tensor
    strides: list[int]


class Reference:
    """Its calls come from Rust, on threads of ours or below the job's modes and autocast."""

    def __init__(
        self,
        device: str = "cpu",
        is_allowed: Callable[[str], bool] = lambda _: True,
        max_output_bytes: int | None = None,
    ) -> None:
        self.device = torch.device(device)
        self._is_allowed = is_allowed
        self._max_output_bytes = max_output_bytes
        self._functions: dict[str, Any] = {}

    def symbol(self, name: str) -> object:
        return _SYMBOLS[name]

    def input(self, data: bytearray, dtype: str, shape: list[int], strides: list[int]) -> _Input:
        kind: Any = _SYMBOLS[dtype]
        flat = torch.frombuffer(data, dtype=kind) if data else torch.empty(0, dtype=kind)
        return _Input(flat.view(shape), strides)

    def rerun(
        self,
        op: str,
        args: list[Any],
        kwargs: dict[str, Any],
        how: tuple[bool, tuple[int, float] | None],
    ) -> Outputs:
        """`how` says whether the results are floats, and what noise to add to the inputs."""
        rounds, noise = how
        try:
            function = self._find(op)
        except RefusedError as refusal:
            return str(refusal)
        # A comparison with 0.1 means the 0.1 of the job's own type.
        base = checkable(function).base
        keeps_types = base in _TYPE_BOUND or (base and not rounds and noise is None)
        why = ""
        for width in (None,) if keeps_types else (torch.float64, torch.float32, None):
            try:
                wide_args, wide_kwargs = _map_leaves((args, kwargs), self._widener(width, noise))
                if noise is not None and base == "_log_softmax_backward_data":
                    # It rounds a probability, which a share of a logarithm near 0 does not move.
                    wide_args[1] += noise[1]
                if noise is not None and base.startswith("_fused_adam"):
                    # CUDA rounds these to float32 before it takes them from 1.
                    for beta in "beta1", "beta2":
                        wide_kwargs[beta] *= 1 - 2.0**-24
                return self._run(function, wide_args, wide_kwargs)
            except RefusedError as refusal:
                return str(refusal)
            except NotImplementedError:
                why = f"it has no {self.device.type.upper()} kernel"
            except Exception as error:
                if _native.is_from_signal_handler(error):
                    raise
                why = f"its rerun raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        return why

    def repeat(self, op: str, args: list[Any], kwargs: dict[str, Any], device: str) -> Outputs:
        """Runs it as the job did: in its types, with its strides, and on its kind of device."""

        def restore(value: Any) -> Any:
            if not isinstance(value, _Input):
                return torch.device(device) if isinstance(value, torch.device) else value
            values = value.values.to(device)
            # The elements of an expanded tensor share their memory, and cannot be written.
            if 0 in value.strides:
                return values
            return values.new_empty_strided(values.shape, value.strides).copy_(values)

        try:
            return self._run(self._find(op), *_map_leaves((args, kwargs), restore))
        except RefusedError as refusal:
            return str(refusal)

    def _find(self, op: str) -> Any:
        if op not in self._functions:
            try:
                namespace, base, overload = op.split(".")
                # This looks in the dispatcher alone, and so finds no attribute of Python's.
                torch._C._dispatch_find_schema_or_throw(
                    f"{namespace}::{base}", "" if overload == "default" else overload
                )
            except (ValueError, RuntimeError):
                namespace = ""
            if not namespace or not self._is_allowed(op):
                raise RefusedError("the reference does not have it; name its module with --import")
            self._functions[op] = getattr(getattr(getattr(torch.ops, namespace), base), overload)
        return self._functions[op]

    def _widener(self, width: Any, noise: tuple[int, float] | None) -> Callable[[Any], Any]:
        generator = None if noise is None else torch.Generator().manual_seed(noise[0] // 2)

        def wider(dtype: Any) -> Any:
            if width is None or not (dtype.is_floating_point or dtype.is_complex):
                return dtype
            wide = width.to_complex() if dtype.is_complex else width
            return wide if wide.itemsize > dtype.itemsize else dtype

        def widen(value: Any) -> Any:
            if not isinstance(value, _Input):
                return wider(value) if isinstance(value, torch.dtype) else value
            # A copy in any case, since an attempt that fails may have written to it.
            values = value.values.to(wider(value.values.dtype), copy=True)
            if noise is not None and (values.is_floating_point() or values.is_complex()):
                errors = torch.rand(values.shape, generator=generator, dtype=torch.float64) * 2 - 1
                errors *= noise[1] * (-1) ** noise[0]
                values.mul_(1 + errors)
            return values if self.device.type == "cpu" else values.to(self.device)

        return widen

    def _run(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
        facts = checkable(function)
        if reason := facts.skip_reason(tuple(args), kwargs):
            raise RefusedError(reason)
        if facts.base.endswith("softmax") and args[1:] and args[-1] is True:
            args[-1] = False  # `half_to_float`, which the wider input has made needless.
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if facts.base:
            self._check_size(function, args, kwargs)
            results = facts.results(args, kwargs, function(*args, **kwargs))
            return specified(facts.base, args, kwargs, results)
        results = facts.results(args, kwargs, run_sandboxed(function, args, kwargs, self.device))
        self._limit(results)
        return results

    def _check_size(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        """Works out the results' shapes without making them."""
        facts = checkable(function)
        if self._max_output_bytes is None or facts.base in _SELECTING:
            return
        if facts.base == "index" and [it.dtype for it in args[1] if it is not None] == [torch.bool]:
            return

        def to_meta(value: Any) -> Any:
            if isinstance(value, torch.device):
                return torch.device("meta")
            return value.to("meta") if isinstance(value, torch.Tensor) else value

        args, kwargs = _map_leaves((args, kwargs), to_meta)
        if any(it.name == "device" and it.kwarg_only for it in function._schema.arguments):
            kwargs["device"] = torch.device("meta")
        try:
            self._limit(facts.results(args, kwargs, function(*args, **kwargs)))
        except NotImplementedError:
            raise RefusedError("the size of its result cannot be known beforehand") from None

    def _limit(self, results: list[Any]) -> None:
        size = sum(it.numel() * it.itemsize for it in results if isinstance(it, torch.Tensor))
        if self._max_output_bytes is not None and size > self._max_output_bytes:
            raise RefusedError("its result is too large; raise the reference's --max-output-mb")


def restricted_reference(device: str, imports: list[str], max_output_bytes: int) -> Reference:
    """A reference for calls from outside: it runs only `aten`, and what `imports` define."""
    # The first calls would import it, for seconds in which a job takes the reference to be stuck.
    importlib.import_module("torch._dynamo")
    torchs_own = set(torch._C._dispatch_get_all_op_names())
    sys.path.append("")
    for name in imports:
        importlib.import_module(name)
    imported = set(torch._C._dispatch_get_all_op_names()) - torchs_own
    torch.empty(0, device=device)

    def is_allowed(op: str) -> bool:
        return (
            op.startswith("aten.") or op.replace(".", "::", 1).removesuffix(".default") in imported
        )

    return Reference(device, is_allowed, max_output_bytes)


def _map_leaves(value: Any, place: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return [_map_leaves(item, place) for item in value]
    if isinstance(value, dict):
        return {key: _map_leaves(item, place) for key, item in value.items()}
    return place(value)
