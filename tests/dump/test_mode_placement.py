"""A look at operators may begin and end anywhere, and leaves torch as it found it."""

import sys
import threading

import dyn_prof
import pytest
import torch
from dumps import entries_of, needs_modes_beside_dynamo
from torch.autograd import forward_ad
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import BaseTorchDispatchMode, _disable_current_modes

graphs = []
pending = []


def torchs_state():
    dynamo = sys.modules["torch._dynamo.eval_frame"]
    return {
        "modes": torch._C._len_torch_dispatch_stack(),
        "included": repr(torch._C._dispatch_tls_local_include_set()),
        "excluded": repr(torch._C._dispatch_tls_local_exclude_set()),
        "kernels": torch._C._dispatch_get_registrations_for_dispatch_key("PythonTLSSnapshot"),
        "engine": torch.autograd.Variable._execution_engine,
        "inference": dict(vars(torch._C._InferenceMode)),
        "tensor": vars(torch.Tensor).get("as_subclass"),
        "push": _python_dispatch._push_mode,
        "dynamo": getattr(dynamo, "_maybe_set_eval_frame", None),
    }


@pytest.fixture(autouse=True)
def _joined(tmp_path):
    torch._dynamo.reset()
    before = torchs_state()
    dyn_prof.init(tmp_path / "prof")
    yield
    dyn_prof.shutdown()
    torch._dynamo.reset()
    assert torch.ones(2).neg().tolist() == [-1, -1]
    assert torchs_state() == before


def counting(graph, _):
    graphs.append(graph)
    return graph


@torch._disable_dynamo
def run_pending():
    pending.pop()()


def around_pending(x):
    x = x.sin()
    run_pending()
    return x.cos()


def in_compiled(work):
    pending.append(work)
    torch.compile(around_pending, backend=counting)(torch.ones(2))


def in_backward(work):
    x = torch.ones(2, requires_grad=True)
    y = x.exp()
    y.register_hook(lambda _: work() and None)
    y.sum().backward()


@torch.library.custom_op("placement::run_pending", mutates_args=())
def operator_that_runs(x: torch.Tensor) -> torch.Tensor:
    pending.pop()()
    return x.clone()


def within(context):
    def run(work):
        with context():
            work()

    return run


def transformed(transform):
    def run(work):
        def function(x):
            work()
            return x.sum()

        transform(function)(torch.ones(2))

    return run


def nested(outer, inner):
    return lambda work: outer(lambda: inner(work))


in_inference = within(torch.inference_mode)
PLACES = {
    "plain": lambda work: work(),
    "inference": in_inference,
    "no inference": within(lambda: torch.inference_mode(False)),
    "inference twice": nested(in_inference, in_inference),
    "vmap": transformed(torch.vmap),
    "grad": transformed(torch.func.grad),
    "dual level": within(forward_ad.dual_level),
    "mode": within(BaseTorchDispatchMode),
    "mode and inference": nested(within(BaseTorchDispatchMode), in_inference),
    "modes disabled": within(_disable_current_modes),
    "backward": in_backward,
}
COMPILED_PLACES = {
    "compiled": in_compiled,
    "compiled and inference": nested(in_compiled, in_inference),
    "inference and compiled": nested(in_inference, in_compiled),
    "compiled and backward": nested(in_compiled, in_backward),
    "compiled and dual level": nested(in_compiled, within(forward_ad.dual_level)),
}
every_place = pytest.mark.parametrize(
    "place",
    [pytest.param(it, id=name) for name, it in PLACES.items()]
    + [
        pytest.param(it, id=name, marks=needs_modes_beside_dynamo)
        for name, it in COMPILED_PLACES.items()
    ],
)


def negations_in(receipt, step=0):
    return sum(name.startswith("Aten.neg.") for name in entries_of(receipt, step))


@every_place
def test_steps_may_end_anywhere(place):
    recording, x = dyn_prof.dump(level="L1"), torch.ones(2)
    place(lambda: None)
    compilations = len(graphs)
    for boundary in recording.__enter__, dyn_prof.step, recording.__exit__:
        place(boundary)
        x.neg()
    assert recording.receipt["outcome"] == "done"
    assert [negations_in(recording.receipt, step) for step in (0, 1)] == [1, 1]
    assert len(graphs) == compilations


@every_place
def test_a_whole_capture_may_lie_within(place):
    recording, x, modes = dyn_prof.dump(level="L1"), torch.ones(2), []

    def loop():
        modes.append(torch._C._len_torch_dispatch_stack())
        with recording:
            x.neg()
        modes.append(torch._C._len_torch_dispatch_stack())
        x.neg()

    place(loop)
    is_named = any("forward-mode AD were not seen" in it for it in recording.receipt["warnings"])
    assert negations_in(recording.receipt) + is_named == 1
    assert modes[0] == modes[1]


@every_place
def test_a_job_may_shut_down_anywhere(place):
    recording = dyn_prof.dump(level="L1").__enter__()
    place(dyn_prof.shutdown)
    recording.__exit__()


@needs_modes_beside_dynamo
def test_a_compiled_function_may_raise_at_either_end():
    recording, errors = dyn_prof.dump(level="L1"), []
    for boundary in recording.__enter__, recording.__exit__:
        try:
            in_compiled(lambda boundary=boundary: (boundary(), 1 / 0))
        except ZeroDivisionError as error:
            # Its traceback keeps the compiled function's frames.
            errors.append(error)
        torch.ones(2).neg()
    assert (len(errors), negations_in(recording.receipt)) == (2, 1)
    errors.clear()


def test_the_rest_of_a_backward_pass_is_named():
    recording = dyn_prof.dump(level="L1")
    in_backward(recording.__enter__)
    recording.__exit__()
    assert "the rest of a backward pass were not seen" in recording.receipt["warnings"][0]


def test_keys_that_the_job_restores_itself_are_mended_and_named():
    recording = dyn_prof.dump(level="L1")
    with torch._C._PreserveDispatchKeyGuard():
        recording.__enter__()
    dyn_prof.step()
    torch.ones(2).neg()
    recording.__exit__()
    assert negations_in(recording.receipt, 1) == 1
    assert "part of a step were not seen" in recording.receipt["warnings"][0]


def test_a_thread_that_has_ended_keeps_nothing_installed():
    recording = dyn_prof.dump(level="L1")
    thread = threading.Thread(target=recording.__enter__)
    thread.start()
    thread.join()
    recording.__exit__()


def test_a_mode_that_ends_within_an_operator_is_gone_after_the_next():
    recording, x = dyn_prof.dump(level="L1"), torch.ones(2)
    recording.__enter__()
    pending.append(recording.__exit__)
    operator_that_runs(x)
    x.neg()
    assert torch._C._len_torch_dispatch_stack() == 0
