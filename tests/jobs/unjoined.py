"""A rank of a job that knows nothing of dyn_prof. It trains until there is a file `end`.

Then it trains a copy for as many steps, and compares the two.
"""

import copy
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def trainer(model):
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = getattr(torch.optim, sys.argv[1])(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

    def train(iteration):
        with torch.profiler.record_function(f"iteration {iteration}"):
            parallel(torch.randn(4, 8)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()

    return train


def has_ended():
    seen = torch.tensor(float(Path("end").exists()))
    dist.all_reduce(seen)
    return bool(seen)


dist.init_process_group("gloo")
model = torch.nn.Linear(8, 8)
twin = copy.deepcopy(model)
batches = iter(torch.utils.data.DataLoader(range(9), num_workers=1, multiprocessing_context="fork"))

torch.manual_seed(dist.get_rank())
train, steps = trainer(model), 0
while not has_ended():
    train(steps)
    steps += 1
    if steps == 3:
        print(f"training as {os.getpid()}", flush=True)
    time.sleep(0.01)

torch.manual_seed(dist.get_rank())
train = trainer(twin)
for iteration in range(steps):
    train(iteration)
assert torch.equal(model.weight, twin.weight)
dist.destroy_process_group()
