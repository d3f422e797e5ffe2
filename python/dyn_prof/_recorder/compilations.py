"""Which functions were compiled, and why. The samples already show how long that took."""

import itertools
import sys
import time
from collections import Counter
from typing import Any

from dyn_prof import _native

_MAX_JAX_FUNCTIONS = 1024
_JAX_EVENT = "/jax/core/compile/backend_compile_duration"
_JAX_REASON = "it has new shapes, types or static arguments, or was defined anew"


class Dynamo:
    """Reads the records that Dynamo keeps anyway. Its callbacks come before the reason is known,
    and `torch._dynamo.reset` drops them."""

    def __init__(self) -> None:
        self._latest = next(reversed(_records()), None)

    def report(self) -> None:
        records = _records()
        new = list(itertools.takewhile(lambda it: it is not self._latest, reversed(records)))
        if not new:
            return
        self._latest = new[0]
        utils = sys.modules["torch._dynamo.utils"]
        if len(new) == utils._compilation_metrics.maxlen:
            _native.add_unseen(f"some compilations' names: torch keeps only the last {len(new)}")
        failures = _GuardFailures(utils.guard_failures)
        # A backward pass that is compiled, or a kernel that is tuned, has no name.
        found = [(it, failures.take(it)) for it in new if getattr(it, "co_name", None)]
        for record, failure in reversed(found):
            start, seconds = _time_of(record)
            reason = None if failure is None else _native.reason_of_guard(failure)
            _native.add_compilation(record.co_name, reason, seconds, time.time() - start - seconds)


def _records() -> list[Any]:
    return list(getattr(sys.modules.get("torch._dynamo.utils"), "_compilation_metrics", ()))


def _time_of(record: Any) -> tuple[float, float]:
    """Its start and its length, in seconds."""
    if getattr(record, "start_time_us", None) and getattr(record, "end_time_us", None):
        return record.start_time_us / 1e6, (record.end_time_us - record.start_time_us) / 1e6
    return record.start_time, record.entire_frame_compile_time_s or 0.0


class _GuardFailures:
    """Gives each record the guard that failed, from the latest record back."""

    def __init__(self, by_code: dict[Any, list[object]]) -> None:
        self._by_code = by_code
        self._taken: Counter[object] = Counter()

    def take(self, record: Any) -> object:
        if hasattr(record, "recompile_reason"):
            return record.recompile_reason
        if not record.cache_size:
            return None
        # An older torch adds a failure for each earlier compilation to a list of the function's.
        place = record.co_name, record.co_filename, record.co_firstlineno
        self._taken[place] += record.accumulated_cache_size
        for code, failures in list(self._by_code.items()):
            is_its_own = (code.co_name, code.co_filename, code.co_firstlineno) == place
            if is_its_own and len(failures) >= self._taken[place]:
                return failures[-self._taken[place]]
        return ""


class Jax:
    """JAX keeps no records, and tells its listeners a name but no reason."""

    def __init__(self) -> None:
        _compiled_by_jax.clear()

    def report(self) -> None:
        monitoring: Any = sys.modules.get("jax._src.monitoring")
        is_imported = hasattr(monitoring, "get_event_duration_listeners")
        if is_imported and _on_jax_event not in monitoring.get_event_duration_listeners():
            monitoring.register_event_duration_secs_listener(_on_jax_event)


_compiled_by_jax: set[str] = set()


def _on_jax_event(event: str, seconds: float, **details: object) -> None:
    if event != _JAX_EVENT or not isinstance(name := details.get("fun_name"), str):
        return
    name = name.removeprefix("jit(").removesuffix(")").encode(errors="replace").decode()
    reason = _JAX_REASON if name in _compiled_by_jax else None
    # Two lambdas have one name.
    if name.isidentifier() and len(_compiled_by_jax) < _MAX_JAX_FUNCTIONS:
        _compiled_by_jax.add(name)
    _native.add_compilation(name, reason, seconds, 0.0)
