"""A job with the leak, or the healthy habit, that its argument names."""

import os
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from models import TOKENS, Transformer
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

CASE = sys.argv[1]
SECONDS = 20


class Batches(IterableDataset[Tensor]):
    def __iter__(self) -> Iterator[Tensor]:
        seen = []
        for _ in range(100 if CASE == "epochs" else 10**9):
            if CASE in ("worker", "epochs"):
                seen.append(np.ones(20_000))
            yield torch.randint(TOKENS, (4, random.randint(8, 128) if "lengths" in CASE else 32))


def train() -> None:
    model = Transformer(64)
    optimizer = torch.optim.AdamW(model.parameters())
    workers = 2 if CASE in ("worker", "workers", "epochs") else 0
    loader = DataLoader(Batches(), batch_size=None, num_workers=workers)
    outputs, arrays, losses = [], {}, []
    total: Any = 0
    threading.Timer(SECONDS, lambda: print("ready", flush=True)).start()
    for step, tokens in enumerate(it for _ in range(10**9) for it in loader):
        loss = functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if CASE == "outputs":
            outputs.append(model(tokens).detach())
        if CASE == "total":
            total += loss
        if CASE in ("arrays", "sawtooth") or (CASE == "cache" and step < 300):
            arrays[step] = np.ones(30_000)
        if CASE == "sawtooth" and step % 200 == 199:
            arrays.clear()
        if CASE == "logging":
            losses.append({"step": step, "loss": loss.item()})
        if CASE == "evaluation" and step % 100 == 0:
            with torch.no_grad():
                model(torch.randint(TOKENS, (64, 128)))


def use_trainer() -> None:
    import transformers

    sizes = {"vocab_size": TOKENS, "n_positions": 128, "n_embd": 64, "n_layer": 2, "n_head": 4}
    library: Any = transformers
    arguments = library.TrainingArguments(
        os.environ["DYN_PROF_DIR"] + "/trainer",
        max_steps=10**9,
        per_device_train_batch_size=1,
        logging_steps=10,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = library.Trainer(
        library.GPT2LMHeadModel(library.GPT2Config(**sizes)),
        arguments,
        data_collator=lambda it: {"input_ids": it[0], "labels": it[0]},
        train_dataset=Batches(),
    )
    threading.Timer(SECONDS, lambda: print("\nready", flush=True)).start()
    trainer.train()


if __name__ == "__main__":
    (use_trainer if CASE.startswith("trainer") else train)()
