"""Every tensor is seen, or is said not to be: in objects, buffers, the loss and shards."""

import collections
import dataclasses
import functools
import math
import types

import dyn_prof
import pytest
import torch
from dumps import entries_of, root_of
from harness import ask, command
from nets import Apply
from torch import nn
from torch.utils.checkpoint import checkpoint


def hits_in(work, steps=1):
    for _ in range(steps):
        work()
        dyn_prof.step()
    return dyn_prof.hits()


def first_of(*receipts):
    return ask("compare", *map(root_of, receipts), expect=1)["first_difference"]


def paths_in(value, path=""):
    """Of the tensors in a part of an entry."""
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return [path] if "shape" in value else []
    members = value.items() if isinstance(value, dict) else enumerate(value or ())
    return [it for key, member in members for it in paths_in(member, f"{path}.{key}")]


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self, value):
        self.__hidden = value


@dataclasses.dataclass(slots=True)
class SlottedData:
    value: object


class Tagged(list):
    def __init__(self, value):
        self.tag = value


class Image(torch.Tensor):
    pass


def tagged_tensor(value, kind):
    tensor = torch.zeros(1).as_subclass(kind)
    tensor.aux = value
    return tensor


class Touchy(collections.abc.Mapping):
    """Any look through its own code fails."""

    def __init__(self, value):
        object.__setattr__(self, "store", {"x": value, "name": "secret", "me": self})

    def __getattribute__(self, *_):
        raise SystemExit("the job's code ran")

    __getitem__ = __iter__ = __len__ = __bool__ = __eq__ = __repr__ = __getattribute__


HOLDERS = {
    ".x": lambda it: collections.UserDict(x=it),
    ".1": lambda it: collections.deque([3, it]),
    ".0": lambda it: frozenset([it]),
    ".store.x": Touchy,
    "._Slotted__hidden": Slotted,
    ".value": SlottedData,
    ".tag": Tagged,
    ".a.0.k": lambda it: types.SimpleNamespace(a=types.MappingProxyType({"k": it}), b=1),
    ".loc": lambda it: torch.distributions.Laplace(it, 1, validate_args=False),
    ".f.0": lambda it: types.SimpleNamespace(f=lambda: it),
    ".weight": lambda it: nn.ParameterDict({"weight": nn.Parameter(it)}),
}


def test_tensors_are_found_in_any_object_without_running_its_code(dump):
    makers = [*HOLDERS.values(), lambda it: functools.partial(print, end=it)]
    held = [make(torch.tensor([math.nan])) for make in makers]
    receipt = dump(lambda: Apply(lambda *_: None)(*held))

    given = entries_of(receipt)["Module.Apply.forward.0"]["input_args"]
    found = [paths_in(it) for it in given]
    assert [it[0] for it in found[:-1]] == list(HOLDERS)
    assert len(found[-1]) == 1
    assert "secret" not in str(given)
    assert receipt["warnings"] == []


@pytest.mark.parametrize("kind", [torch.Tensor, Image])
def test_a_tensor_may_hold_others(dump, control, kind):
    model = nn.Sequential(Apply(lambda x: tagged_tensor(x.log(), kind)))
    entry = entries_of(dump(lambda: model(-torch.ones(1))))["Module.0.Apply.forward.0"]
    assert paths_in(entry["output"]) == [".0", ".0.attributes.aux"]
    dyn_prof.watch("tensor_overflow")
    (hit,) = hits_in(lambda: model(-torch.ones(1)))
    assert hit["name"] == "0.output.0.attributes.aux"


def test_a_nan_is_traced_through_objects(dump, control):
    def policy(x):
        return torch.distributions.Normal(x + 1, (x - 5).sqrt(), validate_args=False)

    model = nn.Sequential(nn.Tanh(), Apply(policy), Apply(lambda it: it.scale * 2))
    first = first_of(dump(lambda: model(torch.ones(2))))
    assert (first["entry"], first["value"]) == ("Module.1.Apply.forward.0", "output.0.scale")
    dyn_prof.watch("tensor_overflow")
    assert [it["name"] for it in hits_in(lambda: model(torch.ones(2)))] == ["1.output.0.scale"]


def test_gradients_pass_through_objects_but_a_cache_is_no_result(dump):
    def attend(x):
        keys = x * 2
        return keys * 3, types.SimpleNamespace(keys=keys, extra=x * 5)

    def work():
        model = nn.Sequential(Apply(attend), Apply(lambda it: it[0] + 7 * it[1].extra))
        model(torch.ones(1, requires_grad=True)).backward()

    entry = entries_of(dump(work))["Module.0.Apply.backward.0"]
    assert [it["Max"] for it in entry["input"] + entry["output"]] == [1, 7, 41]


