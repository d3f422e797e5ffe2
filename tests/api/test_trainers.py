"""Steps that come from trainers, with the real libraries, across a checkpoint."""

import pytest
from harness import numbered, read_trace, steps_of
from histories import numbers_in

pytestmark = pytest.mark.slow

LIGHTNING = """
    import torch
    from dyn_prof.lightning import DynProfCallback
    import {package} as L

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
        def training_step(self, batch, index):
            dyn_prof.mstx.mark(f"trainer at {{self.global_step}}")
            if self.global_step % 3 == 0:
                self.log("at", float(self.global_step))
            return self.layer(batch).sum()
        def validation_step(self, batch, index):
            self.log("validated_after", float(self.global_step - 1))
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def train(steps, checkpoint):
        trainer = L.Trainer(
            max_steps=steps, accumulate_grad_batches=2, callbacks=CALLBACKS,
            logger=False, enable_checkpointing=False, enable_progress_bar=False,
        )
        loader = torch.utils.data.DataLoader(torch.ones(10, 4))
        trainer.fit(Model(), loader, loader, ckpt_path=checkpoint)
        trainer.save_checkpoint("checkpoint-5")
"""

HUGGING_FACE = """
    import torch, transformers
    from dyn_prof.huggingface import DynProfCallback

    class Trainer(transformers.Trainer):
        def training_step(self, *args, **kwargs):
            dyn_prof.mstx.mark(f"trainer at {self.state.global_step}")
            return super().training_step(*args, **kwargs)

    def train(steps, checkpoint):
        config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1)
        arguments = transformers.TrainingArguments(
            ".", max_steps=steps, gradient_accumulation_steps=2, per_device_train_batch_size=1,
            save_steps=5, logging_steps=5, report_to=[], use_cpu=True, disable_tqdm=True,
        )
        data = [{"input_ids": [1, 2], "labels": [1, 2]}] * 10
        model = transformers.GPT2LMHeadModel(config)
        Trainer(model, arguments, train_dataset=data, callbacks=CALLBACKS).train(checkpoint)
"""

TWO_RUNS = """
    def ask_for(step):
        with open(f"{DIR}/profiler_config.json", "w") as file:
            file.write(f'{{"start_step": {step}, "active": 2}}')

    CALLBACKS = [DynProfCallback(DIR)]
    ask_for(2)
    train(5, None)
    dyn_prof.shutdown()
    ask_for(6)
    train(10, "checkpoint-5")
    assert dyn_prof.status()["step"] == 10
"""

# A child makes the checkpoint, so that this process joins the job as one that resumes.
UNMODIFIED = """
    CALLBACKS, mark = [], dyn_prof.mstx.mark
    dyn_prof.mstx.mark = lambda text: (print(text), mark(text))
    if not (child := os.fork()):
        train(5, None)
        dyn_prof.shutdown()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    os.utime(f"{DIR}/profiler_config.json")
    train(10, "checkpoint-5")
    assert dyn_prof.status()["step"] == 10

    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward(), torch.optim.SGD([weight], 0.1).step()
    assert dyn_prof.status()["step"] == 11
"""

TWO_OPTIMIZERS = """
    import torch, lightning as L

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
            self.automatic_optimization = False
        def training_step(self, batch, index):
            assert dyn_prof.status()["step"] == self.global_step
            dyn_prof.mstx.mark(f"trainer at {self.global_step}")
            self.manual_backward(self.layers(batch).sum())
            for optimizer in self.optimizers():
                optimizer.step()
        def configure_optimizers(self):
            return [torch.optim.SGD(it.parameters(), 0.01) for it in self.layers]

    trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 4)))
"""

# The second and third updates overflow.
SCALED = """
    import torch, lightning as L

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
        def training_step(self, batch, index):
            assert dyn_prof.status()["step"] == self.global_step == index
            return self.layer(batch).float().sum() * (torch.inf if index in (1, 2) else 1)
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    scaler = torch.amp.GradScaler("cpu", init_scale=8)
    trainer = L.Trainer(
        max_epochs=1, logger=False, enable_checkpointing=False,
        plugins=L.pytorch.plugins.MixedPrecision("16-mixed", "cpu", scaler),
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(5, 4)))
    assert (dyn_prof.status()["step"], scaler.get_scale()) == (5, 2)
"""


def check_numbers(job, code):
    numbers = numbers_in(job)
    steps = sorted(step for step, _ in numbers["loss"])
    if code == HUGGING_FACE:
        assert steps == [4, 9]
    else:
        assert set(steps) == set(range(10))
        assert sorted(numbers["at"]) == [(it, it) for it in (0, 0, 3, 3, 6, 6, 9, 9)]
        assert (4, 4) in numbers["validated_after"]
        assert all(step == value for step, value in numbers["validated_after"])


@pytest.mark.parametrize(
    ("code", "environment"),
    [
        (LIGHTNING.format(package="lightning"), {}),
        # With the variable set, no step must be counted twice.
        (LIGHTNING.format(package="pytorch_lightning"), {"DYN_PROF_DIR": "prof"}),
        (HUGGING_FACE, {"DYN_PROF_DIR": "prof"}),
    ],
    ids=["lightning", "pytorch_lightning", "transformers"],
)
def test_steps_are_the_trainers_own_also_after_resuming(job, code, environment):
    job.save()
    job.run(code + TWO_RUNS, env=environment)
    receipts = job.receipts()
    assert [(it["outcome"], steps_of(it)) for it in receipts] == [
        ("done", [2, 3]),
        ("done", [6, 7]),
    ]
    marks = [numbered(read_trace(it), "trainer at ") for it in receipts]
    assert marks == [[2, 2, 3, 3], [6, 6, 7, 7]]
    check_numbers(job, code)


@pytest.mark.parametrize(
    "code",
    [LIGHTNING.format(package="pytorch_lightning"), HUGGING_FACE],
    ids=["pytorch_lightning", "transformers"],
)
def test_an_unmodified_trainer_is_followed_from_its_first_step(job, code):
    job.save(start_step="first", active=2)
    output = job.run(code + UNMODIFIED, env={"DYN_PROF_DIR": "prof"})
    receipts = job.receipts()
    assert [steps_of(it) for it in receipts] == [[0, 1], [5, 6]]
    marks = [numbered(read_trace(it), "trainer at ") for it in receipts]
    # Lightning's first step after a checkpoint has fewer batches.
    assert marks == [[0, 0, 1, 1], [5] * output.count("trainer at 5") + [6, 6]]
    check_numbers(job, code)


def test_a_counter_that_jumps_makes_no_empty_steps(job):
    job.save(start_step=3, active=3)
    job.run(TWO_OPTIMIZERS, env={"DYN_PROF_DIR": "prof"})
    [receipt] = job.receipts()
    trace = read_trace(receipt)
    assert receipt["outcome"] == "done"
    assert numbered(trace, "ProfilerStep#") == numbered(trace, "trainer at ") == [4, 6, 8]


def test_an_update_that_a_scaler_skips_is_a_step(job):
    job.run(SCALED, env={"DYN_PROF_DIR": "prof"})
