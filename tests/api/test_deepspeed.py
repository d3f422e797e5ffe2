"""Real DeepSpeed, on the CPU. `make test-deepspeed` installs it, and runs this."""

import json
import os
import textwrap
from pathlib import Path

import pytest
from harness import JOBS, ROOT, ask, numbered, read_trace, steps_of, wait_for

pytestmark = pytest.mark.deepspeed

# That Python has no dyn-prof installed, so this does what the package's `.pth` file would.
PRELUDE = """
    import _dyn_prof_start; _dyn_prof_start.arm()
    import deepspeed, dyn_prof, torch

    # Or it would spend minutes on compiling a faster all-reduce.
    deepspeed.ops.__compatible_ops__ = {}

    def config(stage):
        return {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 2,
            "zero_optimization": {"stage": stage},
            "zero_allow_untested_optimizer": True,
        }
"""

ENGINE = """
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    groups = [{"params": list(model[at].parameters())} for at in (0, 2)]
    optimizer = torch.optim.AdamW(groups)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config(STAGE))
    engine.load_checkpoint("saved")
    for _ in range(7 * 2):
        loss = engine(torch.ones(1, 8)).sum()
        dyn_prof.mstx.mark(f"engine at {engine.global_steps}")
        engine.backward(loss)
        engine.step()
        assert dyn_prof.status()["step"] == engine.global_steps
    engine.save_checkpoint("saved")
    print("steps:", dyn_prof.status()["step"])
"""

UNDER_TRANSFORMERS = """
    import transformers

    class Trainer(transformers.Trainer):
        def training_step(self, *args, **kwargs):
            assert isinstance(self.model_wrapped, deepspeed.DeepSpeedEngine)
            dyn_prof.mstx.mark(f"trainer at {self.state.global_step}")
            return super().training_step(*args, **kwargs)

    arguments = transformers.TrainingArguments(
        ".", max_steps=7, gradient_accumulation_steps=2, per_device_train_batch_size=1,
        report_to=[], save_strategy="no", optim="adamw_torch", deepspeed=config(3),
    )
    sizes = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)
    data = [{"input_ids": [1, 2], "labels": [1, 2]}] * 20
    Trainer(transformers.GPT2LMHeadModel(sizes), arguments, train_dataset=data).train()
    print("steps:", dyn_prof.status()["step"])
"""

# The first layer is never changed. After training, it idles until its input is closed.
SHARDED = """
    import select, sys

    model = torch.nn.Sequential(torch.nn.Linear(8, 4, bias=False), torch.nn.Linear(4, 2))
    model[0].weight.data = torch.arange(32.0).view(4, 8)
    groups = [{"params": [model[0].weight], "lr": 0}, {"params": list(model[1].parameters())}]
    settings = config(3)
    settings["zero_optimization"]["stage3_param_persistence_threshold"] = 0
    optimizer = torch.optim.Adam(groups)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)
    for _ in range(3 * 2):
        engine.backward(engine(torch.ones(1, 8)).sum())
        engine.step()
    dyn_prof.unwatch()
    print("trained", flush=True)
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        dyn_prof.step()
"""

# The scale overflows until it has come down. In the last step, the forward pass does.
SCALED = """
    # Torch computes in float16 on any processor, if slowly.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    settings = config(3) | {"fp16": {"enabled": True, "initial_scale_power": 18, "hysteresis": 1}}
    optimizer = torch.optim.Adam(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)
    for _ in range(8 * 2):
        engine.backward(engine(torch.ones(1, 8).half()).float().sum())
        engine.step()
        assert dyn_prof.status()["step"] == engine.global_steps
    assert 3 <= engine.skipped_steps < 8
    model[0].weight.ds_tensor.fill_(60000)
    engine(torch.ones(1, 8).half())
    dyn_prof.step()
"""


def start(job, code, ranks=1):
    """Starts `code` as `dyn-prof run` would."""
    (job.workdir / "train.py").write_text(textwrap.dedent(PRELUDE + code))
    paths = ROOT / "python", ROOT / "python" / "site" / "platlib", JOBS
    python = os.environ["DEEPSPEED_PYTHON"]
    env = job.process_group(ranks) | {
        "DYN_PROF_DIR": str(job.dir),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "DS_ACCELERATOR": "cpu",
    }
    places = [{"RANK": str(it), "LOCAL_RANK": str(it)} for it in range(ranks)]
    return [job.spawn(python, "train.py", env=env | place) for place in places]


def train(job, code, ranks=1):
    return [process.finish() for process in start(job, code, ranks)]


def watch(job, *conditions):
    (job.dir / "rules.json").write_text(json.dumps({"watchpoints": conditions}))


def hits(job):
    return ask("watch", "hits", job.dir, "--all", expect=None)["hits"]


def entries_of(receipt):
    [path] = [it for it in map(Path, receipt["files"]) if it.name == "dump.json"]
    return json.loads(path.read_text())["data"]


@pytest.mark.parametrize(("stage", "ranks"), [(2, 1), (3, 2)])
def test_a_step_is_the_engines_own_also_after_resuming(job, stage, ranks):
    for first in (0, 7):
        job.save(start_step="first", active=2)
        for output in train(job, ENGINE.replace("STAGE", str(stage)), ranks):
            assert f"steps: {first + 7}\n" in output
        for receipt in job.receipts()[-ranks:]:
            assert (receipt["outcome"], steps_of(receipt)) == ("done", [first, first + 1])
            assert numbered(read_trace(receipt), "engine at ") == [first] * 2 + [first + 1] * 2


def test_an_engine_that_a_trainer_drives_adds_no_steps(job):
    job.save(start_step=3, active=2)
    [output] = train(job, UNDER_TRANSFORMERS)
    assert "steps: 7\n" in output
    assert numbered(read_trace(*job.receipts()), "trainer at ") == [3, 3, 4, 4]


def test_shards_are_inspected_dumped_and_watched(job):
    job.save(task="dump", dump={"steps": [1]})
    watch(job, "tensor_overflow", "weight_not_changed")
    ranks = start(job, SHARDED, ranks=2)
    wait_for(lambda: all("trained" in it.output or it.poll() is not None for it in ranks))
    shown = ask("inspect", job.dir, "0.weight", "--rank", "0-1")["ranks"]
    shards = [it["tensor"] for it in shown]
    assert [(it["stats"]["min"], it["stats"]["max"]) for it in shards] == [(0, 15), (16, 31)]
    assert all("ZeRO-3 shard of [4, 8]" in it["note"] for it in shards)
    assert not any("torch.compile" in it.finish() for it in ranks)

    for receipt in job.receipts(2):
        assert (receipt["outcome"], receipt["warnings"]) == ("done", [])
        entries = entries_of(receipt)
        weight = entries["Module.0.Linear.forward.0"]["parameters"]["weight"]
        assert (weight["shape"], weight["Max"]) == ([4, 8], 31)
        assert entries["Module.1.Linear.parameters_grad.0"]["weight"][0]["Max"] == 220 / 2
    found = {(it["rank"], it["condition"], it["name"]) for it in hits(job)}
    assert found == {(rank, "weight_not_changed", "0.weight") for rank in (0, 1)}


def test_an_overflow_that_its_loss_scale_makes_is_no_hit(job):
    job.save(task="dump", dump={"steps": [0]})
    watch(job, "tensor_overflow", "gradient_exploding")
    train(job, SCALED)
    assert [(it["step"], it["name"]) for it in hits(job)] == [(8, "0.output.0")]
    assert entries_of(*job.receipts())["LossScale.0.backward"]["output"][0]["value"] == 2**18
