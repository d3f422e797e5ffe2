"""Autograd's own thread, without a device: torch hands it a pass that is nested over 60 deep."""

import threading

import torch


def on_autograds_thread(work):
    """Calls `work` there, while this thread waits in C++ as it does for a device's."""
    caller = threading.get_ident()

    def descend(_=None):
        if threading.get_ident() != caller:
            return work()
        with torch.enable_grad():
            leaf = torch.ones((), requires_grad=True)
            leaf.register_hook(descend)
            leaf.backward()

    descend()
