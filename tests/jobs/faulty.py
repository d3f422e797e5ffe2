"""Custom operators with faults, which `dyn-prof reference` and `replay` import too."""

import torch
from torch import Tensor, nn


@torch.library.custom_op("faulty::double", mutates_args=())
def double(x: Tensor) -> Tensor:
    """1% wrong in float32, and right in float64."""
    return x * (2.02 if x.dtype == torch.float32 else 2.0)


double.register_autograd(lambda _, grad: double(grad))


@torch.library.custom_op("faulty::noisy", mutates_args=())
def noisy(x: Tensor) -> Tensor:
    """Random, with no tag that says so."""
    return x + torch.rand_like(x)


@torch.library.custom_op("faulty::nested", mutates_args=())
def nested(x: Tensor) -> Tensor:
    return noisy(x)


CALLS = torch.zeros(1)


@torch.library.custom_op("faulty::counted", mutates_args=())
def counted(x: Tensor) -> Tensor:
    """Writes to a tensor that it does not declare."""
    CALLS.add_(1)
    return x.clone().neg_()


@torch.library.custom_op("faulty::split", mutates_args=("count",))
def split(x: Tensor, count: Tensor, fault: str) -> tuple[Tensor, Tensor]:
    fault = fault if x.dtype == torch.float32 else ""
    count.add_(2 if fault == "in place" else 1)
    second = {
        "sign": -x,
        "shape": x.T.contiguous(),
        "nan": x.where(x != x.max(), torch.nan),
        "bias": x * (1 + 2e-5),
    }
    return x.abs(), second.get(fault, x.clone())


class Double(nn.Module):
    def forward(self, x):
        return double(x)


def step():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), Double(), nn.Linear(4, 1))
    model(torch.randn(3, 4)).sum().backward()
