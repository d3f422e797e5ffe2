"""Real models: healthy runs of them neither differ nor mismatch, and a planted fault is found."""

from pathlib import Path

import models
import pytest
import torch
from harness import ask

FAULTY = {
    "gpt2": "transformer.h.1.mlp.act",
    "llama": "model.layers.1.mlp.act_fn",
    "t5": "decoder.block.1.layer.2.DenseReluDense.act",
    "moe": "model.layers.1.post_attention_layernorm",
    "resnet": "resnet.encoder.stages.1.layers.0.activation",
}


class WrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * 1.5


FAULTS = {"forward": lambda x: x * 1.25, "backward": WrongGradient.apply}
AUTOCAST = {"autocast": torch.bfloat16, "scaled": torch.float16}


@pytest.fixture
def run(dump):
    def run(name, level, precision="fp32", attention="eager", fault=None):
        options = {} if name == "resnet" else {"attn_implementation": attention}
        model, loss = models.build(name, models.DTYPES.get(precision, torch.float32), **options)
        if fault:
            module = model.get_submodule(FAULTY[name])
            module.forward = lambda x, forward=module.forward: FAULTS[fault](forward(x))

        def step():
            with torch.autocast("cpu", AUTOCAST.get(precision), enabled=precision in AUTOCAST):
                value = loss()
            torch.amp.GradScaler("cpu", 1024, enabled=precision == "scaled").scale(value).backward()

        return Path(dump(step, level=level, tensors=True)["files"][0]).parent

    return run


@pytest.mark.parametrize("precision", models.DTYPES)
@pytest.mark.parametrize("name", models.NAMES)
def test_a_healthy_model_has_no_mismatch(check, name, precision):
    model, loss = models.build(name, models.DTYPES[precision])
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    receipt = check(lambda: (loss().backward(), optimizer.step()))

    assert receipt["mismatches"] == []
    assert receipt["checked"] > 50


@pytest.mark.parametrize(
    ("name", "level", "precision", "attention", "fault"),
    [
        ("gpt2", "L0", "autocast", "sdpa", "forward"),
        ("llama", "L1", "bf16", "sdpa", "backward"),
        ("llama", "mix", "fp32", "sdpa", "forward"),
        ("gpt2", "L1", "scaled", "sdpa", "backward"),
        ("t5", "L0", "bf16", "eager", "backward"),
        ("moe", "mix", "autocast", "sdpa", "forward"),
        ("resnet", "mix", "bf16", None, "backward"),
    ],
)
def test_only_a_fault_parts_two_ways_to_run_a_model(run, name, level, precision, attention, fault):
    if (level, precision, attention) == ("L1", "scaled", "sdpa") and torch.__version__ < "2.6":
        pytest.skip(
            "this torch's SDPA in float16 is many operators, with other values between them"
        )
    reference = run(name, level)
    healthy, faulty = (run(name, level, precision, attention, it) for it in (None, fault))

    for mode in ("tensors", "statistics"):
        assert ask("compare", reference, healthy, "--mode", mode)["differences"] == 0
        first = ask("compare", reference, faulty, "--mode", mode, expect=1)["first_difference"]
        assert first["entry"].startswith("Aten.mul." if level == "L1" else f"Module.{FAULTY[name]}")
        assert fault in first["entry"]


@pytest.mark.parametrize("level", ["L0", "L1"])
def test_an_overflow_under_loss_scaling_is_no_origin(dump, level):
    layer, x = torch.nn.Linear(4, 4), torch.ones(2, 4)

    def step(scale):
        with torch.autocast("cpu", torch.float16):
            loss = layer(x).float().sum()
        scale(loss).backward()

    def search(scale, expect):
        receipt = dump(lambda: step(scale), level=level)
        assert not layer.weight.grad.isfinite().all()
        layer.zero_grad()
        if level == "L0":
            flags = "--dump", receipt["files"][0], "--condition", "gradient_exploding"
            assert len(ask("watch", "recheck", *flags)["hits"]) == expect
        return ask("compare", receipt["files"][0], expect=expect)

    scaler = torch.amp.GradScaler("cpu")
    assert "loss scaling" in "".join(search(lambda loss: scaler.scale(loss), 0)["warnings"])
    assert search(lambda loss: loss * 65536, 1)["differences"] > 0


def test_a_saved_mean_near_zero_is_no_difference(dump):
    def run(dtype):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.LayerNorm(32), torch.nn.LayerNorm(32)).to(dtype)
        x = torch.randn(8, 32).to(dtype)
        return dump(lambda: model(x), level="mix", tensors=True)["files"][0]

    assert ask("compare", run(torch.float32), run(torch.bfloat16))["differences"] == 0


def test_what_was_in_memory_before_it_was_filled_is_no_difference(dump):
    def run(garbage):
        target, order, rows = torch.full((3,), garbage), torch.arange(3), torch.ones(3)
        return dump(lambda: target.index_copy_(0, order, rows), level="L1")["files"][0]

    assert ask("compare", run(0.0), run(torch.nan))["differences"] == 0


def test_the_logarithm_of_zero_is_no_mask_unless_it_builds_one(dump):
    def search(work, expect):
        return ask("compare", dump(work, level="L1")["files"][0], expect=expect)["first_difference"]

    x, keep = torch.tensor([0.0, 2.0], requires_grad=True), torch.tensor([0.0, 1.0])
    assert search(lambda: x.log().relu(), 1)["entry"] == "Aten.log.0.forward"
    assert search(lambda: (x + keep.log()).softmax(0), 0) is None


# Rank 1 alone makes a NaN, and the weights of both are spoilt when the model is called again.
PARALLEL = """
    import math, torch, torch.distributed as dist, torch.distributed.fsdp
    from group import leave
    from torch import nn

    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store",
                            rank=rank, world_size=2)

    def train(run, level, wrap, data=1.0, loss=1.0):
        torch.manual_seed(0)
        model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        x = torch.full((2, 4), data if rank else 2.0)
        with dyn_prof.dump(f"{run}/{rank}", level=level):
            (model(x).sum() * (loss if rank else 1.0)).backward()
            optimizer.step()
            model(torch.ones(2, 4))

    train("healthy", "L0", nn.parallel.DistributedDataParallel)
    train("loss", "L0", nn.parallel.DistributedDataParallel, loss=math.nan)
    train("data", "mix", nn.parallel.DistributedDataParallel, data=math.nan)
    if torch.__version__ >= "2.6":
        # Memory that is not yet set is then full of NaN.
        torch.use_deterministic_algorithms(True)
        train("sharded", "L1", dist.fsdp.fully_shard)
    leave()
"""


def test_a_rank_that_only_received_a_nan_is_not_its_origin(job):
    ranks = [job.script(PARALLEL, {"RANK": str(rank), "WORLD_SIZE": "2"}) for rank in range(2)]
    for rank in ranks:
        rank.finish()

    def origin(*runs):
        first = ask("compare", *(job.workdir / it for it in runs), expect=1)["first_difference"]
        return first["rank"], first["entry"]

    assert origin("loss") == origin("healthy", "loss") == (1, "Loss.0.forward")
    assert origin("data") == (1, "Aten.addmm.0.forward")
    if torch.__version__ >= "2.6":
        assert ask("compare", job.workdir / "sharded")["differences"] == 0
