"""Looking at operators changes no bit of any result. `make soak` tries all of torch's operators."""

import json
import os
import sys

import dyn_prof
import pytest
import torch
import torch.nn.functional as F
from bits import bits_of
from dumps import entries_of, needs_modes_beside_dynamo
from harness import JOBS
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import BaseTorchDispatchMode
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.slow

IS_FULL = os.environ.get("SOAK") == "full"
# One or two for each way in which a mode changes a result.
COVERING = ["prod", "cumprod", "max", "linalg.svdvals", "linalg.pinv", "masked_select"]
COVERING += ["nn.functional.layer_norm", "nn.functional.bilinear", "einsum", "quantile"]
INF = float("inf")


@pytest.mark.timeout(3600 if IS_FULL else 300)
@pytest.mark.parametrize("task", ["dump", "crosscheck"] if IS_FULL else ["dump"])
def test_torchs_own_samples(job, task):
    chosen = ["4"] if IS_FULL else ["2", *COVERING]
    process = job.spawn(sys.executable, JOBS / "operator_sweep.py", job.dir, task, *chosen)
    process.wait()
    found = json.loads(process.finish().splitlines()[-1])
    assert found["faults"] == {}
    assert found["compared"] > 200


@torch.library.custom_op("unchanged::project", mutates_args=())
def project(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (x.transpose(0, 1) @ weight.t()).float()


@torch.library.custom_op("unchanged::mapped", mutates_args=())
def mapped(x: torch.Tensor) -> torch.Tensor:
    return torch.vmap(torch.dot)(x, x)


_library = torch.library.Library("unchanged", "FRAGMENT")
_library.define("doubled(Tensor x) -> Tensor")
_library.impl("doubled", lambda x: x * 2, "CPU")


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result * 2 if function is torch.ops.aten.cos.default else result


def leaf(*shape, **options):
    return torch.randn(*shape, **options).requires_grad_()


def gradient(function, x, cotangent=1.0):
    y = function(x)
    return torch.autograd.grad(y, x, torch.full_like(y, cotangent))


def gradient_of_max():
    return gradient(torch.max, leaf(32), INF)


def gradient_straight_from_the_engine():
    x = leaf(32)
    torch.autograd.Variable._execution_engine.run_backward(
        tensors=(x.max(),),
        grad_tensors=(torch.tensor(INF),),
        keep_graph=False,
        create_graph=False,
        inputs=(),
        allow_unreachable=True,
        accumulate_grad=True,
    )
    return x.grad


def gradient_within_a_checkpoint():
    x = leaf(8, 32)
    checkpoint(torch.prod, x, 1, use_reentrant=True).sum().backward()
    return x.grad


def gradient_of_a_loss_of_mixed_types():
    target = torch.rand(64)
    return gradient(lambda x: F.binary_cross_entropy_with_logits(x, target), leaf(64).bfloat16())


def gradient_of_a_subclass():
    return gradient(torch.sin, leaf(8).as_subclass(Doubling))


def gradient_through_a_kernel_with_no_formula():
    x = leaf(4)
    y = torch.ops.unchanged.doubled(x)
    with pytest.warns(UserWarning, match="autograd kernel was not registered"):
        return torch.autograd.grad(y.sum(), x, allow_unused=True)


def tangent_of_layer_norm():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.randn(16, 8), torch.randn(16, 8))
        return forward_ad.unpack_dual(nn.LayerNorm(8)(dual)).tangent


def linearized():
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 8))
    return torch.func.linearize(model, torch.randn(4, 8))[1](torch.randn(4, 8))


def hessian():
    return torch.func.hessian(lambda x: x.cumprod(0).logsumexp(0))(torch.randn(6))


def singular_values_beside_a_transform():
    matrix = torch.randn(40, 40)
    return torch.vmap(lambda x: x * torch.linalg.svdvals(matrix))(torch.ones(2, 40))


def product_with_a_batch_of_one():
    return gradient(lambda x: x @ torch.randn(1, 70, 30), leaf(5, 3, 70))


def linear_in_inference():
    layer, x = nn.Linear(300, 70), torch.randn(3, 5, 300).transpose(0, 1)
    with torch.inference_mode():
        return layer(x)


def linear_with_a_wider_bias():
    x = torch.randn(3, 5, 8).bfloat16().transpose(0, 1)
    return F.linear(x, torch.randn(4, 8).bfloat16(), torch.randn(4))


