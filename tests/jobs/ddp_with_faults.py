"""A data-parallel job that has whichever fault the file `fault` names."""

import os
import time
from pathlib import Path

import dyn_prof
import torch
import torch.distributed as dist

# Stands for the device's work. It is long beside the scheduler's delays, and needs no core.
WORK_S = 0.2


def delay(fault):
    if Path("fault").read_text() == fault:
        time.sleep(1.5 * WORK_S)


class Work(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        time.sleep(WORK_S)
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return gradient


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            delay("slow data")
            delay(f"slow data on rank {dist.get_rank()}")
            yield torch.ones(4, 8)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
dyn_prof.init(os.environ["DIR"])
for batch in torch.utils.data.DataLoader(Batches(), batch_size=None):
    with dyn_prof.mstx.annotate("forward"):
        loss = Work.apply(model(batch)).square().mean()
    delay(f"sleep on rank {dist.get_rank()}")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dyn_prof.step()
