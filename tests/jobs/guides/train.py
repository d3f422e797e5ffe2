"""The job of the guides and the page's tests, with the fault that `FAULT` names."""

import itertools
import os
import threading
import time

import dyn_prof
import torch
import torch.distributed as dist
from torch import nn

FAULT = os.environ["FAULT"]
dist.init_process_group("gloo")
IS_FAULTY = dist.get_rank() == 1


class Scale(nn.Module):
    def forward(self, x):
        return x.log() if FAULT == "nan" else x * (1.1 if FAULT == "differ" else 1.0)


def load_batch(step):
    if IS_FAULTY and step == 60 and FAULT == "slow":
        time.sleep(2)
    if IS_FAULTY and step == 60 and FAULT == "hang":
        threading.Event().wait()
    time.sleep(0.01)
    return torch.randn(128, 256)


torch.manual_seed(0)
net = nn.Sequential(nn.Linear(256, 512), Scale(), nn.ReLU(), nn.Linear(512, 256))
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters())
outputs = []

dyn_prof.init(os.environ["DIR"])
for step in itertools.count():
    batch = load_batch(step)
    output = model(batch)
    loss = (output - batch).square().mean()
    loss.backward()
    if loss.isfinite():
        optimizer.step()
    optimizer.zero_grad()
    if FAULT == "leak":
        outputs.append(output.detach().clone())
    dyn_prof.log(loss=loss.item())
    dyn_prof.step()
