"""Watchpoints that the job sets on itself. These run in the test's own process."""

import math
import types

import dyn_prof
import pytest
import torch
from dumps import root_of
from dyn_prof._torch import tensors
from harness import ask, wait_for
from nets import Apply, Training, residue
from safetensors.torch import load_file
from torch import nn

pytestmark = pytest.mark.usefixtures("control")


def run(work, steps=1):
    for _ in range(steps):
        work()
        dyn_prof.step()
    return [(hit["step"], hit["name"]) for hit in dyn_prof.hits()]


def warnings_of(control):
    return "".join(ask("watch", "list", control)["warnings"])


RANGE = {"range_start_inclusive": -1, "range_end_inclusive": 1}


# The one weight starts at 2, the input is 3, and so are the gradient and the step that SGD takes.
@pytest.mark.parametrize(
    ("condition", "fires", "actual", "quiet"),
    [
        ("tensor_too_large", {"max_gt": 5}, 6, {"max_gt": 6}),
        ("tensor_too_small", {"abs_mean_lt": 7}, 6, {"abs_mean_lt": 6}),
        ("tensor_all_zero", {"zero_percentage_ge": 0}, 0, {}),
        ("tensor_range", {"range_percentage_lt": 1} | RANGE, 0, {"range_percentage_gt": 1} | RANGE),
        ("activation_range", {"max_min_lt": 1}, 0, {"max_min_gt": 1}),
        ("weight_too_large", {"min_gt": 1}, 2, {"min_gt": 2}),
        ("weight_too_small", {"mean_lt": 3}, 2, {"mean_lt": 2}),
        ("weight_initialization", {"max_gt": 1}, 2, {}),
        ("weight_change_too_large", {}, 1.5, {"abs_mean_update_ratio_gt": 2}),
        ("weight_change_too_small", {"abs_mean_update_ratio_lt": 2}, 1.5, {}),
        ("weight_not_changed", {"atol": 3}, 0, {}),
        ("gradient_too_large", {"mean_gt": 2}, 3, {"mean_gt": 3}),
        ("gradient_vanishing", {"max_lt": 4}, 3, {"max_lt": 3}),
    ],
)
def test_a_condition_fires_on_its_own_kind_of_tensor(condition, fires, actual, quiet):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    nn.init.constant_(model[0].weight, 2)
    (firing,) = dyn_prof.watch(condition, match="Linear", **fires)
    assert dyn_prof.watch(condition, **quiet)

    model(torch.tensor([3.0])).sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    dyn_prof.step()

    (hit,) = dyn_prof.hits()
    name = {"weight": "0.weight", "gradient": "0.weight.grad"}.get(condition.split("_")[0])
    assert (hit["watchpoint"], hit["step"], hit["name"]) == (firing, 0, name or "0.output.0")
    assert hit["actual"] == pytest.approx(actual)
    assert hit["threshold"] == {"weight_change_too_large": 0.1, "weight_not_changed": 0}.get(
        condition, next(iter(fires.values()), None)
    )
    assert "test_watch.py" in "".join(hit["stack"])


def test_each_kind_of_overflow_is_reported_once_where_it_begins():
    training = Training()
    for condition in ("tensor_overflow", "gradient_exploding", "weight_overflow"):
        dyn_prof.watch(condition)
    assert run(training.step, 2) == []
    nn.init.constant_(training.net.blocks[1].up.bias, math.nan)
    assert run(training.step)[:2] == [(2, "blocks.1.up.bias"), (2, "blocks.1.up.output.0")]
    run(training.step, 5)
    kinds = [hit["condition"] for hit in dyn_prof.hits()]
    assert (kinds.count("tensor_overflow"), kinds.count("gradient_exploding")) == (1, 1)


@pytest.mark.parametrize(
    ("functions", "blamed"),
    [
        ([lambda x: {"a": [x, (x / 0,)]}, lambda x: x["a"][1][0]], ["0.output.0.a.1.0"]),
        ([lambda x: x.masked_fill(x > 1, -math.inf), lambda x: x.softmax(0)], []),
        ([lambda x: (2 * x - 2).log(), lambda x: x * 0], ["0.output.0"]),
        ([torch.neg, lambda x: x.mul_(math.nan), torch.neg], ["1.output.0"]),
        ([torch.neg, lambda x: (x * 0).sqrt(), torch.neg], ["1.grad_input.0"]),
    ],
    ids=["nested", "mask", "logarithm", "in place", "backward"],
)
def test_the_origin(functions, blamed):
    model = nn.Sequential(*map(Apply, functions))
    dyn_prof.watch("tensor_overflow")
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert run(lambda: model(x)[0].backward()) == [(0, name) for name in blamed]


@pytest.mark.parametrize("first", [nn.Tanh(), nn.Identity(), nn.ReLU(inplace=True)], ids=str)
def test_a_nan_in_the_data_is_not_blamed_on_the_model(first):
    model = nn.Sequential(first, nn.Tanh())
    dyn_prof.watch("tensor_overflow")
    assert run(lambda: model(torch.tensor([math.nan]))) == [(0, "0.output.0")]
    assert "began outside the watched modules" in dyn_prof.hits()[0]["detail"]


