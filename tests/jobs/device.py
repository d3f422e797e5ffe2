"""The device that a job computes on: the CPU, unless `DEVICE` names another."""

import os

DEVICE = os.environ.get("DEVICE", "cpu")
BACKEND = "nccl" if DEVICE == "cuda" else "gloo"


def share_one_gpu(rank):
    """NCCL refuses two ranks on one GPU, unless it takes them to be on two hosts."""
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
