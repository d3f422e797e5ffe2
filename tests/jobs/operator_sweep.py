"""Runs torch's own samples of its operators plainly and under a task, and prints what differs.

Usage: operator_sweep.py DIR TASK SAMPLES [OPERATOR...]. It has a process to itself, since
importing torch's test suite changes global settings.
"""

import contextlib
import itertools
import json
import shutil
import sys
import warnings
from pathlib import Path

import dyn_prof
import torch
from bits import bits_of
from device import DEVICE
from torch.autograd import forward_ad
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

INF, NAN = float("inf"), float("nan")
# Their results hold whatever was in memory.
UNINITIALISED = ("empty", "new_empty", "resize")
# Kernels that a check is right to report.
TORCHS_FAULTS = [
    ("flash_attention_for_cpu", "is 0.0000000e0 and should be NaN"),
    # With AVX-512: https://github.com/pytorch/pytorch/issues/185770
    ("aten.gelu.", "is NaN and should be inf"),
]


def is_real(value):
    is_dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_dense and (value.is_floating_point() or value.is_complex())


def spoiled(tensor, values):
    """Has `values` in place of every other element, from the first."""
    flat = tensor.detach().flatten().clone()
    for place, value in zip(range(0, len(flat), 2), values, strict=False):
        flat[place] = value
    return torch.empty_like(tensor).copy_(flat.view(tensor.shape))


def call(op, sample, change):
    """Returns the differentiable inputs and the results of a call on changed copies."""
    inputs = []

    def fresh(value):
        if not is_real(value):
            return value
        if value.requires_grad:
            inputs.append(change(value.detach().clone()))
            return inputs[-1]
        return value.clone()

    first, args, kwargs = tree_map(fresh, (sample.input, sample.args, sample.kwargs))
    return inputs, lambda: op(first, *args, **kwargs)


def gradients(outputs, inputs, values=(), **options):
    outputs = [it for it in tree_leaves(outputs) if is_real(it) and it.requires_grad]
    if not outputs:
        return []
    cotangents = [spoiled(torch.randn_like(it), values) for it in outputs]
    return torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True, **options)


def without_gradients(op, sample):
    return call(op, sample, lambda it: it)[1]()


def backward(op, sample, inputs_hold=(), cotangents_hold=()):
    inputs, run = call(op, sample, lambda it: spoiled(it, inputs_hold).requires_grad_())
    outputs = run()
    return outputs, gradients(outputs, inputs, cotangents_hold)


def backward_at_zeros(op, sample):
    return backward(op, sample, inputs_hold=(0, -0.0))


def backward_at_infinities(op, sample, values=(INF, NAN, -INF)):
    # LAPACK may never return from these, and torch's grid sampler can crash on them.
    unsafe = "linalg", "svd", "pca", "pinv", "matrix_exp", "grid_sample"
    if DEVICE == "cuda":
        # These assert on the device, which ends the process's use of it.
        unsafe += "binary_cross_entropy", "bernoulli", "multinomial", "normal", "poisson"
    is_safe = not any(it in op.name for it in unsafe)
    return backward(op, sample, inputs_hold=values if is_safe else ())


def backward_without_nan(op, sample):
    """On a device, a check passes over a call that differs once it is given NaN."""
    return backward_at_infinities(op, sample, (INF, -INF))


def backward_of_infinities(op, sample):
    return backward(op, sample, cotangents_hold=(INF, 0, NAN))


def backward_twice(op, sample):
    inputs, run = call(op, sample, torch.Tensor.requires_grad_)
    first = gradients(run(), inputs, create_graph=True)
    return first, gradients(first, inputs)


def saved_tensors(op, sample):
    """A checkpoint raises if these differ between a forward pass and its recomputation."""
    saved = []
    _, run = call(op, sample, torch.Tensor.requires_grad_)
    with torch.autograd.graph.saved_tensors_hooks(lambda it: saved.append(it), lambda it: it):
        run()
    return [str((it.shape, it.dtype)) for it in saved]


