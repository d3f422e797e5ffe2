"""Which operators can be run a second time, and what counts as their result."""

import functools
import re
from dataclasses import dataclass
from typing import Any

import torch

from dyn_prof._torch.hooks.dispatch_keys import has_kernel
from dyn_prof._torch.hooks.schemas import Kind, describe
from dyn_prof._torch.tensors import tensors_in

RANDOM = "it is random"

_SKIP_REASONS = {
    Kind.VIEW: "it does no arithmetic",
    Kind.UNINITIALISED: "its result is uninitialised",
    Kind.COLLECTIVE: "it is a collective",
    Kind.HIGHER_ORDER: "it takes functions",
}
_OUTSIDE = {"from_file", "save", "_print", "warn", "_pin_memory", "_assert_async"}
# Outputs after these are a kernel's own notes for its backward pass, and differ between devices.
_LEADING_OUTPUTS = {
    "_ctc_loss": 1,
    "_embedding_bag": 1,
    "_embedding_bag_forward_only": 1,
    "_linalg_det": 1,
    "_linalg_slogdet": 2,
    "embedding_bag": 1,
    "log_sigmoid_forward": 1,
    "mkldnn_rnn_layer": 3,
    "native_batch_norm": 1,
}
# These read such notes, which mean nothing to another kernel.
_NEEDS_NOTES = {"log_sigmoid_backward", "mkldnn_rnn_layer_backward", "_embedding_bag_backward"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "addbmm", "linear", "matmul"}
_RECURRENT = {"gru", "lstm", "rnn_relu", "rnn_tanh"}
_SINGLE = torch.float32, torch.complex64
_MADE_OF_PRODUCTS = {
    "_euclidean_dist",
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
    "_trilinear",
    "affine_grid_generator",
    "linalg_matrix_exp",
    "linalg_pinv",
    "linalg_polar",
}
# These reach a mode whole only in inference mode.
_COMPOSED_OF_PRODUCTS = """
    bilinear cdist chain_matmul corrcoef cov einsum gru_cell inner linalg_matmul linalg_matrix_power
    linalg_multi_dot lstm_cell matrix_exp matrix_power pinverse rnn_relu_cell rnn_tanh_cell
    scaled_dot_product_attention _scaled_dot_product_attention_math tensordot
"""
_MULTIPLYING = {*_PRODUCTS, *_MADE_OF_PRODUCTS, *_RECURRENT, *_COMPOSED_OF_PRODUCTS.split()}
# Parts of the names of kernels that may add into their outputs, one rounded term at a time.
_NARROW_SUMS = re.compile(
    "col2im|cumsum|index_add|index_put|nll_loss.*forward|scatter_(add|reduce)"
    "|(convolution|embedding|norm|pad|pool|unfold|upsample).*_backward"
)
# The first have results that are right in any order or sign. The rest depend on memory's layout.
_UNREPEATABLE = re.compile(
    "_?linalg_(eigh?|svd|lstsq)$|svd$|as_strided_|view_copy|_reshape_alias_copy"
    "|is_set_to|_has_same_storage_numel|_debug_has_internal_overlap|is_(contig|strides|non_overlap)"
    "|stride$|storage_offset|_version$|_is_zerotensor"
)


