"""The slow paths of python/src/tensor: unusual tensors, and tensors on a device."""

import contextlib
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyn_prof import _native
from dyn_prof._torch.scopes import is_capturing_graph

_C: Any = torch._C

# In elements. It bounds a reduction's temporary memory, and keeps counts exact in float32.
_CHUNK = 1 << 23
# The types whose values, or magnitudes, float32 cannot hold.
_WIDE = {torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64}
_WIDE |= {torch.complex64, torch.complex128}


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hides operators from subclasses, modes, transforms, tracers, autocast and autograd."""
    # This replaces the thread's own keys, which differ inside a transform or a mode's handler.
    included = _C.DispatchKeySet(_C.DispatchKey.BackendSelect)
    excluded = _C.DispatchKeySet(_C.DispatchKey.Python)
    with (
        _C.DisableTorchFunction(),
        _C._DisablePythonDispatcher(),
        _C._ForceDispatchKeyGuard(included, excluded),
        _C._DisableTorchDispatch(),
        _C._DisableAutocast(),
        _C._AutoDispatchBelowAutograd(),
        torch.no_grad(),
    ):
        tracer = _C._get_tracing_state()
        try:
            _C._set_tracing_state(None)
            yield
        finally:
            _C._set_tracing_state(tracer)


@dataclass
class Found:
    """A tensor's description, with its values as a plain strided tensor if they can be seen."""

    dtype: str
    requires_grad: bool
    shape: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Both are JSON.
    device_mesh: str = "null"
    placements: str = "null"
    values: Tensor | None = None
    values_shape: list[int] = field(default_factory=list)
    is_on_host: bool = True
    is_in_graph: bool = False


class _Unseen(Exception):
    """Why a tensor's values cannot be seen."""


def tensors_in(value: object) -> list[torch.Tensor]:
    """The tensors that a bounded search finds. Those in plain containers come first."""
    plain, in_objects = _native.find_tensors(value)
    return plain + in_objects


@unobserved()
def find(tensor: Tensor) -> Found:
    found = Found(str(tensor.dtype), tensor.requires_grad)
    try:
        found.shape = _shape(tensor)
        values = _strided(_unwrap(tensor, found), found)
        found.values_shape, found.is_on_host = list(values.shape), _is_on_host(values)
        found.values = values
    except _Unseen as reason:
        found.notes.append(str(reason))
    except Exception as error:
        if _native.is_from_signal_handler(error):
            raise
        found.notes.append(f"reading it raised {type(error).__name__}")
    return found


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def is_in_captured_graph(tensor: Tensor) -> bool:
    """Whether an operator on it would join a CUDA graph, and a copy of it would void that."""
    return is_capturing_graph() and not _is_on_host(tensor)


def _is_a(tensor: Tensor, module: str, name: str) -> bool:
    """There are no instances of a class whose module the job has not imported."""
    return isinstance(tensor, getattr(sys.modules.get(module), name, ()))


def _shape(tensor: Tensor) -> list[int]:
    """Empty if it has none, or a symbolic one, which could not be read without adding a guard."""
    sizes = () if tensor.is_nested else Tensor.size(tensor)
    return list(sizes) if all(type(it) is int for it in sizes) else []


