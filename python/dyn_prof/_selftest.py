"""The job that ``dyn-prof doctor --selftest`` runs. It trains and measures, and judges nothing.

It prints a line of JSON as it starts, and one for each line of its input. It ends with its input.
"""

import faulthandler
import json
import os
import platform
import select
import signal
import sys
import time
from collections.abc import Callable

# Before torch is imported, which may be where it hangs.
faulthandler.enable()
faulthandler.register(signal.SIGUSR1)

import torch  # noqa: E402

import dyn_prof  # noqa: E402

_STEPS_PER_RUN = 8
_RUNS_PER_ROUND = 5
_ROUNDS = 5
_CALIBRATION_DATA = [str(number * 7919 % 1000) for number in range(1000)]


class Training:
    """Short runs from one start, so that each must end with the same weights."""

    def __init__(self, device: str) -> None:
        nn = torch.nn
        layers = nn.Linear(32, 64), nn.LayerNorm(64), nn.GELU(), nn.Dropout(), nn.Linear(64, 32)
        self._model = nn.Sequential(*layers).to(device)
        self._batch = torch.randn(16, 32).to(device)
        self._start = [it.detach().clone() for it in self._model.parameters()]
        self.step_ended: Callable[[], None] = lambda: None

    def run(self) -> list[bytes]:
        """Returns the bits of the weights."""
        torch.manual_seed(0)
        with torch.no_grad():
            for weight, start in zip(self._model.parameters(), self._start, strict=True):
                weight.copy_(start)
        optimizer = torch.optim.Adam(self._model.parameters())
        for _ in range(_STEPS_PER_RUN):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(self._model(self._batch), self._batch)
            loss.backward()
            optimizer.step()
            loss.item()  # Waits for the device.
            dyn_prof.step()
            self.step_ended()
        weights = (it.detach().flatten().view(torch.uint8) for it in self._model.parameters())
        return [bytes(it.tolist()) for it in weights]


class Stopwatch:
    def __init__(self) -> None:
        self._last = time.perf_counter()

    def lap_ms(self) -> float:
        before, self._last = self._last, time.perf_counter()
        return (self._last - before) * 1e3


def time_round(training: Training) -> dict[str, list[float]]:
    """Times steps, and between them a fixed piece of work that shows how fast the machine is."""
    steps, calibrations, watch = [], [], Stopwatch()

    def note() -> None:
        steps.append(watch.lap_ms())
        sorted(_CALIBRATION_DATA)
        calibrations.append(watch.lap_ms())

    training.step_ended = note
    for _ in range(_RUNS_PER_ROUND):
        training.run()
    return {"steps_ms": steps, "calibrations_ms": calibrations}


def train_until_asked(training: Training, undisturbed: list[bytes]) -> dict[str, float]:
    """The last run begins after the question, so it shows what a request has left behind."""
    longest, runs, changed, watch = 0.0, 0, 0, Stopwatch()

    def note() -> None:
        nonlocal longest
        longest = max(longest, watch.lap_ms())

    training.step_ended = note
    is_asked = False
    while not is_asked:
        is_asked = bool(select.select([0], [], [], 0)[0])
        runs += 1
        changed += training.run() != undisturbed
    return {"longest_step_ms": longest, "runs": runs, "changed_runs": changed}


def describe(device: str) -> dict[str, str]:
    facts = {"Python": platform.python_version(), "torch": str(torch.__version__)}
    if device != "cpu":
        facts["GPU"] = getattr(torch, device).get_device_name()
    if device == "cuda":
        facts["CUDA"] = torch.version.cuda or f"HIP {torch.version.hip}"
    return facts


def main(directory: str) -> None:
    # Whatever else is printed goes to standard error.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def say(answer: object) -> None:
        print(json.dumps(answer), file=answers, flush=True)

    device = next((it for it in ("cuda", "xpu") if getattr(torch, it).is_available()), "cpu")
    say({"device": device, "versions": describe(device)})
    # A pool of threads would make the times depend on the machine's other work.
    torch.set_num_threads(1)
    training = Training(device)
    undisturbed = training.run()
    is_repeatable = training.run() == undisturbed
    rounds = [time_round(training) for _ in range(_ROUNDS)]
    if not dyn_prof.init(directory, backend="torch"):
        sys.exit("dyn_prof.init failed")
    say({"is_repeatable": is_repeatable, "rounds": rounds})
    while True:
        stretch = train_until_asked(training, undisturbed)
        question = os.read(0, 64).strip()
        if not question:
            return
        say(stretch if question == b"report" else [time_round(training) for _ in range(_ROUNDS)])


if __name__ == "__main__":
    main(sys.argv[1])
