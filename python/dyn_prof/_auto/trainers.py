"""Takes the steps and numbers from Hugging Face's trainer or Lightning's, while one trains.

No callback is added to either, since the job sees its callbacks, and saves them in checkpoints.
"""

import functools
from typing import Any

from dyn_prof import _auto, _native
from dyn_prof._recorder import lightning

# How many trainers are running, one inside another. The outermost has the steps.
_depth = 0
# Its counter, between the beginning and the end of its training.
_step: int | None = None
_has_updated = False


def is_running() -> bool:
    return _depth > 0 or _step is not None


def note_update() -> None:
    global _has_updated
    _has_updated = True


def adopt(step: int) -> None:
    """Follows a trainer that is already training, and whose counter stands at `step`."""
    global _step
    _step = step


def follow_transformers(module: Any) -> None:
    handler = module.CallbackHandler

    def step_of(_handler: object, args: object, state: Any, *_: object, **__: object) -> int:
        return int(state.global_step)

    def on_log(
        _handler: object, args: object, state: object, control: object, logs: object, **_: object
    ) -> None:
        if _takes_numbers():
            _native.log_trainers_numbers(logs, has_step_ended=True)

    _auto.after(handler, "on_train_begin", lambda *args, **kw: _begin(step_of(*args, **kw)))
    _auto.after(handler, "on_step_end", lambda *args, **kw: _follow(step_of(*args, **kw)))
    _auto.after(handler, "on_log", on_log)
    _auto.after(handler, "on_train_end", lambda *_, **__: _end())
    _track_depth(module.Trainer, "train")


def follow_lightning(module: Any) -> None:
    def on_hook(trainer: Any, hook_name: str, *args: object, **__: object) -> None:
        if hook_name == "on_train_start":
            _begin(trainer.global_step)
        elif hook_name == "on_train_batch_end":
            if _takes_numbers():
                lightning.log_batch(trainer, args[0])
            _follow(trainer.global_step)
        elif hook_name == "on_validation_end" and _takes_numbers():
            lightning.log_validation(trainer)
        elif hook_name == "on_train_end":
            _end()

    loop = module._FitLoop
    _auto.after(module.call, "_call_callback_hooks", on_hook)
    _track_depth(loop, "run")


def _takes_numbers() -> bool:
    """A callback of ours passes them on itself."""
    return _depth <= 1 and not _auto.is_disabled()


def _track_depth(owner: type, name: str) -> None:
    """A trainer that raises tells no callback, and the script may train on without it."""
    train = getattr(owner, name)

    @functools.wraps(train)
    def tracked(*args: Any, **kwargs: Any) -> Any:
        global _depth
        _depth += 1
        try:
            return train(*args, **kwargs)
        finally:
            _end()
            _depth -= 1

    setattr(owner, name, tracked)


def _begin(step: int) -> None:
    global _step, _has_updated
    if _depth <= 1:
        _step, _has_updated = step, False
        _auto.jump_to(step)
        _auto.join()


def _follow(step: int) -> None:
    global _step, _has_updated
    if _depth > 1 or _step is None:
        return
    has_moved, has_updated = step != _step, _has_updated
    _step, _has_updated = step, False
    if has_moved:
        _auto.step(step)
    elif has_updated and step == 0:
        # Lightning's counter never moves in a module that steps its optimizers past its wrappers.
        _auto.step()


def _end() -> None:
    global _step
    if _depth <= 1:
        _step = None
