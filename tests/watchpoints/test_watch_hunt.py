"""A NaN hunt leaves weights, buffers and optimizer state as they were before its step."""

import inspect
import math
import sys

import dyn_prof
import pytest
import torch
from dyn_prof._torch import skip_update
from harness import COMMAND, wait_for
from hunted import WAYS, Net, hunt
from torch.optim import Adam

# Rank 1 makes each NaN.
TWO_RANKS = """
    import torch, torch.distributed as dist
    from group import leave
    from hunted import hunt

    def shard(net):
        try:
            from torch.distributed.fsdp import fully_shard
        except ImportError:
            from torch.distributed._composable.fsdp import fully_shard
        for module in (net.first, net.last, net):
            fully_shard(module, mesh=dist.init_device_mesh("cpu", (2,)))
        return net

    def replicate(net):
        return torch.nn.parallel.DistributedDataParallel(net)

    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store",
                            rank=int(os.environ["RANK"]), world_size=2)
    dyn_prof.init(DIR)
    def run(way, fault, wrap=replicate, **watchpoint):
        print("hunting", way, fault, wrap.__name__, watchpoint)
        hunt(way, fault if dist.get_rank() else None, wrap, **watchpoint)
        dist.barrier()

    run("closure", "loss", on_hit="pause")
    for fault in ("forward", "loss", "backward", "parameter"):
        run("plain", fault)
        if torch.__version__ >= "2.6":
            run("plain", fault, shard)
    run("plain", "loss", match="first")
    run("plain", "backward", match="BatchNorm1d")
    for way in ("closure", "lbfgs", "scaler", "compiled"):
        run(way, "loss")
    leave()
"""


@pytest.fixture
def _joined(tmp_path):
    dyn_prof.init(tmp_path / "prof")
    yield
    dyn_prof.shutdown()
    torch._dynamo.reset()


@pytest.mark.usefixtures("_joined")
@pytest.mark.parametrize("way", WAYS)
def test_the_update_is_skipped_however_it_is_made(way):
    hunt(way, "data")


@pytest.mark.usefixtures("_joined")
@pytest.mark.parametrize(
    ("fault", "name"),
    [("loss", "loss"), ("backward", "act.grad_output.0"), ("parameter", "gain.grad")],
)
def test_a_gradient_is_stopped_where_it_is_first_seen(fault, name):
    hunt("plain", fault)
    assert dyn_prof.hits()[0]["name"] == name


def test_a_step_that_is_found_before_its_closure_applies_nothing(monkeypatch):
    monkeypatch.setattr(skip_update, "_steps", [])
    weight = torch.nn.Parameter(torch.ones(2))

    def look_at_each_call(frame, event, _):
        is_from_step = event == "call" and frame.f_back.f_code is inspect.unwrap(Adam.step).__code__
        if is_from_step and skip_update._catch_step(frame):
            sys.setprofile(None)

    optimizer = Adam([weight])
    sys.setprofile(look_at_each_call)
    try:
        optimizer.step(lambda: (weight * math.nan).sum().backward())
    finally:
        sys.setprofile(None)
    assert weight.tolist() == [1, 1]


@pytest.mark.usefixtures("_joined")
def test_a_closure_that_is_called_after_the_hit_is_covered_too():
    net = Net().eval()
    optimizer = torch.optim.AdamW(net.parameters())
    before = [it.clone() for it in net.parameters()]
    dyn_prof.watch("tensor_overflow", on_hit="terminate")
    net(torch.full((2, 4), math.nan))
    optimizer.step(lambda: net(torch.ones(2, 4)).sum().backward())
    optimizer.step(closure=lambda: net(torch.ones(2, 4)).sum().backward())
    assert all(map(torch.equal, before, net.parameters()))
    assert not optimizer.state


@pytest.mark.usefixtures("_joined")
def test_the_statistics_within_a_compiled_model_are_put_back():
    hunt("plain", "data", lambda net: torch.compile(net, backend="eager"))


def test_no_other_rank_gets_the_nan(job):
    ranks = [job.script(TWO_RANKS, {"RANK": str(rank), "WORLD_SIZE": "2"}) for rank in range(2)]

    def is_paused():
        assert all(it.poll() is None for it in ranks), [it.output for it in ranks]
        return any(rank["status"] == "PAUSED" for rank in job.ranks())

    wait_for(is_paused, pause_s=0.2)
    terminate = job.spawn(COMMAND, "terminate", job.dir, "--yes")
    for rank in ranks:
        assert "may have applied" not in rank.finish()
    assert "update is skipped from step 2 on" in terminate.finish()
