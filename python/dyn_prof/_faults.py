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


class Unseen(Contained):
    """The same, but has the job's history say that `what` could not be recorded."""

    def __init__(self, what: str) -> None:
        super().__init__()
        self._what = what

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if is_ours := super().__exit__(kind, error, traceback):
            # The error's text may hold the job's values.
            _native.add_unseen(f"{self._what}: reading raised {type(error).__name__}")
        return is_ours
