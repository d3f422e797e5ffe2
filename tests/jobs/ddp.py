"""A DDP job that steps until rank 0's input closes, and then says whether it was disturbed.

It trains again with nothing watching, for as many steps, and prints whether every bit is the same.
"""

import os

import dyn_prof
import torch
import torch.distributed as dist
from group import leave
from loop import input_is_open
from nets import Training, residue


def start():
    return Training(wrap=torch.nn.parallel.DistributedDataParallel, seed=dist.get_rank())


def all_go_on():
    votes = torch.tensor([input_is_open(0.01)], dtype=torch.int32)
    dist.all_reduce(votes, dist.ReduceOp.MIN)
    return bool(votes)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    assert dyn_prof.init(os.environ["DIR"])
    watched, steps = start(), 0
    while all_go_on():
        watched.step()
        dyn_prof.step()
        steps += 1
    dyn_prof.shutdown()
    digest, left = watched.digest(), residue(watched.net)
    alone = start()
    for _ in range(steps):
        alone.step()
    print(f"identical: {digest == alone.digest()}, residue: {left}")
    leave()
