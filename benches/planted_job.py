"""One rank of a real job with faults in it: `planted_job.py DIR JOB`, where JOB is JSON."""

import contextlib
import json
import os
import random
import sys
import time
from collections.abc import Iterator
from typing import Any

import dyn_prof
import faults
import torch
import torch.distributed as dist
from torch import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DIR, JOB, RANK = sys.argv[1], json.loads(sys.argv[2]), int(os.environ["RANK"])
FAULTS = [it for it in JOB["faults"] if RANK in it["on"]]


def plant(step: int) -> None:
    for fault in FAULTS:
        if step in (steps := range(*fault["steps"])):
            faults.named(fault["name"])(steps.index(step))


def length(most: int) -> int:
    """Batches of text are mostly short, and now and then long."""
    return (
        min(most, int(random.lognormvariate(0, 0.6) * most / 4) + 2) if JOB["varies"] else most // 4
    )


class Batches(torch.utils.data.IterableDataset[torch.Tensor]):
    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            time.sleep(faults.held.pop("sample_s", 0))
            yield torch.randn(8, length(128), 64)


def wait_in_backward(_: torch.Tensor) -> None:
    time.sleep(faults.held.pop("backward_s", 0))


def train(is_sharded: bool) -> None:
    layers = [nn.TransformerEncoderLayer(64, 4, 256, batch_first=True) for _ in range(2)]
    model: Any = nn.Sequential(*layers)
    if is_sharded:
        mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (*layers, model):
            dist.fsdp.fully_shard(part, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    batches = iter(
        torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=JOB["workers"])
    )
    dyn_prof.init(DIR)
    for step in range(JOB["steps"]):
        plant(step)
        loss = model(next(batches)).square().mean()
        loss.register_hook(wait_in_backward)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dyn_prof.log(loss=faults.held.get("loss", loss))
        dyn_prof.step()


def train_with_trainer() -> None:
    import transformers
    from dyn_prof.huggingface import DynProfCallback

    class Plant(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            plant(state.global_step)

    def collate(_: object) -> dict[str, torch.Tensor]:
        time.sleep(faults.held.pop("sample_s", 0))
        return {"input_ids": torch.randint(1000, (2, length(64))), "labels": torch.tensor([0, 1])}

    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    for part in (model.base_model.embeddings, *model.base_model.encoder.layer[:5]):
        part.requires_grad_(False)
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=JOB["steps"],
        logging_steps=10,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        remove_unused_columns=False,
    )
    callbacks = [DynProfCallback(DIR), Plant()]
    data = [{}] * 100_000  # type: ignore[var-annotated]
    transformers.Trainer(model, arguments, collate, data, callbacks=callbacks).train()


if __name__ == "__main__":
    import torch.distributed.fsdp

    random.seed(JOB["seed"] * 100 + RANK)
    dist.init_process_group("gloo")
    with contextlib.ExitStack() as stack:
        for it in FAULTS:
            faults.prepare(it["name"], stack)
        dist.barrier()
        if JOB["framework"] == "trainer":
            train_with_trainer()
        else:
            train(is_sharded=JOB["framework"] == "fsdp2")
        dyn_prof.shutdown()
    # Gloo's threads can abort an interpreter that is exiting.
    os._exit(0)
