"""Trains on a GPU. Usage: on_gpu.py STEPS [STEP=FAULT ...]. The last rank has the faults.

With `READ_EVERY` it runs ahead of the GPU, and waits for it only in every so many steps.
"""

import datetime
import hashlib
import os
import sys
import time

import dyn_prof
import torch
import torch.distributed as dist
from device import share_one_gpu
from torch import nn

rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if ranks > 1:
    share_one_gpu(rank)
    timeout = datetime.timedelta(seconds=int(os.environ.get("TIMEOUT_S", "100")))
    dist.init_process_group("nccl", timeout=timeout)
width = 6144 if ranks == 1 else 256
net = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)).cuda()
model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net
optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)
batch, kept = torch.randn(width // 2, width, device="cuda"), []


def sleep():
    time.sleep(1.5)


def hash_shard():
    """One long native call, which a sample cannot tell from a wait for the GPU."""
    hashlib.pbkdf2_hmac("sha256", b"shard", b"", 6_000_000)


def long_kernel():
    torch.cuda._sleep(3 * 10**9)


def stuck_kernel():
    torch.cuda._sleep(35 * 10**9)


def hang():
    time.sleep(1000)


def index_past_the_end():
    kept.append(batch[torch.tensor([len(batch)], device="cuda")])


def take_too_much():
    kept.append(torch.empty(1 << 40, device="cuda"))


def read(loss):
    return loss.item()


steps, *planted = sys.argv[1:]
faults = dict(it.split("=") for it in planted) if rank == ranks - 1 else {}
dyn_prof.init(os.environ["DIR"])
for step in range(int(steps)):
    if fault := faults.get(str(step)):
        globals()[fault]()
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    dyn_prof.log(loss=loss)
    if step % int(os.environ.get("READ_EVERY", "1")) == 0:
        read(loss)
    dyn_prof.step()
if ranks > 1:
    dist.destroy_process_group()