@pytest.mark.parametrize(
    "hide",
    [
        lambda it: (each for each in [it]),
        lambda it: types.SimpleNamespace(many=[0] * 70_000 + [it]),
        lambda it: functools.reduce(lambda inner, _: [inner], range(20), it),
    ],
    ids=["generator", "large", "deep"],
)
def test_what_cannot_be_searched_is_not_called_finite(dump, control, hide):
    def work(value):
        nn.Sequential(Apply(lambda _: torch.tensor([value])))(hide(torch.ones(1)))

    clean = dump(lambda: work(1.0))
    assert "were not seen" in clean["warnings"][0]
    assert "Not seen: 1 tensor" in command("compare", root_of(clean)).stdout
    assert "inputs are finite" not in first_of(dump(lambda: work(math.nan)))["reason"]
    dyn_prof.watch("tensor_overflow")
    (hit,) = hits_in(lambda: work(math.nan))
    assert "could not be seen" in hit["detail"]


@pytest.mark.parametrize("condition", ["tensor_overflow", "weight_overflow"])
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_a_broken_buffer_is_a_hit_and_a_mask_is_not(dump, control, condition, value):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    model[0].register_buffer("mask", torch.full((2, 2), -math.inf).triu(1))
    model[0].register_buffer("min_val", torch.tensor(math.inf))
    model[1].running_var[0] = value

    def work():
        model(torch.randn(4, 3))

    receipt = dump(work)
    assert first_of(receipt)["value"] == "buffers.running_var"
    rechecked = ask("watch", "recheck", "--dump", root_of(receipt), "--condition", condition)
    assert [it["name"] for it in rechecked["hits"]] == ["1.running_var"]
    dyn_prof.watch(condition)
    dyn_prof.watch("weight_too_large", max_gt=1.5)
    assert [it["name"] for it in hits_in(work, 3)] == ["1.running_var"]


def test_a_buffer_that_breaks_its_modules_output_is_named(control):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()
    model[1].running_var[0] = math.nan
    dyn_prof.watch("tensor_overflow")
    (hit,) = hits_in(lambda: model(torch.ones(4, 3)))
    assert (hit["name"], hit["operator"]) == ("1.running_var", None)


@pytest.mark.parametrize("shape", [(), (3,), (3, 2)])
def test_a_loss_is_seen_even_if_its_gradients_are_finite(dump, control, shape):
    model, engine = nn.Sequential(nn.Linear(2, 3)), torch.autograd._engine_run_backward

    def work():
        ignored = torch.full((4,), -100)
        loss = nn.functional.cross_entropy(model(torch.ones(4, 2)), ignored)
        loss.expand(shape).backward(torch.ones(shape))

    assert first_of(dump(work))["entry"] == "Loss.0.forward"
    assert model[0].weight.grad.isfinite().all()
    dyn_prof.watch("tensor_overflow")
    (hit,) = hits_in(work)
    assert (hit["name"], hit["entry"]) == ("loss", "Loss.0.forward")
    dyn_prof.unwatch()
    assert torch.autograd._engine_run_backward is engine


def test_the_output_of_a_pipelines_stage_is_no_loss(dump):
    model = nn.Sequential(nn.Linear(2, 3))
    entries = entries_of(dump(lambda: model(torch.ones(4, 2)).backward(torch.ones(4, 3))))
    assert "Module.0.Linear.backward.0" in entries
    assert "Loss.0.forward" not in entries


def test_a_backward_pass_may_start_from_masked_values(control):
    model = nn.Sequential(nn.Linear(2, 2), Apply(lambda x: x + torch.tensor([0, -math.inf])))
    dyn_prof.watch("tensor_overflow")
    assert hits_in(lambda: model(torch.ones(2, 2)).flatten().backward(torch.ones(4))) == []
    assert hits_in(lambda: model(torch.ones(2, 2))[1:].backward(torch.ones(1, 2))) == []


@pytest.mark.parametrize("follows_a_mask", [False, True])
def test_minus_infinity_in_one_samples_loss_is_no_mask(control, follows_a_mask):
    mask = [Apply(lambda x: x + torch.tensor([0, -math.inf])), nn.Softmax(-1)] * follows_a_mask
    model = nn.Sequential(nn.Linear(2, 2), *mask)
    dyn_prof.watch("tensor_overflow")

    def train():
        (model(torch.ones(2)) + torch.tensor([0.0, 1.0]).log()).backward(torch.ones(2))

    (hit,) = hits_in(train)
    assert (hit["name"], hit["actual"]) == ("loss", 1)