def tangents(op, sample):
    with forward_ad.dual_level():
        _, run = call(op, sample, lambda it: forward_ad.make_dual(it, torch.randn_like(it)))
        return [tuple(forward_ad.unpack_dual(it)) for it in tree_leaves(run()) if is_real(it)]


def inference(op, sample):
    _, run = call(op, sample, torch.Tensor.requires_grad_)
    with torch.inference_mode():
        return run()


def autocast(op, sample):
    with torch.autocast(DEVICE):
        return backward(op, sample)


def autocast_inference(op, sample):
    with torch.autocast(DEVICE):
        return inference(op, sample)


WAYS = [without_gradients, backward, backward_at_zeros, backward_at_infinities]
WAYS += [backward_of_infinities, backward_twice, saved_tensors, tangents]
WAYS += [inference, autocast, autocast_inference]
WAYS += [backward_without_nan] * (DEVICE != "cpu")
COMPLEX_WAYS = [backward, inference]


def size_of(sample):
    return sum(it.numel() for it in tree_leaves(sample.input) if isinstance(it, torch.Tensor))


def trials_of(op, count):
    for dtype, ways in (torch.float32, WAYS), (torch.complex64, COMPLEX_WAYS):
        if op.supports_dtype(dtype, DEVICE):
            torch.manual_seed(0)
            made = op.sample_inputs(DEVICE, dtype, requires_grad=op.supports_autograd)
            # Evenly among the larger half, since scalars and empty tensors seldom differ.
            samples = sorted(enumerate(itertools.islice(made, 400)), key=lambda it: -size_of(it[1]))
            for index, sample in samples[:: max(1, len(samples) // (2 * count))][:count]:
                for way in ways:
                    yield f"{way.__name__} {dtype} #{index}", way, sample


def outcome(op, way, sample):
    for generator in torch.default_generator, *torch.cuda.default_generators:
        generator.manual_seed(1)
    try:
        return bits_of(way(op, sample))
    except Exception as error:
        return type(error).__name__


def is_repeatable(op, trial, expected):
    """A few kernels differ between plain runs. On a GPU that can be rare, but torch knows which."""
    outcomes = [outcome(op, *trial) for _ in range(5)]
    if DEVICE != "cpu":
        torch.use_deterministic_algorithms(True)
        outcomes.append(outcome(op, *trial))
        torch.use_deterministic_algorithms(False)
    return all(it == expected for it in outcomes)


def is_torchs_fault(mismatch):
    return any(
        op in mismatch["op"] and mismatch["error"].endswith(error) for op, error in TORCHS_FAULTS
    )


def sweep(op, count, recording):
    trials = list(trials_of(op, count))
    plain = [outcome(op, *trial) for _, *trial in trials]
    with recording:
        seen = [outcome(op, *trial) for _, *trial in trials]
    faults = [
        name
        for (name, *trial), expected, got in zip(trials, plain, seen, strict=True)
        if got != expected and is_repeatable(op, trial, expected)
    ]
    receipt = recording.receipt
    faults += [receipt["reason"]] * (receipt["outcome"] != "done")
    mismatches = [it for it in receipt.get("mismatches", []) if not is_torchs_fault(it)]
    faults += sorted({f"mismatch in {it['op']}" for it in mismatches})
    return faults, sum(not isinstance(it, str) for it in plain)


def main(directory, task, count, *names):
    warnings.simplefilter("ignore")
    dyn_prof.init(directory)
    options = {"dump": {"level": "L1"}, "crosscheck": {"dump_mode": "off"}}[task]
    faults, compared = {}, 0
    for op in op_db:
        if (names and op.name not in names) or op.name.startswith(UNINITIALISED):
            continue
        found, ran = sweep(op, int(count), getattr(dyn_prof, task)(**options))
        compared += ran
        if found:
            faults[f"{op.name}.{op.variant_test_name}"] = found
            print(op.name, op.variant_test_name, found, file=sys.stderr)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(Path(directory, "captures"))
    print(json.dumps({"faults": faults, "compared": compared}))


if __name__ == "__main__":
    main(*sys.argv[1:])
