"""Puts our comparisons and stand-ins in place of JAX's, for as long as any thread is tracing."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from rota._jax.padding import comparisons, stand_ins

_lock = threading.Lock()
_undo = contextlib.ExitStack()
_users = 0


def _install() -> None:
    for owner, name, replacement in (*comparisons.PATCHES, *stand_ins.PATCHES):
        if name in vars(owner):
            _undo.callback(setattr, owner, name, vars(owner)[name])
        else:
            _undo.callback(delattr, owner, name)
        setattr(owner, name, replacement)


@contextlib.contextmanager
def patched() -> Iterator[None]:
    """Only the dimensions of our own scopes behave differently."""
    global _users
    with _lock:
        if _users == 0:
            _install()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _undo.close()
