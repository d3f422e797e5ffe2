"""A job that steps until its input closes, and whose step 40 is slow."""

import itertools
import os
import time

import dyn_prof
from loop import input_is_open

SLOW_STEP = 40


def stall():
    time.sleep(1.5)


if __name__ == "__main__":
    assert dyn_prof.init(os.environ["DIR"])
    for step in itertools.count():
        if step == SLOW_STEP:
            stall()
        if not input_is_open(0.005):
            break
        dyn_prof.step()
