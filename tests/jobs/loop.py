"""A job that steps until its input closes. Iteration N leaves the mark `iteration N`."""

import argparse
import itertools
import os
import select
import sys

import dyn_prof


def input_is_open(seconds=0):
    """Waits for up to `seconds`, and says whether the test still wants this process."""
    return not select.select([sys.stdin], [], [], seconds)[0]


def tiny_training_step():
    import torch

    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train():
        optimizer.zero_grad()
        model(torch.ones(4, 8)).square().mean().backward()
        optimizer.step()

    return train


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--torch", action="store_true")
    parser.add_argument("--step-ms", type=float, default=5)
    parser.add_argument("--config")
    args = parser.parse_args()

    train = tiny_training_step() if args.torch else lambda: None
    assert dyn_prof.init(os.environ["DIR"], config=args.config)
    for iteration in itertools.count():
        dyn_prof.mstx.mark(f"iteration {iteration}")
        train()
        if not input_is_open(args.step_ms / 1000):
            break
        dyn_prof.step()
