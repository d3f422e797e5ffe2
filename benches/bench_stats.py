"""`tensor_stats` against `x.sum()`, which reads the same memory and does the least with it."""

import time
from collections.abc import Callable

import dyn_prof
import torch
from measure import median_round, report

ROUNDS = 21
# In elements, so that a round of a small tensor is long enough to time.
WORK_PER_ROUND = 2**24


def main() -> None:
    torch.set_num_threads(1)
    values = torch.randn(2**24)
    compare("2^24 f32", values, "at most 1.5x")
    compare("2^24 bf16", values.bfloat16(), "at most 2x")
    compare("2^24 f32, transposed", values.view(4096, 4096).T)
    for name, fill in (("-inf", -torch.inf), ("finfo.min", torch.finfo().min)):
        masked = values.masked_fill(values < 0, fill)
        compare(f"2^24 f32, half of them {name}", masked, "at most 2x")
    compare("2^20 f32, in the cache", values[: 2**20])
    compare("2^18 f32, in the cache", values[: 2**18])
    compare("2^13 f32", values[: 2**13])
    compare("64 f32", values[:64])


def compare(name: str, tensor: torch.Tensor, target: str = "none") -> None:
    calls = min(WORK_PER_ROUND // tensor.numel(), 2000)

    def seconds(function: Callable[[torch.Tensor], object]) -> float:
        start = time.process_time()
        for _ in range(calls):
            function(tensor)
        return (time.process_time() - start) / calls

    rounds = [(seconds(dyn_prof.tensor_stats), seconds(torch.sum)) for _ in range(ROUNDS)]
    ours, theirs = median_round(rounds)
    detail = f"{ours * 1e6:,.1f} us against {theirs * 1e6:,.1f} us"
    report(f"tensor_stats against sum, {name}", ours / theirs, "x", target, detail)


if __name__ == "__main__":
    main()
