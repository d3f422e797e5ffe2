"""What a dump holds. These run in the test's own process, so a warning in the job fails them."""

import dataclasses
import math
import zlib
from pathlib import Path

import dyn_prof
import pytest
import torch
from dumps import entries_of, file_of, root_of
from harness import ask
from nets import Net, Training
from safetensors.torch import load_file
from torch import nn
from torch.utils.checkpoint import checkpoint


def saved(receipt, described):
    path = Path(receipt["files"][0]).parent / "dump_tensor_data" / described["data_name"]
    return (
        torch.load(path, weights_only=True) if path.suffix == ".pt" else load_file(path)["tensor"]
    )


def test_modules_have_msprobes_names_order_parents_and_stacks(dump):
    receipt = dump(Training().step)

    names = list(entries_of(receipt))
    assert names[:3] == [
        "Module.embed.Embedding.forward.0",
        "Module.blocks.0.norm.LayerNorm.forward.0",
        "Module.blocks.0.up.Linear.forward.0",
    ]
    kinds = [name.split(".")[-2] for name in names]
    assert [kinds.count(it) for it in ("forward", "backward", "parameters_grad")] == [15, 15, 9]
    assert (receipt["events"], receipt["warnings"]) == (40, [])
    assert Path(receipt["files"][0]).parts[-3:] == ("step0", "rank0", "dump.json")

    parents = file_of(receipt, "construct.json")
    assert parents["Module.blocks.1.act.ReLU.backward.0"] == "Module.blocks.1.Block.backward.0"
    assert parents["Module.head.Linear.forward.0"] is None
    groups = file_of(receipt, "stack.json").values()
    assert sorted(name for group, _ in groups for name in group) == sorted(names)
    frames = next(frames for group, frames in groups if "Module.head.Linear.backward.0" in group)
    assert frames[0].endswith("in forward, \n return self.head(self.stats(x))")


@pytest.mark.parametrize("tensor_format", ["safetensors", "pt"])
def test_values_and_gradients_are_those_of_torchs_own_hooks(dump, tensor_format):
    # Torch's hooks forbid what is in place, so the twin does without it.
    twin, expected = Training(), {}
    for block in twin.net.blocks:
        block.act.inplace = False
    for name in ("blocks.0.norm", "blocks.0.up", "blocks.0.act", "blocks.1.drop", "head"):
        module = twin.net.get_submodule(name)
        label = f"Module.{name}.{type(module).__name__}.backward.0"
        module.register_full_backward_hook(
            lambda _, passed, came, label=label: expected.update({label: (came[0], passed[0])})
        )
    twin.step()

    training = Training()
    weight = training.net.head.weight.detach().clone()
    receipt = dump(training.step, tensors=True, tensor_format=tensor_format, summary_mode="md5")

    entries = entries_of(receipt)
    for label, (came, passed) in expected.items():
        assert torch.equal(saved(receipt, entries[label]["input"][0]), came), label
        assert torch.equal(saved(receipt, entries[label]["output"][0]), passed), label
    grad = entries["Module.head.Linear.parameters_grad.0"]["weight"][0]
    assert torch.equal(saved(receipt, grad), training.net.head.weight.grad)
    described = entries["Module.head.Linear.forward.0"]["parameters"]["weight"]
    assert described["md5"] == f"{zlib.crc32(weight.numpy().tobytes()):08x}"
    assert described["Norm"] == pytest.approx(weight.double().norm().item())
    relu = entries["Module.blocks.0.act.ReLU.forward.0"]
    assert relu["input_args"][0]["Min"] < 0 == relu["output"][0]["Min"]
    assert entries["Module.blocks.0.Block.forward.0"]["input_kwargs"]["x"]["shape"] == [4, 5, 8]


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_repeats_no_entry_and_loses_none(dump, reentrant):
    plain, repeated = dump(Training().step), dump(Training(reentrant).step)
    assert sorted(entries_of(repeated)) == sorted(entries_of(plain))
    name = "Module.blocks.0.up.Linear.backward.0"
    assert entries_of(repeated)[name] == entries_of(plain)[name]


