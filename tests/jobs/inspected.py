"""A job with tensors whose values are known, among modules that could be taken for its model.

Each line of its input is run between two steps, and then printed.
"""

import copy
import os
import select
import sys

import dyn_prof
import torch
from nets import Net, Training
from torch import nn


class Touchy:
    """Like a lazy proxy, which comes to life when it is asked for anything."""

    def __getattribute__(self, name):
        print("touched", name, flush=True)
        return object.__getattribute__(self, name)


class EMA(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.online, self.average = model, copy.deepcopy(model)


if __name__ == "__main__":
    twin = Net()
    training = Training()
    net = training.net
    teacher, ema, loss = nn.Linear(100, 100), EMA(net), nn.CrossEntropyLoss()
    part, touchy, unborn = nn.Sequential(net.head), Touchy(), nn.Linear.__new__(nn.Linear)
    odd = [-2.0, 0.0, 1.5, float("nan"), float("inf"), -float("inf")]
    net.register_buffer("odd", torch.tensor(odd, dtype=torch.bfloat16))
    net.register_buffer("grid", torch.arange(400_000).reshape(500, 800).t())
    net.register_buffer("absent", torch.empty(3, device="meta"))
    net.embed.weight.requires_grad_(False)

    assert dyn_prof.init(os.environ["DIR"])
    is_training = True
    while True:
        if select.select([sys.stdin], [], [], 0.01)[0]:
            if not (line := sys.stdin.readline()):
                break
            exec(line)
            print("ran", line, flush=True)
        if is_training:
            training.step()
        dyn_prof.step()
