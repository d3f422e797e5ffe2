"""Installs a dispatch mode on a thread and removes it again, wherever that thread is."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _python_dispatch

from dyn_prof._torch import scopes
from dyn_prof._torch.hooks import composites, formulas, mode_stack, tracers
from dyn_prof._torch.hooks.mode_stack import Mode
from dyn_prof._torch.patching import Steps, patch
from dyn_prof._torch.scopes import in_backward

# What keeps a mode from changing results must stay for as long as torch may have the mode.
_installed: set["InstalledMode"] = set()
_undo: list[Callable[[], None]] = []
_lock: Any = threading.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)


class InstalledMode:
    """Only the thread that made it can take its mode away. Any thread may end it."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self._thread: threading.Thread | None = threading.current_thread()
        self._is_wanted = True
        self._undo: Callable[[], None] | None = None

    def begin(self) -> None:
        with _lock:
            _installed.add(self)
            if len(_installed) == 1:
                _undo.extend(mode_stack.follow_inference_mode())
                _undo.extend(formulas.follow_backward())
                _undo.extend(formulas.follow_forward_ad())
                _undo.extend(composites.follow())
                _undo.extend(tracers.follow())
                # Before torch 2.7, this raises under any mode.
                _undo.append(patch(torch.Tensor, "as_subclass", mode_stack.without_our_modes))
        self._put()
        if in_backward():
            self._after_backward(self._put_again)

    def check(self) -> None:
        """Repairs what was undone in a way that we do not follow."""
        if self._thread is not threading.current_thread():
            return
        if not formulas.is_in_forward_ad():
            formulas.resume()
        if self._mode in mode_stack.ours() and mode_stack.repair_keys():
            self._mode.missed("part of a step", "the job turned dispatch modes off")

    def end(self) -> None:
        self._is_wanted = False
        self._take()

    def end_after_operator(self) -> None:
        """For the mode's handler, for the length of which torch has the mode."""
        if not in_backward():
            scopes.after_operator(self.end)
        elif self._is_wanted:
            self.end()

    def _put(self) -> None:
        if formulas.is_in_forward_ad():
            formulas.suspend([self._mode])
        else:
            mode_stack.put([self._mode])
        mode_stack.follow_compiled_calls()

    def _put_again(self) -> None:
        """The engine took the mode off as the node that it was put on in ended."""
        self._mode.missed("the rest of a backward pass", "the capture began within it")
        if self._thread is not threading.current_thread():
            self._thread = None
        elif self._is_wanted and self._mode not in mode_stack.ours():
            formulas.forget(self._mode)
            self._put()
        if not self._is_wanted:
            self._release()

    def _take(self) -> None:
        if self._thread is None or not self._thread.is_alive():
            self._release()
            return
        if self._thread is not threading.current_thread() and not in_backward():
            return
        is_here = self._mode in mode_stack.ours()
        if is_here:
            mode_stack.take([self._mode])
        mode_stack.follow_compiled_calls()
        if in_backward():
            # The engine puts it back for each node, and for its caller.
            self._after_backward(self._take)
        elif is_here or formulas.forget(self._mode):
            self._release()
        elif self._undo is None and self in _installed:
            # The job has set it aside, with `_disable_current_modes`.
            self._undo = patch(_python_dispatch, "_push_mode", self._around_push)

    def _around_push(self, mode: object) -> Steps:
        yield
        if mode is self._mode:
            self._take()

    def _after_backward(self, callback: Callable[[], None]) -> None:
        for _, frame in scopes.backward_callers():
            scopes.after_return(frame, callback)

    def _release(self) -> None:
        if self._undo is not None:
            self._undo()
        with _lock:
            _installed.discard(self)
            while _undo and not _installed:
                _undo.pop()()
