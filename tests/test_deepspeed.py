"""Real DeepSpeed, on the CPU. `make test-deepspeed` installs it, and runs this."""

import os
import socket
import textwrap

import pytest
from harness import JOBS, ROOT, numbered, read_trace, steps_of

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


def train(job, code, ranks=1):
    """Runs `code` as `dyn-prof run` would, and returns each rank's output."""
    (job.workdir / "train.py").write_text(textwrap.dedent(PRELUDE + code))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    paths = ROOT / "python", ROOT / "python" / "site" / "platlib", JOBS
    python = os.environ["DEEPSPEED_PYTHON"]
    env = {
        "DYN_PROF_DIR": str(job.dir),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "DS_ACCELERATOR": "cpu",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(ranks),
    }
    places = [{"RANK": str(it), "LOCAL_RANK": str(it)} for it in range(ranks)]
    started = [job.spawn(python, "train.py", env=env | place) for place in places]
    return [process.finish() for process in started]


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