def _unwrap(tensor: Any, found: Found) -> Tensor:
    """The tensor that holds the data of a wrapper, through any number of them."""
    kind = type(tensor)
    if torch._is_functional_tensor(tensor):
        raise _Unseen("functionalized")
    if _C._functorch.is_functorch_wrapped_tensor(tensor):
        if _C._functorch.is_batchedtensor(tensor):
            found.notes.append("vmap: the whole batch")
        return _unwrap(_C._functorch.get_unwrapped(tensor), found)
    if _is_a(tensor, "torch.nn.parameter", "UninitializedTensorMixin"):
        raise _Unseen("uninitialized")
    if "ds_tensor" in vars(tensor) and not tensor.numel():
        found.shape = list(tensor.ds_shape)
        if (shard := zero3_shard(tensor)) is None:
            raise _Unseen("ZeRO-3 has its shard on a disk, or quantized")
        found.notes.append(f"local ZeRO-3 shard of {found.shape}, flattened")
        tensor, found.shape = shard, _shape(shard)
    elif _is_fsdp_shard(tensor):
        found.notes.append("local FSDP shard, flattened")
    if not _C._dispatch_keys(tensor).has(_C.DispatchKey.Python):
        return Tensor.detach(tensor)

    if _is_a(tensor, "torch._subclasses.fake_tensor", "FakeTensor"):
        raise _Unseen("fake")
    if _is_a(tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        # To wait here could deadlock a job that starts other collectives before it waits.
        if not tensor.completed:
            raise _Unseen("a collective may still be writing it")
        inner = tensor.elem
    elif kind.__name__ == "DTensor":  # Its module differs between versions.
        inner = tensor._local_tensor
        found.shape = _shape(inner)
        found.notes.append("local shard")
        found.device_mesh = json.dumps(tensor.device_mesh.mesh.tolist())
        found.placements = json.dumps([_placement(it) for it in tensor.placements], default=str)
    elif tensor.is_nested:
        inner = tensor._values
        found.shape = _shape(inner)
        found.notes.append("nested: the stored values")
    elif hasattr(kind, "__tensor_flatten__") and len(names := tensor.__tensor_flatten__()[0]) == 1:
        inner = getattr(tensor, names[0])
        found.notes.append(f"{kind.__name__}: its inner tensor {names[0]}")
    else:
        raise _Unseen(f"{kind.__name__}: only this subclass knows its values")
    return _unwrap(inner, found)


@unobserved()
def zero3_shard(parameter: Any) -> Tensor | None:
    """This rank's part of a DeepSpeed parameter, without its padding, if that is in memory."""
    shard: Tensor | None = parameter.ds_tensor
    if shard is None or (state := vars(shard)).get("ds_quant_scale") is not None:
        return None
    if getattr(state.get("status"), "name", "AVAILABLE") != "AVAILABLE":
        return None
    group = vars(parameter).get("ds_process_group")
    rank = torch.distributed.get_rank(group) if torch.distributed.is_initialized() else 0
    return shard.detach()[: max(parameter.ds_numel - rank * shard.numel(), 0)]


def _is_fsdp_shard(tensor: Tensor) -> bool:
    """Between its uses, the first FSDP leaves a parameter flat. In use it is a view of another."""
    state = vars(tensor)
    if (shard := state.get("_local_shard")) is not None:
        return bool(tensor.data_ptr() == shard.data_ptr())
    return "_fsdp_flattened" in state and tensor.dim() == 1


def _placement(placement: object) -> dict[str, dict[str, object]]:
    names = [name for name in ("dim", "reduce_op") if hasattr(placement, name)]
    return {type(placement).__name__: {name: getattr(placement, name) for name in names}}


def _strided(tensor: Tensor, found: Found) -> Tensor:
    """A tensor whose memory holds the values of `tensor` as they are."""
    if tensor.is_meta:
        raise _Unseen("meta")
    if is_in_captured_graph(tensor):
        found.is_in_graph = True
        raise _Unseen("a CUDA graph is being captured")
    if tensor._is_zerotensor():
        return torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if tensor.is_nested:
        tensor = tensor.values()
        found.shape = _shape(tensor)
        found.notes.append("nested: the stored values")
    elif tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
        found.notes.append("sparse: the stored values")

    if tensor.numel() and not _is_backed(tensor):
        raise _Unseen("its storage has been freed")
    if tensor.is_quantized:
        found.notes.append("quantized: the values that it stands for")
        return tensor.dequantize()
    return tensor.resolve_conj().resolve_neg()


def _is_backed(tensor: Tensor) -> bool:
    """Whether its storage reaches its last element. One beyond the end can crash a device."""
    size = tensor.untyped_storage().nbytes()
    if tensor.is_quantized:  # Its elements may be smaller than a byte.
        return size > 0
    reach = sum(
        (length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return size >= (int(tensor.storage_offset()) + reach + 1) * tensor.element_size()


@unobserved()
def to_host(tensor: Tensor) -> tuple[Tensor, torch.Size]:
    return tensor.cpu(), tensor.shape


class Pending(NamedTuple):
    """A queued reduction: a row of totals for each chunk, and how to wait for them."""

    rows: list[Tensor]
    stream: object
    done: Any


@unobserved()
def reduce(tensor: Tensor) -> Pending:
    """Queues the reduction on the current stream, behind what made the tensor, and never waits."""
    rows = [_reduce_chunk(chunk) for chunk in _chunks(tensor)]
    backend: Any = getattr(torch, tensor.device.type, None)
    stream: Any = (
        backend.current_stream(tensor.device) if hasattr(backend, "current_stream") else None
    )
    return Pending(rows, stream, stream.record_event() if hasattr(stream, "record_event") else None)


def _chunks(tensor: Tensor) -> Iterator[Tensor]:
    if tensor.numel() > _CHUNK:
        outermost = max(
            range(tensor.dim()), key=lambda it: (tensor.shape[it] > 1, tensor.stride(it))
        )
        slices = _CHUNK * tensor.size(outermost) // tensor.numel()
        for part in torch.split(tensor, max(slices, 1), outermost):
            yield from _chunks(part)
    elif tensor.numel():
        yield tensor


def _reduce_chunk(chunk: Tensor) -> Tensor:
    is_wide = chunk.dtype in _WIDE and not chunk.is_mps
    dtype = torch.float64 if is_wide else torch.float32
    values = _magnitudes(chunk, dtype) if chunk.is_complex() else chunk.to(dtype)
    inf = math.inf
    # NaN is the one value that differs from itself.
    counts = [(values != values).sum(dtype=dtype)]
    counts += [(values == it).sum(dtype=dtype) for it in (inf, -inf, 0)]
    least = values.nan_to_num(inf, inf, inf).min()
    greatest = values.nan_to_num(-inf, -inf, -inf).max()

    # A power of two that keeps the squares in range, chosen without asking the host.
    limit, shift = (400, 600) if is_wide else (40, 88)
    peak = torch.maximum(greatest, -least)
    scale = torch.ones_like(peak)
    scale.masked_fill_(peak > 2.0**limit, 2.0**-shift).masked_fill_(peak < 2.0**-limit, 2.0**shift)
    scaled = values.nan_to_num(0, 0, 0).mul_(scale)
    sums = [scaled.sum(), scaled.abs_().sum(), scaled.square_().sum()]
    return torch.stack(
        [torch.full_like(peak, chunk.numel()), *counts, least, greatest, scale, *sums]
    )


def _magnitudes(chunk: Tensor, dtype: torch.dtype) -> Tensor:
    real, imaginary = torch.view_as_real(chunk).to(dtype).abs().unbind(-1)
    length = real.hypot(imaginary).clamp_(max=torch.finfo(dtype).max)
    return torch.where(real.isfinite() & imaginary.isfinite(), length, real + imaginary)


def can_fetch(_: None) -> bool:
    """To wait for a device, even for earlier work, voids the CUDA graph that is being captured."""
    return not is_capturing_graph()


@unobserved()
def fetch(batch: list[Pending]) -> list[list[list[float]]]:
    """The rows of each reduction."""
    last_on_stream = {pending.stream: pending.done for pending in batch}
    for done in last_on_stream.values():
        if done is not None:
            done.synchronize()
    by_device: dict[torch.device, list[Tensor]] = {}
    for pending in batch:
        for row in pending.rows:
            by_device.setdefault(row.device, []).append(row)
    fetched = {device: iter(torch.stack(rows).tolist()) for device, rows in by_device.items()}
    return [[next(fetched[row.device]) for row in pending.rows] for pending in batch]
