"""The operators that may have made a NaN or an infinity, from what autograd has kept of them.

Nothing is run again, and nothing is done until a module has turned finite values into others.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from dyn_prof import _native
from dyn_prof._torch.scopes import backward_callers, frames_from
from dyn_prof._torch.tensors import tensors_in

# Among more than this, none would stand out.
_MAX_NODES = 64
_SAVED = "_raw_saved_"
_RESULTS = ("result", "result0", "output")
_AccumulateGrad: Any = torch._C._functions.AccumulateGrad


class Candidate(NamedTuple):
    node: str
    takes_constant: bool = False
    """Whether it takes something from outside the graph that is not known to be finite."""
    is_at_pole: bool | None = None
    """Whether it divides by zero or the like, if that can be told."""
    is_half: bool = True
    """Whether it may work in float16."""


def of_outputs(outputs: object, inputs: object) -> list[Candidate]:
    """The nodes between the last values that are known to be finite and the first that are not."""
    with _disable_current_modes():
        broken = next((it for it in tensors_in(outputs) if _is_finite(it) is False), None)
        finite = {it.grad_fn for it in tensors_in(inputs)}
        ahead, found = [None if broken is None else broken.grad_fn], dict[object, Candidate]()
        for _ in range(4 * _MAX_NODES):
            while ahead and (ahead[-1] in finite or ahead[-1] in found or _is_leaf(ahead[-1])):
                ahead.pop()
            if not ahead:
                return list(found.values())
            _visit(ahead.pop(), finite, ahead, found)
        return []


def _visit(node: Any, finite: set[Any], ahead: list[Any], found: dict[object, Candidate]) -> None:
    saved = dict(_saved_by(node))
    is_result_finite = next((_is_finite(saved[it]) for it in _RESULTS if it in saved), None)
    if is_result_finite:
        finite.add(node)
        return
    operands = [(it, _is_finite(it)) for key, it in saved.items() if not key.startswith(_RESULTS)]
    finite.update(getattr(it, "grad_fn", None) for it, is_finite in operands if is_finite)
    broken = [getattr(it, "grad_fn", None) for it, is_finite in operands if is_finite is False]
    before = [it for it, _ in node.next_functions]
    is_at_pole = _is_at_pole(node.name(), saved)
    if broken or is_at_pole or is_result_finite is False:
        # It began here or earlier, so what came later or beside it is cleared.
        found.clear()
        ahead.clear()
    if any(broken):
        ahead.append(next(filter(None, broken)))
        return
    takes_constant = bool(broken) or (None in before and not operands)
    found[node] = Candidate(node.name(), takes_constant, is_at_pole)
    if not broken and not is_at_pole:
        ahead += before


def of_gradients(end: int) -> list[Candidate]:
    """The nodes from the one that is running to the number `end`, where their call ended."""
    if (current := torch._C._current_autograd_node()) is None:
        return []
    first, ahead = current._sequence_nr(), _roots()
    reached = set()
    while ahead:
        node = ahead.pop()
        if not _is_leaf(node) and node not in reached and node._sequence_nr() >= first:
            reached.add(node)
            ahead += (it for it, _ in node.next_functions)
    nodes = [it for it in reached if it._sequence_nr() < end]
    if len(nodes) > _MAX_NODES:
        return []
    return [
        Candidate(it.name(), False, _is_at_pole(it.name(), _power(it)), _is_half(it))
        for it in nodes
    ]


def _roots() -> list[Any]:
    """Where the innermost backward pass began. On a device, another thread began it."""
    frames = [*frames_from(sys._getframe(1)), *(frame for _, frame in backward_callers())]
    for frame in frames:
        if frame.f_code.co_name == "_engine_run_backward":
            return [getattr(it, "grad_fn", None) for it in frame.f_locals.get("t_outputs", ())]
    return []


def _is_leaf(node: object) -> bool:
    return node is None or type(node) is _AccumulateGrad


def _saved_by(node: Any) -> Iterator[tuple[str, Any]]:
    yield from _power(node).items()
    for key in (it.removeprefix(_SAVED) for it in dir(node) if it.startswith(_SAVED)):
        try:
            # To unpack through a hook would run a checkpoint again, or fetch what was offloaded.
            if getattr(getattr(node, _SAVED + key), "unpack_hook", True) is None:
                value = getattr(node, f"_saved_{key}")
            else:
                continue
        except (RuntimeError, AttributeError):
            continue  # It has been freed, or overwritten in place.
        if value is not None:
            yield key, value


def _power(node: Any) -> dict[str, Any]:
    """An exponent that is a number outlasts the node's tensors."""
    return {"exponent": node._saved_exponent} if node.name() == "PowBackward0" else {}


def _is_at_pole(node: str, saved: dict[str, Any]) -> bool | None:
    if node == "PowBackward0" and saved["exponent"] in range(1, 9):
        return False
    if node == "DivBackward0" and "other" in saved:
        zeros = _stats(saved["other"])["zero_count"]
        return None if zeros is None else zeros > 0
    if node in ("LogBackward0", "Log2Backward0", "Log10Backward0") and "self" in saved:
        least = _stats(saved["self"])["min"]
        return None if least is None else least <= 0
    return None


def _is_half(node: Any) -> bool:
    """What a function of the job's own does inside is not known, nor anything in an old torch."""
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return True
    nodes = [node, *(it for it, _ in node.next_functions if it is not None)]
    if not all(hasattr(it, "_input_metadata") for it in nodes):
        return True
    return any(slot.dtype == torch.float16 for it in nodes for slot in it._input_metadata)


def _is_finite(value: Any) -> bool | None:
    stats = _stats(value)
    return None if stats["count"] is None else not (stats["nan_count"] or stats["inf_count"])


def _stats(value: Any) -> Any:
    tensor = value if isinstance(value, torch.Tensor) else torch.tensor(value, device="cpu")
    return _native.measure_tensors([tensor])[0]