def test_hooks_are_there_only_in_watched_steps_and_change_nothing():
    alone = Training(reentrant=False)
    run(alone.step, 4)
    expected, training, hooked = alone.digest(), Training(reentrant=False), []
    ids = dyn_prof.watch("recommended", every=2)
    run(lambda: training.step() or hooked.append(bool(residue(training.net))), 4)
    assert (len(ids), hooked, training.digest()) == (8, [True, False, True, False], expected)
    dyn_prof.unwatch(ids[0])
    assert residue(training.net)
    dyn_prof.unwatch()
    assert residue(training.net) == []


def test_what_is_not_seen_is_reported_and_a_recompile_does_not_raise(control):
    training = Training(wrap=lambda net: torch.compile(net, backend="eager", fullgraph=True))
    training.step()
    dyn_prof.watch("tensor_overflow", match="nonesuch")
    dyn_prof.watch("tensor_overflow")
    try:
        run(lambda: training.step(3))
    finally:
        torch._dynamo.reset()
    warnings = warnings_of(control)
    assert '["nonesuch"] matched nothing' in warnings
    assert "any compiled code that ran was not seen" in warnings


class OnDevice(torch.Tensor):
    """A subclass takes the path of a device's tensors."""


@pytest.fixture
def device(monkeypatch):
    """Stands in for CUDA, and notes the size of each fetch, and any work within a capture."""
    state = types.SimpleNamespace(is_capturing=False, fetches=[], captured=[])

    def note(owner, name):
        def noted(*arguments):
            state.captured += [name] * state.is_capturing
            state.fetches += [len(arguments[0])] if name == "fetch" else []
            return real(*arguments)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, noted)

    for name in ("fetch", "reduce", "to_host"):
        note(tensors, name)
    note(torch.Tensor, "clone")
    monkeypatch.setattr(tensors, "_is_on_host", lambda _: False)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.is_capturing)
    return state


def test_a_graphs_capture_is_left_alone_and_what_waits_is_judged_after_it(control, device):
    def begin_capture(x):
        device.is_capturing = True
        return torch.ones(2, 2)

    model = nn.Sequential(nn.Tanh(), Apply(begin_capture), nn.ReLU(inplace=True), nn.BatchNorm1d(2))
    dyn_prof.watch("tensor_too_large", max_gt=0.5, match="Tanh")
    dyn_prof.watch("tensor_overflow", on_hit="pause", match=["ReLU", "BatchNorm1d"])
    dyn_prof.watch("weight_not_changed")
    assert run(lambda: model(torch.ones(2).as_subclass(OnDevice)).sum().backward()) == []
    device.is_capturing = False
    assert [name for _, name in run(lambda: None)] == ["0.output.0"]
    assert device.captured == []
    assert "what a CUDA graph captured was not seen" in warnings_of(control)


@pytest.mark.slow
def test_an_endless_pass_does_not_gather_statistics_without_bound(device):
    layer, x = nn.Identity(), torch.ones(1).as_subclass(OnDevice)
    dyn_prof.watch("tensor_too_large", max_gt=1)
    Apply(lambda x: [layer(x) for _ in range(4200)].pop())(x)
    assert (sum(device.fetches), max(device.fetches)) == (4201, 4096)


def test_a_bad_watchpoint_is_logged(control):
    assert dyn_prof.watch("tensor_too_large", max_lt=1) == []
    dyn_prof.shutdown()
    [log] = control.glob("log/*")
    assert "it takes abs_mean_gt" in log.read_text()


def test_a_hit_can_save_its_tensors_and_ask_for_a_dump(control):
    training = Training()
    dyn_prof.watch("tensor_too_large", max_gt=0, match="head", on_hit="dump")

    def receipts():
        run(training.step)
        return list(control.glob("captures/*/*.receipt.json"))

    wait_for(receipts)
    (saved,) = wait_for(lambda: list(control.glob("hits/rank0.step0.*/head.output.0.safetensors")))
    assert load_file(saved)["tensor"].max().item() == dyn_prof.hits()[0]["actual"]
    assert list(control.glob("captures/*/step*/rank0/dump_tensor_data/Module.head.*"))


def test_a_saved_dump_is_rechecked():
    training = Training()
    training.net.stats.weight.requires_grad_(False)
    training.optimizer.param_groups[0]["params"].remove(training.net.embed.weight)
    with dyn_prof.dump(tensors=True) as recording:
        run(training.step)
        nn.init.constant_(training.net.blocks[1].up.bias, math.inf)
        run(training.step)

    def found(*flags):
        hits = ask("watch", "recheck", "--dump", root_of(recording.receipt), *flags)["hits"]
        return [(hit["step"], hit["name"]) for hit in hits]

    assert found("--condition", "tensor_overflow") == [(1, "blocks.1.up.output.0")]
    assert found("--condition", "weight_not_changed") == [(0, "embed.weight")]
    flags = (
        "--condition",
        "gradient_too_large",
        "--param",
        "abs_mean_gt=0",
        "--match",
        "head.bias",
    )
    assert found(*flags) == [(0, "head.bias.grad")]
