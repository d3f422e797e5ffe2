"""The recommended watchpoints on real models: silent on healthy ones, and not on the others."""

import math

import dyn_prof
import models
import pytest
import torch
from harness import ask, command
from torch import nn


@pytest.fixture(autouse=True)
def control(tmp_path):
    dyn_prof.init(tmp_path / "prof")
    dyn_prof.watch("recommended")
    yield tmp_path / "prof"
    dyn_prof.shutdown()


def train(model, loss, steps=3, lr=1e-3):
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    for step in range(steps):
        # A warm-up, in which a bias that began at zero more than doubles in each step.
        optimizer.param_groups[0]["lr"] = lr * (step + 1) ** 2 / steps**2
        loss(step).backward()
        optimizer.step()
        optimizer.zero_grad()
        dyn_prof.step()
    return [(hit["condition"], hit["name"]) for hit in dyn_prof.hits()]


@pytest.mark.parametrize("dtype", models.DTYPES)
@pytest.mark.parametrize("name", models.NAMES)
def test_a_healthy_model_gets_no_hit(control, name, dtype):
    assert train(*models.build(name, models.DTYPES[dtype])) == []
    listed = ask("watch", "list", control)
    assert ({it["steps"] for it in listed["watchpoints"]}, listed["warnings"]) == ({1, 3}, [])


def test_a_cancelled_bias_and_an_idle_expert_are_healthy():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).double()
            self.experts = nn.ModuleList(nn.Linear(4, 4).double() for _ in range(2))

        def forward(self, x):
            x = self.stem(x)
            return torch.cat([self.experts[0](x), self.experts[1](x[:0])]), torch.zeros(8).long()

    net = Net()
    assert train(net, lambda _: net(torch.randn(8, 4).double())[0].sin().sum()) == []


@pytest.mark.parametrize(
    ("fill", "lr", "condition", "name"),
    [
        (0, 1e-3, "tensor_all_zero", "decoder.block.0.layer.1.EncDecAttention.output.0"),
        (0, 1e-3, "gradient_vanishing", "decoder.block.0.layer.1.EncDecAttention.v.weight.grad"),
        (math.nan, 1e-3, "tensor_overflow", "decoder.block.0.layer.1.EncDecAttention.o.output.0"),
        (1e-3, 1, "weight_change_too_large", "decoder.block.0.layer.1.EncDecAttention.o.weight"),
    ],
)
def test_a_fault_beside_what_is_expected_is_found(fill, lr, condition, name):
    model, loss = models.build("t5")
    nn.init.constant_(model.decoder.block[0].layer[1].EncDecAttention.o.weight, fill)
    assert (condition, name) in train(model, loss, steps=1, lr=lr)


def test_the_users_line_comes_first_however_deep_the_library_is(control):
    model, loss = models.build("t5")
    nn.init.constant_(model.decoder.block[0].layer[1].EncDecAttention.o.weight, math.nan)
    train(model, loss, steps=1)
    dyn_prof.shutdown()
    (hit,) = ask("watch", "hits", control)["hits"]
    assert models.__file__ in hit["line"]
    assert "modeling_t5.py" in hit["stack"][0]
    shown = command("watch", "hits", control).stdout.splitlines()
    assert shown[1].strip() == hit["line"]
    assert shown[4].strip() == f"within a library: {hit['stack'][0]}"


def test_a_weight_that_only_a_sibling_uses_is_judged_once(control):
    model = nn.Sequential()
    model.shared = nn.Linear(4, 4)
    model.user = nn.Sequential(model.shared)
    model.forward = lambda x: model.user(x)
    assert train(model, lambda _: model(torch.ones(4)).sum()) == []
    assert ask("watch", "list", control)["warnings"] == []
