"""Whatever looks at the job's modules, they live, move and are saved as they would without it."""

import contextlib
import copy
import gc
import io
import pickle
import weakref
from multiprocessing import resource_sharer
from multiprocessing.reduction import ForkingPickler

import dyn_prof
import pytest
import torch
import torch.multiprocessing
from dumps import entries_of
from observers import OBSERVERS
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.fixture(params=OBSERVERS)
def observing(request, tmp_path):
    dyn_prof.init(tmp_path / "prof")
    yield OBSERVERS[request.param]
    dyn_prof.shutdown()


@contextlib.contextmanager
def no_collector():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.fixture
def swapping():
    torch.__future__.set_swap_module_params_on_conversion(True)
    yield
    torch.__future__.set_swap_module_params_on_conversion(False)


def new_model():
    return nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.Linear(3, 3))


def evaluate(model, x):
    with torch.no_grad():
        return model(x)


def train(model, x):
    output = model(x)
    output.sum().backward()
    return output


def recompute(model, x):
    return train(lambda x: checkpoint(model, x, use_reentrant=True), x)


def test_a_model_that_is_dropped_is_freed_at_once(observing):
    # The first checkpoint imports Dynamo, which leaves garbage that holds its callers.
    recompute(new_model(), torch.ones(2, 3, requires_grad=True))
    with observing(), no_collector():
        for use in (evaluate, train, recompute, lambda model, x: model(x)):
            model, x = new_model(), torch.ones(2, 3, requires_grad=True)
            output = use(model, x)
            modules = [weakref.ref(it) for it in model.modules()]
            tensors = [weakref.ref(it) for it in (*model.parameters(), x, output)]
            del model, x
            assert use is recompute or not any(it() is not None for it in modules), use
            del output
            assert not any(it() is not None for it in modules + tensors), use


def test_a_backward_pass_that_raises_leaves_no_gradient_with_us(observing):
    class Failing(nn.Module):
        def forward(self, x):
            inner = x * 2
            inner.register_hook(lambda _: 1 / 0)
            return inner * 2

    with observing():
        grad = torch.ones(2)
        with contextlib.suppress(ZeroDivisionError):
            Failing()(torch.ones(2, requires_grad=True)).backward(grad)
        # Torch keeps the last pass that failed until it runs another.
        torch.ones((), requires_grad=True).backward()
        seen = weakref.ref(grad)
        del grad
        gc.collect()
        assert seen() is None


def test_a_model_can_be_converted_loaded_copied_and_saved(observing, swapping):
    model, x, heard = new_model(), torch.ones(2, 3), []
    with observing():
        train(model, x)
        model.to(torch.float64)
        model.load_state_dict(new_model().double().state_dict())
        model[0].bias.register_hook(heard.append)
        train(model, x.double())
        torch.save(model[2], io.BytesIO())
        ForkingPickler.dumps(model[2].weight)
        resource_sharer.stop()  # Or its thread would be there in all later tests.
        for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert torch.equal(twin(x.double()), model(x.double()))
    train(model, x.double())
    assert len(heard) == 2
    assert [it._backward_hooks for it in model[2].parameters()] == [None, None]


def test_gradients_are_still_dumped_after_a_swap(dump, swapping):
    model = nn.Linear(3, 3)

    def work():
        train(model, torch.ones(3))
        train(model.double(), torch.ones(3).double())

    entries = entries_of(dump(work))
    grads = [entries[f"Module.Linear.parameters_grad.{it}"]["bias"][0] for it in range(2)]
    assert [it["dtype"] for it in grads] == ["torch.float32", "torch.float64"]


@pytest.mark.slow
def test_a_step_without_end_takes_no_more_memory_as_it_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("dyn_prof._torch.hooks.modules._MAX_NO_GRAD_CALLS", 100)
    teacher, student, x = nn.Tanh(), nn.Linear(1, 1), torch.ones(1, requires_grad=True)

    def objects_after(calls):
        for _ in range(calls):
            evaluate(teacher, x)
            train(student, x)
        gc.collect()
        return len(gc.get_objects())

    dyn_prof.init(tmp_path / "prof")
    try:
        with OBSERVERS["watch"]():
            before = objects_after(200)
            assert objects_after(3000) - before < 3000
    finally:
        dyn_prof.shutdown()