def test_a_checkpoint_within_a_module_leaves_its_gradients_in_one_entry(dump):
    class Model(nn.Linear):
        def forward(self, x):
            return checkpoint(lambda it: it @ self.weight, x, use_reentrant=True) + self.bias

    x = torch.ones(2, requires_grad=True)
    entries = entries_of(dump(lambda: Model(2, 2)(x).sum().backward()))
    grads = [set(entry) for name, entry in entries.items() if "parameters_grad" in name]
    assert grads == [{"weight", "bias"}]


def test_a_model_that_computes_its_own_loss_has_an_entry(dump):
    class Model(nn.Sequential):
        def forward(self, x, labels):
            return {"loss": (self[0](x) * labels.log()).sum()}

    with torch.no_grad():
        first = first_of(dump(lambda: Model(nn.Tanh())(torch.ones(2), -torch.ones(2))))
    assert (first["entry"], first["kind"]) == ("Module.Model.forward.0", "output")


def test_weights_that_cannot_be_read_are_neither_unchanged_nor_too_large(control):
    dyn_prof.watch("weight_not_changed")
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(4, 4))
        assert hits_in(lambda: model(torch.ones(4))) == []
    (warning,) = ask("watch", "list", control)["warnings"]
    assert "0.weight was the first not to be judged, as its values cannot be read" in warning


def test_a_zero3_parameter_is_its_shard_without_padding():
    weight = nn.Parameter(torch.empty(0))
    weight.ds_shape, weight.ds_numel = torch.Size([1, 3]), 3
    weight.ds_tensor = torch.tensor([1.0, 2.0, 3.0, math.nan])
    seen = dyn_prof.tensor_stats(weight)
    assert (seen["shape"], seen["max"], seen["nan_count"]) == ([3], 3, 0)
    assert seen["note"] == "local ZeRO-3 shard of [1, 3], flattened"

    weight.ds_tensor.status = types.SimpleNamespace(name="NOT_AVAILABLE")
    seen = dyn_prof.tensor_stats(weight)
    assert (seen["shape"], seen["nan_count"]) == ([1, 3], None)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="FSDP2 needs a GPU in this torch")
@pytest.mark.parametrize("reshards", [True, False])
def test_changes_are_judged_on_the_shards_of_fsdp2(job, reshards):
    job.run(f"""
        import dyn_prof, torch, torch.distributed as dist
        from group import leave
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        layer = lambda: torch.nn.Linear(4, 4, bias=False)
        model = torch.nn.Sequential(torch.nn.Sequential(layer()), layer(), layer())
        for part in model[0], model:
            fully_shard(part, mesh=init_device_mesh("cpu", (1,)), reshard_after_forward={reshards})
        optimizer = torch.optim.SGD([model[0][0].weight, model[2].weight], lr=1)
        dyn_prof.init("prof")
        dyn_prof.watch("weight_not_changed")
        dyn_prof.watch("weight_change_too_large", abs_mean_update_ratio_gt=1e-3)
        model(torch.ones(2, 4)).sum().backward()
        optimizer.step()
        model(torch.ones(2, 4))
        dyn_prof.step()
        assert sorted((it["name"], it["condition"]) for it in dyn_prof.hits()) == [
            ("0.0.weight", "weight_change_too_large"),
            ("1.weight", "weight_not_changed"),
            ("2.weight", "weight_change_too_large"),
        ], dyn_prof.hits()
        leave()
    """)


def test_a_normalization_may_start_with_zero_weights_and_a_linear_layer_may_not(control):
    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4))
    for layer in model:
        nn.init.zeros_(layer.weight)
    dyn_prof.watch("recommended")
    hits = hits_in(lambda: model(torch.randn(2, 4)))
    assert [it["name"] for it in hits if it["condition"] == "weight_initialization"] == ["1.weight"]


@pytest.mark.parametrize("has_module", [True, False])
def test_a_pause_for_the_loss_comes_within_its_backward_call(control, monkeypatch, has_module):
    held, x = [], torch.ones(2, requires_grad=True)
    monkeypatch.setattr("dyn_prof._torch.pause.hold", lambda *it: held.append(set(it[2])))
    dyn_prof.watch("tensor_overflow", on_hit="pause")
    dyn_prof.step()
    ((nn.Tanh()(x) if has_module else x).sum() + math.nan).backward()
    [names] = held
    assert "loss" in names
    assert any("grad_output" in it for it in names) == has_module
