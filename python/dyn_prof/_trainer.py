"""What the trainers' callbacks share: keeping the step counter equal to the trainer's."""

from dyn_prof import _auto, _calls, _native
from dyn_prof._calls import StrPath
from dyn_prof.backend import Backend


class StepCallback:
    def __init__(
        self,
        path: StrPath | None = None,
        *,
        config: StrPath | None = None,
        backend: str | Backend = "auto",
    ) -> None:
        """Takes the arguments of `dyn_prof.init`, which is called when training begins."""
        self._path, self._config, self._backend = path, config, backend
        self._step = 0

    def _begin(self, step: int) -> None:
        _auto.disable()
        # First, so that a request for a step before the checkpoint is not armed.
        self._step = step
        _calls.set_state({"cur_step": step})
        if _calls.status()["dir"] is None:
            _calls.init(self._path, config=self._config, backend=self._backend)

    def _follow(self, step: int) -> None:
        if step != self._step:
            self._step = step
            _native.counted_step(step)
