"""A small data-parallel job with dyn_prof's two lines in it."""

import argparse
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import dyn_prof
from dyn_prof import mstx


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, help="the control directory")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--stop-file", type=Path, help="end early once this file exists")
    parser.add_argument("--slow-step", type=int, help="hold the last rank up in this step")
    args = parser.parse_args()

    dist.init_process_group("gloo")
    layer = nn.TransformerEncoderLayer(64, nhead=4, dim_feedforward=128, batch_first=True)
    model = nn.parallel.DistributedDataParallel(nn.TransformerEncoder(layer, num_layers=2))
    optimizer = torch.optim.AdamW(model.parameters())

    dyn_prof.init(args.dir)
    is_last_rank = dist.get_rank() == dist.get_world_size() - 1
    for step in range(args.steps):
        batch = fetch_batch(is_late=is_last_rank and step == args.slow_step)
        with mstx.annotate("forward"):
            loss = (model(batch) - batch).square().mean()
        with mstx.annotate("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dyn_prof.log(loss=loss.item())
        dyn_prof.step()
        if args.stop_file and on_any_rank(args.stop_file.exists()):
            break

    dist.barrier()
    dist.destroy_process_group()


def fetch_batch(is_late: bool) -> torch.Tensor:
    if is_late:
        time.sleep(2)
    return torch.randn(4, 32, 64)


def on_any_rank(condition: bool) -> bool:
    votes = torch.tensor(int(condition))
    dist.all_reduce(votes)
    return bool(votes)


if __name__ == "__main__":
    main()
