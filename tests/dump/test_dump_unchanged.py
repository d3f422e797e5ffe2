"""A dump changes nothing in the job, and leaves nothing in it."""

import contextlib
import gc
import weakref

import dyn_prof
import pytest
import torch
from dumps import entries_of, needs_modes_beside_dynamo
from nets import Training, residue
from torch.utils._python_dispatch import TorchDispatchMode


@pytest.fixture(autouse=True)
def _joined(tmp_path):
    dyn_prof.init(tmp_path / "prof")
    yield
    dyn_prof.shutdown()
    torch._dynamo.reset()


def train(training, context, batches=(4, 4)):
    training.step()
    with context as recording:
        for batch in batches:
            training.step(batch)
            dyn_prof.step()
    training.step()
    assert residue(training.net) == []
    return training.digest(), recording and recording.receipt


@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("reentrant", [None, True, False])
def test_weights_are_bit_identical(level, autocast, reentrant):
    expected, _ = train(Training(reentrant, autocast), contextlib.nullcontext())
    digest, receipt = train(Training(reentrant, autocast), dyn_prof.dump(level=level))
    assert digest == expected
    assert (receipt["outcome"], receipt["first_step"], receipt["last_step"]) == ("done", 2, 3)
    assert entries_of(receipt, 0).keys() == entries_of(receipt, 1).keys()


@pytest.mark.parametrize("level", ["L0", pytest.param("mix", marks=needs_modes_beside_dynamo)])
def test_a_compiled_model_stays_compiled_and_may_recompile(level):
    graphs = []

    def rounding(graph, _):
        """Stands for a compiler whose numbers are its own."""
        graphs.append(graph)
        return lambda *inputs: [output * 1.001 for output in graph(*inputs)]

    def run(context):
        torch._dynamo.reset()
        graphs.clear()
        options = {"backend": rounding, "fullgraph": True, "dynamic": False}
        training = Training(wrap=lambda net: torch.compile(net, **options))
        result = train(training, context, (4, 3))
        training.step(3)
        return *result, len(graphs)

    expected, _, compilations = run(contextlib.nullcontext())
    digest, receipt, count = run(dyn_prof.dump(level=level))

    assert (digest, receipt["outcome"]) == (expected, "done")
    assert count == compilations or not hasattr(torch.compiler, "_compile_session_context")
    assert any("was not seen; set force_eager" in it for it in receipt["warnings"])
    assert "head.weight" in entries_of(receipt, 1)["Module.Net.parameters_grad.0"]


@pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="this torch has no stances")
def test_force_eager_sees_inside_a_compiled_model_for_the_window_only():
    runs = []

    def counting(graph, _):
        return lambda *inputs: runs.append(1) or graph(*inputs)

    training = Training(wrap=lambda net: torch.compile(net, backend=counting, fullgraph=True))
    _, receipt = train(training, dyn_prof.dump(force_eager=True))
    assert (len(runs), receipt["warnings"]) == (2, [])
    assert "Module.blocks.1.act.ReLU.backward.0" in entries_of(receipt)


@needs_modes_beside_dynamo
def test_operators_that_take_functions_still_run():
    x = torch.ones(3)
    with dyn_prof.dump(level="L1") as recording:
        result = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))
    assert result.tolist() == [2, 2, 2]
    assert any("higher_order.cond were not seen" in it for it in recording.receipt["warnings"])


def test_the_jobs_own_mode_may_span_either_end_of_a_dump():
    class Counting(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            self.calls += 1
            return function(*args, **(kwargs or {}))

    recording, x = dyn_prof.dump(level="L1"), torch.ones(2)
    with Counting() as first:
        recording.__enter__()
        x.neg()
    x.neg()
    with Counting() as second:
        recording.__exit__()
        x.neg()
    assert (first.calls, second.calls, recording.receipt["events"]) == (1, 1, 2)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_a_dump_may_begin_and_end_within_a_module():
    training, recording = Training(), dyn_prof.dump()
    training.net.blocks[0].up.register_forward_hook(lambda *_: recording.__enter__() and None)
    training.net.blocks[1].up.register_forward_hook(lambda *_: recording.__exit__())
    training.step()
    assert next(iter(entries_of(recording.receipt))) == "Module.blocks.0.act.ReLU.forward.0"
    assert residue(training.net) == []


def test_no_activation_outlives_its_step():
    training, seen = Training(), []
    training.net.blocks[0].norm.register_forward_hook(
        lambda *call: seen.append(weakref.ref(call[2]))
    )
    gc.disable()
    try:
        with dyn_prof.dump(level="mix"):
            training.step()
            training.net(torch.ones(2, 5, dtype=torch.long))
            assert [it() for it in seen] == [None, None]
    finally:
        gc.enable()


def test_a_fault_in_the_dump_fails_only_the_dump(monkeypatch):
    expected, _ = train(Training(), contextlib.nullcontext())
    monkeypatch.setattr("dyn_prof._torch.hooks.modules.Call.parameters", lambda _: 1 / 0)
    digest, receipt = train(Training(), dyn_prof.dump(level="mix"))
    assert (digest, receipt["outcome"]) == (expected, "failed")
    assert "ZeroDivisionError" in receipt["reason"]
