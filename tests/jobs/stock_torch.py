"""Trains until its input closes, and knows nothing of dyn_prof."""

import select
import sys

import torch

model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
iteration = 0
while not select.select([sys.stdin], [], [], 0.01)[0]:
    with torch.profiler.record_function(f"iteration {iteration}"):
        model(torch.ones(4, 8)).sum().backward()
    optimizer.step()
    iteration += 1
    if iteration == 2:
        print("training", flush=True)
