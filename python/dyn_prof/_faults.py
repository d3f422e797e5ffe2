"""Keeping our faults from the job, without taking what its signal handlers raise for one."""

from dyn_prof import _native


class Contained:
    """Ends a ``with`` block's exception, and logs it after `effect` if that is given."""

    def __init__(self, effect: str = "") -> None:
        self._effect = effect

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if not isinstance(error, Exception) or _native.is_from_signal_handler(error):
            return False
        if self._effect:
            _native.log_error(f"{self._effect}: {error}")
        return True