def test_operators_are_recorded_without_views_or_garbage(dump):
    receipt = dump(Training().step, level="mix")
    entries, parents = entries_of(receipt), file_of(receipt, "construct.json")

    assert parents["Aten.addmm.0.forward"] == "Module.blocks.0.up.Linear.forward.0"
    assert parents["Aten.mm.0.backward"] == "Module.head.Linear.backward.0"
    assert parents["Aten.addcdiv_.0.forward"] == "optimizer"
    assert not [name for name in entries if name.split(".")[1] in ("view", "t", "empty_like")]
    assert entries["Aten.bernoulli_.0.forward"]["input_args"][0] is None
    relu = entries["Aten.relu_.0.forward"]
    assert relu["input_args"][0]["Min"] < 0 == relu["output"][0]["Min"]
    assert file_of(dump(Training().step, level="L1"), "construct.json") == {}


def test_filters(dump):
    def names(**options):
        return [it.removeprefix("Module.") for it in entries_of(dump(Training().step, **options))]

    assert names(scope=["blocks.1.down", "stats"]) == [
        "blocks.1.down.Linear.forward.0",
        "stats.BatchNorm1d.forward.0",
    ]
    assert names(list=["blocks.*.act"], data_mode=["backward"]) == [
        "blocks.1.act.ReLU.backward.0",
        "blocks.0.act.ReLU.backward.0",
    ]
    receipt = dump(
        Training().step, list=["head", "haed"], data_mode="output", tensor_list="forward"
    )
    assert list(entries_of(receipt)["Module.head.Linear.forward.0"]) == ["output"]
    assert len(list(Path(receipt["files"][-1]).iterdir())) == 1
    assert ['"haed" matched no entry' in it for it in receipt["warnings"]] == [True]


def test_names_survive_wrappers_direct_calls_and_other_models(dump):
    class Critic(nn.Sequential):
        pass

    net, critic, named = Net(), Critic(nn.Linear(10, 1)), nn.Sequential(nn.Tanh())
    dyn_prof.register(named, name="a/b")

    def work():
        logits = net.forward(torch.ones(2, 5, dtype=torch.long))
        nn.MSELoss()(named(nn.DataParallel(critic)(logits).cpu()), torch.ones(2, 5, 1))

    receipt = dump(work, tensors=True)
    assert list(entries_of(receipt))[-6:] == [
        "Module.head.Linear.forward.0",
        "Module.Critic.0.Linear.forward.0",
        "Module.Critic.Critic.forward.0",
        "Module.a/b.0.Tanh.forward.0",
        "Module.a/b.Sequential.forward.0",
        "Module.MSELoss.forward.0",
    ]
    assert saved(receipt, entries_of(receipt)["Module.a/b.0.Tanh.forward.0"]["output"][0]).ndim == 3


def test_odd_values_are_described_in_strict_json(dump):
    @dataclasses.dataclass
    class Result:
        scores: torch.Tensor

    class Odd(nn.Module):
        def forward(self, *args):
            return {"result": Result(torch.tensor([1.0, math.inf, 0.0, -3.0]))}

    def work():
        loop = []
        loop.append(loop)
        Odd()(math.nan, torch.float16, object(), torch.empty(2, device="meta"), loop, 1 << 70)
        nn.Embedding(4, 2, sparse=True)(torch.tensor([1])).sum().backward()

    entries = entries_of(dump(work, level="mix"))
    odd = entries["Module.Odd.forward.0"]
    assert odd["input_args"][:3] == [
        {"type": "float", "value": "NaN"},
        {"type": "torch.dtype", "value": "torch.float16"},
        {"type": "object"},
    ]
    assert odd["input_args"][3]["Max"] is None
    scores = odd["output"][0]["result"]["scores"]
    assert (scores["Max"], scores["Min"], scores["inf_count"]) == ("Infinity", -3, 1)
    assert (scores["finite"]["Max"], scores["zero_count"]) == (1, 1)
    assert entries["Module.Embedding.parameters_grad.0"]["weight"][0]["Max"] == 1


def test_what_runs_as_one_operator_is_reported_with_its_weights(dump):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.no_grad():
        receipt = dump(lambda: layer(torch.ones(1, 3, 8)))
    (entry,) = entries_of(receipt).values()
    assert "self_attn.out_proj.weight" in entry["parameters"]
    assert "were not seen" in receipt["warnings"][0]