@dataclass(frozen=True)
class Checkable:
    reason: str | None
    """Why no call of it can be checked."""
    dropout: tuple[int, str] | None = None
    """The argument that makes it random unless it is 0."""
    written: tuple[tuple[int, str], ...] = ()
    """The arguments that it writes its results to."""
    fresh: tuple[bool, ...] = ()
    """For each value that it returns, whether that is a result and not one of those arguments."""
    base: str = ""
    sums_narrowly: bool = False
    may_autocast: bool = False
    """Whether its kernel may call operators that autocast gives a narrower type."""

    def skip_reason(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        if self.dropout is not None and argument_at(self.dropout, args, kwargs):
            return RANDOM
        if self.base.startswith("grid_sampler") and args[0].itemsize < 4:
            return "it computes coordinates in half precision"
        return self.reason

    def results(self, args: Any, kwargs: dict[str, Any], returned: Any) -> list[Any]:
        """Tensors, numbers and Nones, in a flat list."""
        values = returned if len(self.fresh) > 1 else (returned,)
        results = [argument_at(place, args, kwargs) for place in self.written]
        results += [it for it, is_fresh in zip(values, self.fresh, strict=False) if is_fresh]
        return [it for each in results for it in (each if type(each) is list else (each,))]

    def working_epsilon(self, args: tuple[Any, ...]) -> float:
        """A precision coarser than its types' that this call may rightly work in, or 0."""
        if "upsample" in self.base or self.base.startswith("grid_sampler"):
            # Coordinates are rounded, and the larger they are the more.
            return 2.0**-21 * int(max(args[0].shape[2:]))
        if self.base == "_euclidean_dist":
            return 2.0**-10  # The root of a difference that cancels.
        if self.base.startswith(("conv", "_conv")):
            return _float32_epsilon("conv", args)
        has_products = not self.base or self.base.rstrip("_") in _MULTIPLYING
        kinds = ["matmul"] * has_products + ["rnn"] * (self.base in _RECURRENT)
        # A custom operator may convolve, if it is given what could be an image and its filters.
        if not self.base and sum(it.dim() >= 3 for it in tensors_in(args)) >= 2:
            kinds.append("conv")
        return max((_float32_epsilon(it, args) for it in kinds), default=0.0)


def _float32_epsilon(kind: str, args: tuple[Any, ...]) -> float:
    """That of the narrower type in which the job lets this kind of kernel multiply, or 0."""
    first = next((it for it in tensors_in(args) if it.dtype in _SINGLE), None)
    if first is None:
        return 0.0
    backends: Any = torch.backends
    cuda = backends.cuda.matmul if kind == "matmul" else backends.cudnn
    flags = cuda if first.is_cuda else backends.mkldnn
    if kind != "matmul" or not first.is_cuda:
        flags = getattr(flags, kind, flags)
    precision = getattr(flags, "fp32_precision", None)
    if precision is None:
        precision = "tf32" if first.is_cuda and cuda.allow_tf32 else "ieee"
    return {"tf32": 2.0**-10, "bf16": 2.0**-7}.get(precision, 0.0)


@functools.cache
def checkable(function: Any) -> Checkable:
    operator = describe(function)
    if reason := _SKIP_REASONS.get(operator.kind):
        return Checkable(reason)
    namespace, base, _ = operator.name.split(".")
    base, schema = base if namespace == "aten" else "", function._schema
    places = [(index, argument.name) for index, argument in enumerate(schema.arguments)]
    if base in _OUTSIDE or any(name == "filename" for _, name in places):
        return Checkable("it reaches outside its tensors")
    if base in _NEEDS_NOTES:
        return Checkable("it reads another kernel's workspace")
    if _UNREPEATABLE.match(base):
        return Checkable("a right rerun could give another result")
    dropout = None
    # Attention and recurrent kernels are tagged as random for their dropout alone.
    if torch.Tag.nondeterministic_seeded in function.tags:
        dropout = next((it for it in places if it[1] in ("dropout_p", "dropout")), None)
        if dropout is None:
            return Checkable(RANDOM)
    written = written_by(function)
    leading = _LEADING_OUTPUTS.get(base, len(schema.returns))
    fresh = tuple(at < leading and not _is_written(it) for at, it in enumerate(schema.returns))
    if not written and not any(fresh):
        return Checkable("it has no result")
    is_narrow = bool(_NARROW_SUMS.search(base))
    is_composite = has_kernel(function, "CompositeImplicitAutograd")
    may_autocast = not base or is_composite or base in _MADE_OF_PRODUCTS
    return Checkable(None, dropout, written, fresh, base, is_narrow, may_autocast)


@functools.cache
def written_by(function: Any) -> tuple[tuple[int, str], ...]:
    arguments = enumerate(function._schema.arguments)
    return tuple((at, argument.name) for at, argument in arguments if _is_written(argument))


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and bool(argument.alias_info.is_write)


def argument_at(place: tuple[int, str], args: Any, kwargs: dict[str, Any]) -> Any:
    return args[place[0]] if place[0] < len(args) else kwargs.get(place[1])
