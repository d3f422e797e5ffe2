"""Turns JSON into dataclasses, by the types of their fields."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

_T = TypeVar("_T")
# From a value, and the object that it is in.
_Loader = Callable[[Any, dict[str, Any]], Any]


def load(kind: type[_T], keys: dict[str, Any]) -> _T:
    """A field that `keys` lacks comes from the object around, as a row's rank does, or is None."""
    loaded: _T = _loader(kind)(keys, {})
    return loaded


def _loader(kind: Any) -> _Loader:
    if get_origin(kind) in (list, UnionType):
        inner = _loader(get_args(kind)[0])
        if get_origin(kind) is list:
            return lambda items, outer: [inner(item, outer) for item in items or ()]
        return lambda value, outer: None if value is None else inner(value, outer)
    if kind in (float, Path):
        # `float` also reads "NaN" and "inf", which JSON has only as text.
        return lambda value, _: kind(value)
    is_class: bool = dataclasses.is_dataclass(kind)
    return _class_loader(kind) if is_class else lambda value, _: value


@functools.cache
def _class_loader(kind: Any) -> _Loader:
    fields = [(name, _loader(hint)) for name, hint in get_type_hints(kind).items()]
    return lambda keys, outer: kind(
        *[read(keys.get(name, outer.get(name)), keys) for name, read in fields]
    )