def test_a_dump_ends_at_its_limit_on_the_disk(dump):
    training = Training()

    def work():
        for _ in range(3):
            training.step()
            dyn_prof.step()

    receipt = dump(work, "truncated", tensors=True, limits={"max_disk_mb": 0.02})
    assert "max_disk_mb" in receipt["reason"]
    assert receipt["last_step"] == 0
    assert entries_of(receipt)
    assert not file_of(receipt)["complete"]


def test_a_bad_option_is_logged_and_the_block_runs(tmp_path, capfd):
    with dyn_prof.dump(tmp_path / "prof", level="L2") as recording:
        Training().step()
    assert recording.receipt is None
    assert "L2 dumps Ascend" in capfd.readouterr().err


@pytest.mark.parametrize("options", [{}, {"level": "mix"}, {"tensors": True}], ids=str)
def test_compare_names_a_scaled_weight_and_a_planted_nan(dump, options):
    def run(change=lambda net: None):
        training = Training()
        with torch.no_grad():
            change(training.net)
        return root_of(dump(training.step, **options))

    def culprit(*dumps):
        entry = ask("compare", *dumps, expect=1)["first_difference"]["entry"]
        return entry.removeprefix("Module.")

    good = run()
    same = ask("compare", good, run())
    assert (same["differences"], same["first_difference"]) == (0, None)
    scaled = run(lambda net: net.blocks[1].up.weight.mul_(1.05))
    assert culprit(good, scaled) == "blocks.1.up.Linear.forward.0"
    planted = run(lambda net: net.blocks[0].down.bias[3].fill_(math.nan))
    assert culprit(planted) == "blocks.0.down.Linear.forward.0"


def test_each_backward_pass_is_matched_with_its_own_forward_pass(dump):
    layer, x = nn.Linear(2, 2), torch.ones(1, 2, requires_grad=True)

    def work():
        first, _ = (checkpoint(layer, x, use_reentrant=True) for _ in range(2))
        first.sum().backward()
        loss = layer(x).sum()
        loss.backward(retain_graph=True)
        (loss * 2).backward(retain_graph=True)
        dyn_prof.step()
        (loss * 3).backward()

    receipt = dump(work)

    def arrived(step):
        entries = entries_of(receipt, step).items()
        return [(name[-1], it["input"][0]["Max"]) for name, it in entries if "backward" in name]

    assert (arrived(0), arrived(1)) == ([("0", 1), ("2", 1), ("3", 2)], [("2", 3)])


def test_weights_that_are_used_without_a_call_belong_to_the_caller(dump):
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.mix = nn.Embedding(1, 2), nn.Linear(2, 2)

        def forward(self, x):
            return {1: x, "1": self.mix(x + self.table.weight)}

    model = nn.Sequential(Positions())
    entries = entries_of(dump(lambda: model(torch.ones(2))["1"].sum().backward(), tensors=True))
    assert list(entries["Module.0.Positions.forward.0"]["parameters"]) == ["table.weight"]
    assert list(entries["Module.0.Positions.parameters_grad.0"]) == ["table.weight"]


def test_a_block_that_raises_is_truncated(tmp_path):
    recording = dyn_prof.dump(tmp_path / "prof", level="L1")
    with pytest.raises(ZeroDivisionError), recording:
        _ = int(torch.ones(2).prod()) / 0
    receipt = recording.receipt
    assert (receipt["reason"], file_of(receipt)["complete"]) == (
        "the block raised ZeroDivisionError",
        False,
    )


def test_each_step_has_its_own_gradients_whatever_becomes_of_the_parameters(dump):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))

    def work():
        for step in range(4):
            if step == 2:
                model[0].weight = nn.Parameter(torch.ones(1, 1))
            model(torch.tensor([step + 1.0])).backward()
            dyn_prof.step()

    receipt, name = dump(work), "Module.0.Linear.parameters_grad.0"
    assert [entries_of(receipt, it)[name]["weight"][0]["Max"] for it in range(4)] == [1, 2, 3, 4]
    assert model[0].weight._backward_hooks is None