def smoothed_loss_with_weights():
    target, weight = torch.randint(7, (300,)), torch.rand(7)
    options = {"ignore_index": 3, "label_smoothing": 0.3}
    return [F.cross_entropy(torch.randn(300, 7), target, weight, **options) for _ in range(8)]


def custom_operator():
    return project(torch.randn(3, 5, 300), leaf(70, 300))


def custom_operator_under_autocast():
    with torch.autocast("cpu"):
        return custom_operator()


def custom_operator_that_maps():
    return mapped(torch.randn(3, 5))


def under_the_jobs_own_mode():
    with BaseTorchDispatchMode():
        return custom_operator_under_autocast(), linear_in_inference(), gradient_of_max()


def gradient_of_a_write_into_a_view():
    x = leaf(8, 40)
    y = x * 1
    y[:, :20].cumprod_(1)
    value = leaf(1)
    z = y * 1
    z[:, 10:].masked_fill_(torch.rand(8, 30) > 0.3, value[0])
    return torch.autograd.grad(z, (x, value), torch.randn(8, 40))


def recomputed_within_an_unseen_node():
    x = leaf(8, 8)
    y = checkpoint(lambda it: it.quantile(0.3, 1).maximum(it[0]), x, use_reentrant=False)
    return torch.autograd.grad(y.sum(), x)


def determinant_of_a_transpose():
    return torch.linalg.slogdet(torch.randn(6, 12)[:, ::2].t())


WORKS = [
    gradient_of_a_write_into_a_view,
    recomputed_within_an_unseen_node,
    determinant_of_a_transpose,
    gradient_of_max,
    gradient_straight_from_the_engine,
    gradient_within_a_checkpoint,
    gradient_of_a_loss_of_mixed_types,
    gradient_of_a_subclass,
    gradient_through_a_kernel_with_no_formula,
    tangent_of_layer_norm,
    linearized,
    hessian,
    singular_values_beside_a_transform,
    product_with_a_batch_of_one,
    linear_in_inference,
    linear_with_a_wider_bias,
    smoothed_loss_with_weights,
    custom_operator,
    custom_operator_under_autocast,
    custom_operator_that_maps,
    under_the_jobs_own_mode,
]


def seeded(work):
    torch.manual_seed(0)
    return work()


# Forward-mode AD scripts some of its formulas, and `linearize` folds constants with a warning.
@pytest.mark.filterwarnings("ignore:.*(torch.jit.script|get_attr|does not reference an nn.Module)")
@pytest.mark.parametrize("work", WORKS)
def test_results_are_bit_identical(work, dump, check):
    results = [seeded(work)]
    dump(lambda: results.append(seeded(work)), level="L1")
    receipt = check(lambda: results.append(seeded(work)))
    expected, *others = map(bits_of, results)
    assert others == [expected, expected]
    assert receipt["mismatches"] == []


def test_only_what_would_change_is_unseen_and_that_is_named(dump):
    x = leaf(32)
    # Its graph is older than the dump.
    loss = x.sin().max().exp()

    def work():
        loss.backward(torch.tensor(INF))
        torch.linalg.svdvals(torch.ones(2, 2))
        with forward_ad.dual_level():
            x.tanh()
        x.neg()

    receipt = dump(work, level="L1")
    assert x.grad.isnan().sum() == 0
    unseen = [it for it in receipt["warnings"] if "torch.compile" not in it]
    assert [it.split(" were not seen")[0] for it in unseen] == [
        f"the operators of {it}"
        for it in ("MaxBackward1", "aten.linalg_svdvals.default", "forward-mode AD")
    ]
    seen = [name.split(".")[1] for name in entries_of(receipt)]
    assert seen == ["mul", "cos", "mul", "ones", "neg"]


@needs_modes_beside_dynamo
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("is_compiled_before", [True, False])
def test_compiled_forward_ad_is_unchanged(tmp_path, is_compiled_before):
    norm, x = lambda x: x.logsumexp(1) + x.norm(3, 1), torch.randn(16, 8)
    tangent = torch.compile(lambda: torch.func.jvp(norm, (x,), (x.sin(),)), backend="eager")
    try:
        if is_compiled_before:
            tangent()
        with dyn_prof.dump(tmp_path, level="L1") as recording:
            dumped = tangent()
            x.neg()
        assert bits_of(dumped) == bits_of(tangent())
        assert "Aten.neg.0.forward" in entries_of(recording.receipt)
    finally:
        torch._dynamo.reset()
