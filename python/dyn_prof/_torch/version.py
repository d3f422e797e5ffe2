"""Which torch the job has."""

import torch


def release() -> tuple[int, ...]:
    return tuple(map(int, torch.__version__.split(".")[:2]))
