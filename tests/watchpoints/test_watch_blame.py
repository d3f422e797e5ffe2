"""Who is blamed for a NaN: not loss scaling, nor a mask, nor a rank that only received it."""

import math

import dyn_prof
import pytest
import torch
from harness import ask, command
from nets import Apply
from torch import nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.utils.checkpoint import checkpoint

READS_SAVED = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")


def train_scaled(steps, middle=torch.tanh, fault=lambda loss: loss, half=True, call=None):
    """The first steps overflow. Returns the scale of each."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8, bias=False), Apply(middle), nn.Linear(8, 1))
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.01), torch.amp.GradScaler("cpu")
    scales = []
    for _ in range(steps):
        scales.append(scaler.get_scale())
        x = torch.randn(2, 4, requires_grad=True)
        with torch.autocast("cpu", torch.float16, enabled=half):
            loss = ((call(model, x) if call else model(x)).float() + 3).pow(2).mean()
        scaler.scale(fault(loss)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        dyn_prof.step()
    return scales


def in_checkpoints(model, x):
    for layer in model:
        x = checkpoint(layer, x, use_reentrant=True)
    return x


@pytest.mark.usefixtures("control")
@pytest.mark.parametrize("call", [None, in_checkpoints])
def test_a_scalers_own_overflow_is_no_hit_and_its_gradients_are_judged_unscaled(call):
    originals = torch.amp.GradScaler.scale, ShardedGradScaler.scale
    dyn_prof.watch("tensor_overflow", on_hit="terminate")
    dyn_prof.watch("recommended")
    dyn_prof.watch("gradient_exploding")
    dyn_prof.watch("weight_not_changed")
    dyn_prof.watch("gradient_too_large", max_gt=50)
    (small,) = dyn_prof.watch("gradient_vanishing", max_lt=50, match="bias")
    scales = train_scaled(8, call=call)
    assert scales[0] > scales[-2] == scales[-1] > 1000
    (hit,) = dyn_prof.hits()
    assert (hit["watchpoint"], hit["actual"]) == (small, pytest.approx(6, rel=0.3))
    dyn_prof.unwatch()
    assert (torch.amp.GradScaler.scale, ShardedGradScaler.scale) == originals


@pytest.mark.usefixtures("control")
def test_a_watchpoint_that_ends_within_a_dump_leaves_the_scaler_as_it_was(dump):
    original = torch.amp.GradScaler.scale
    dyn_prof.watch("tensor_overflow")
    train_scaled(1)
    assert torch.amp.GradScaler.scale is not original
    dump(lambda: (dyn_prof.unwatch(), train_scaled(1)))
    assert torch.amp.GradScaler.scale is original


@pytest.mark.usefixtures("control")
@pytest.mark.parametrize("is_scaled", [True, False])
def test_a_nan_in_any_term_of_a_scaled_loss_is_a_hit(is_scaled):
    dyn_prof.watch("tensor_overflow")
    dyn_prof.step()
    model, scaler = nn.Sequential(nn.Linear(2, 1)), torch.amp.GradScaler("cpu")
    loss = model(torch.ones(2)).sum()
    broken = scaler.scale(loss + math.nan) if is_scaled else math.nan
    (broken + scaler.scale(loss)).backward()
    assert [it["entry"] for it in dyn_prof.hits()] == ["Loss.0.forward"]


def pole(x):
    """Its value is finite and its gradient is not."""
    return x + (x * 0).sqrt()


@pytest.mark.usefixtures("control")
@pytest.mark.parametrize(
    ("options", "step", "name"),
    [
        ({"middle": lambda x: x * math.nan}, 0, "1.output.0"),
        ({"fault": lambda loss: loss * math.nan}, 0, "loss"),
        ({"middle": pole}, 16, "1.grad_input.0"),
        ({"middle": pole, "half": False}, 0 if READS_SAVED else 16, "1.grad_input.0"),
    ],
    ids=["forward", "loss", "at any scale", "without float16"],
)
def test_a_nan_that_no_scale_cures_is_found(options, step, name):
    dyn_prof.watch("tensor_overflow")
    train_scaled(18, **options)
    assert (dyn_prof.hits()[0]["step"], dyn_prof.hits()[0]["name"]) == (step, name)


@pytest.mark.usefixtures("control")
def test_a_pass_that_is_not_scaled_has_no_excuse():
    dyn_prof.watch("tensor_overflow")
    model, x = nn.Sequential(nn.Tanh(), Apply(pole)), torch.ones(2).half().requires_grad_()
    torch.amp.GradScaler("cpu").scale(model[0](x).float().sum()).backward()
    assert dyn_prof.hits() == []
    model(x).sum().backward()
    assert [hit["name"] for hit in dyn_prof.hits()] == ["1.grad_input.0"]


@pytest.mark.skipif(not READS_SAVED, reason="this torch cannot say what is safe to unpack")
@pytest.mark.usefixtures("control")
@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda x: (x / 2 - 1).log().view(2, 1) + 1, "the operator is log"),
        (lambda x: x.log() / (x - 1) * 3, "the operator is div"),
        (lambda x: (x.exp() * math.nan).sqrt(), "the likely operator is mul"),
        (lambda x: (x / 2 - 1).sqrt() * 2, "the likely operator is sqrt"),
        (lambda x: x + (x**2 * 0).sqrt(), "the likely operator is sqrt"),
        (lambda x: (x * 3e38 + x * 3e38).neg(), "the likely operator is None"),
        # Its -Inf and 0 look like a mask, and the next module hides them.
        (lambda x: (x - 1).log(), "the operator is log"),
    ],
)
def test_the_operator_is_named(function, said):
    dyn_prof.watch("tensor_overflow")
    model = nn.Sequential(nn.Identity(), Apply(function), nn.ReLU())
    model(torch.tensor([1.0, 2.0], requires_grad=True)).sum().backward()
    (hit,) = dyn_prof.hits()
    assert (hit["module"], str(hit["operator"])) == ("1", said.split()[-1])
    assert hit["detail"].endswith(said if hit["operator"] else "its inputs are finite")


@pytest.mark.usefixtures("control")
def test_naming_the_operator_runs_no_checkpoint_again():
    calls = []
    model = Apply(lambda x: calls.append(1) or (x - 2).log())
    dyn_prof.watch("tensor_overflow")
    checkpoint(model, torch.ones(2, requires_grad=True), use_reentrant=False)
    assert (calls, dyn_prof.hits()[0]["operator"]) == ([1], "log")


@pytest.mark.usefixtures("control")
def test_a_mask_is_excused_and_a_linear_layers_overflow_is_not():
    dyn_prof.watch("tensor_overflow")
    x, mask = torch.tensor([[2.0, 3.0]], requires_grad=True), torch.tensor([0, -math.inf])
    for masking in (lambda x: x / 2 + mask, lambda x: torch.where(x > 2, x, mask[1]) * 2):
        nn.Sequential(Apply(masking), nn.LogSoftmax(1), Apply(torch.exp))(x)
    assert dyn_prof.hits() == []
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU()).requires_grad_(False)
    model[0].weight[0] = -3e38
    assert model(x.detach()).isfinite().all()
    assert dyn_prof.hits()[0]["name"].endswith("0.output.0")


def test_hits_that_are_left_out_are_counted_while_the_job_runs_and_after(control):
    model = nn.Sequential(nn.ReLU())
    (watchpoint,) = dyn_prof.watch("tensor_too_large", match="0", max_gt=1)
    for step in range(260):
        model(torch.tensor(step % 2 * 2.0))
        dyn_prof.step()
    assert ask("watch", "list", control)["watchpoints"][0]["left_out"] == 30
    said = f"{watchpoint} (tensor_too_large): 30 more hits left out, the last in step 259"
    assert said in command("watch", "hits", control).stdout
    dyn_prof.unwatch()
    dyn_prof.shutdown()
    answer = ask("watch", "hits", control)
    assert (len(answer["hits"]), answer["missing"]["left_out"][0]["count"]) == (100, 30)
    assert said in answer["warnings"][0]


# Each way has three steps, in the second of which rank 1 makes a NaN.
PARALLEL = """
    import torch, torch.distributed as dist
    from group import leave
    from torch import nn
    from torch.distributed import _functional_collectives as functional, all_reduce
    from torch.distributed.tensor import parallel

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store",
                            rank=rank, world_size=2)
    dyn_prof.init(DIR)
    # With the recorder's wrappers, which stay.
    originals = dict(vars(dist.ProcessGroup)), functional.wait_tensor
    for condition in ("tensor_overflow", "gradient_exploding", "weight_overflow"):
        dyn_prof.watch(condition)

    def spoil(x):
        return x * float("nan") if rank == 1 and dyn_prof.status()["step"] % 3 == 1 else x

    class Spoil(nn.Module):
        forward = staticmethod(spoil)

    class Row(nn.Linear):
        def forward(self, x):
            y = spoil(super().forward(x))
            all_reduce(y.detach())
            return y

    def train(model, loss=lambda model: model(torch.ones(2, 4)).sum(), lr=0.1):
        optimizer = torch.optim.SGD(model.parameters(), lr, foreach=False)
        for _ in range(3):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()
            dyn_prof.step()
        # A clean step, so that one way's NaN does not seem to follow from the last's.
        for _ in range(3):
            dyn_prof.step()

    def net():
        return nn.Sequential(nn.Linear(4, 4), Spoil(), nn.Linear(4, 4))

    def stage(model):
        x = torch.ones(2, 4)
        if rank == 1:
            dist.send((y := model(x)).detach(), 0)
            dist.recv(x.detach().clone(), 0)
            return y.sum()
        dist.irecv(x, 1).wait()
        dist.send((y := model(x)).detach(), 1)
        return y.sum()

    mesh = dist.init_device_mesh("cpu", (2,))
    train(nn.parallel.DistributedDataParallel(net()))
    train(nn.Sequential(Row(4, 4), nn.Tanh()))
    train(net(), stage)
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    train(parallel.parallelize_module(net(), mesh, plan))
    if torch.__version__ >= "2.6":
        train(dist.fsdp.fully_shard(net(), mesh=mesh))

    def after_harmless_infinity(model):
        dist.broadcast(torch.tensor([float("inf") if rank == 0 else 0.0]), 0)
        return model(torch.ones(2, 4)).sum()

    train(net(), after_harmless_infinity)

    group = mesh.get_group()
    summed = torch.compile(lambda x: functional.all_reduce(x, "sum", group) + 1,
                           backend="eager", fullgraph=True)
    assert summed(torch.ones(1)).item() == 3
    dyn_prof.unwatch()
    assert originals == (dict(vars(dist.ProcessGroup)), functional.wait_tensor)
    leave()
"""


def test_a_rank_that_only_received_a_nan_is_not_its_origin(job):
    ranks = [job.script(PARALLEL, {"RANK": str(rank), "WORLD_SIZE": "2"}) for rank in range(2)]
    for rank in ranks:
        assert "not seen" not in rank.finish().replace("compiled code that ran was not seen", "")

    hits = ask("watch", "hits", job.dir)["hits"]
    assert {hit["rank"] for hit in hits} == {1}
    steps = [hit["step"] for hit in hits if hit["condition"] == "tensor_overflow"]
    assert steps == [1, 7, 13, 19, 25, 31][: 6 if torch.__version__ >= "2.6" else 5]
    received = [hit for hit in ask("watch", "hits", job.dir, "--all")["hits"] if hit["received"]]
    received = [hit for hit in received if hit["step"] < steps[-1] or hit["name"] == "1.output.0"]
    assert {(hit["step"], hit["rank"]) for hit in received} == {(7, 0), (13, 0), (14, 0), (19, 0)}
