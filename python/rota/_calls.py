"""What can be called: an entry, and the part that programs and sessions have in common."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rota import _map, _native, _stacks
from rota._checks import Path, to_deadline, to_path
from rota._errors import Error, InputError, LoadError
from rota._groups import Group, Pieces
from rota._loaded_entry import LoadedEntry
from rota._ports import Port
from rota._version import Loaded, Version

if TYPE_CHECKING:
    from rota._program import Session


def read_pieces(version: Version, group: Group, path: Path, is_whole: bool = False) -> Pieces:
    try:
        found = version.native.read_tensors(group.name, to_path(path), is_whole)
    except InputError:
        raise
    except Error as error:
        raise LoadError(str(error)) from None
    return {index: found[port.name] for index, port in enumerate(group.ports) if port.name in found}


def find_pieces(version: Version, group: Group, values: Any) -> Pieces:
    """From any part of the group's pytree, or from a file."""
    is_path = isinstance(values, str | os.PathLike)
    return read_pieces(version, group, values) if is_path else group.part(values)


class Callee(_native.Callee):
    """An entry's name and a state, for whichever version serves. The extension has `__call__`."""

    def __init__(self, loaded: Loaded, name: str | None, state: _native.Session | None) -> None:
        super().__init__(loaded, name, state)
        self._loaded, self._name, self._state = loaded, name, state

    @property
    def _entry(self) -> LoadedEntry:
        return self._loaded.version.entry(self._name)

    def _call(
        self,
        name: str | None,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        timeout: float | None,
        check_finite: bool,
    ) -> Any:
        deadline, version = to_deadline(timeout), self._loaded.version
        entry = version.entry(name)
        leaves = entry.leaves(args, kwargs)
        return entry.build(
            version.native.call(entry.index, self._state, leaves, deadline, check_finite)
        )

    def map(
        self,
        /,
        *args: Any,
        sessions: Sequence[Session] | None = None,
        progress: bool | _map.Progress | None = False,
        timeout: float | None = None,
        max_steps: int | None = None,
        on_step: _map.OnStep | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs many requests, batched. Every leaf of the arguments, and of the result, has a
        leading axis for them. An input whose size varies may instead be a list of arrays, and the
        outputs that vary are then lists. An iterative entry gives each request's last output.

        `sessions` has one for each request. Requests that write one state are calls in order,
        which stop at the first that fails.

        `progress` is True for a bar on standard error, or is called with the number of requests
        that have ended and the number in all. `on_step(index, output)` is called after each step
        of each request. `max_steps` lowers the program's own limit.

        If any request fails, or `timeout` seconds pass, a MapError carries what there is.
        """
        options = _map.Options(to_deadline(timeout), max_steps, on_step, progress)
        version = self._loaded.version
        entry = version.entry(self._name)
        inputs = _stacks.stack_inputs(entry.inputs, entry.leaves(args, kwargs))
        if self._state is not None:
            self._state.check_is_open()
        states = self._state if sessions is None else self._states_of(sessions)
        return _map.run(version, entry, inputs, states, options)

    def _states_of(self, sessions: Sequence[Session]) -> list[_native.Session]:
        if self._state is not None and not self._state.is_own:
            raise InputError("sessions= goes with the program's map, not with a session's")
        if not isinstance(sessions, Iterable) or isinstance(sessions, Callee):
            raise InputError(f"sessions must be a list of sessions, not {sessions!r}")
        states: list[_native.Session] = []
        for session in sessions:
            state = session._state if isinstance(session, Module) else None
            if state is None or state.is_own or session._loaded is not self._loaded:
                raise InputError(
                    f"sessions[{len(states)}] is not from this program's session(): {session!r}"
                )
            states.append(state)
        return states

    @property
    def kind(self) -> str:
        """One of "function", "stateful", "iterative" and "frames"."""
        return self._entry.kind

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """The numbers of requests that a step can take."""
        return self._entry.batch_sizes

    @property
    def sizes(self) -> dict[str, int]:
        """The bound of each size that varies, by its name."""
        return dict(self._entry.sizes)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """A request's inputs, in the order that C passes them."""
        return self._entry.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """A request's outputs, in the order that C receives them."""
        return self._entry.outputs


class BoundEntry(Callee):
    """An entry of a program or of a session, as in `program["step"]`. Call it as you would the
    function that was exported. It follows new parameters and upgrades."""

    def call(
        self, /, *args: Any, timeout: float | None = None, check_finite: bool = False, **kwargs: Any
    ) -> Any:
        """After `timeout` seconds it stops between steps or in a loop, with the state as it was,
        and raises DeadlineError. With `check_finite`, the first step that makes a NaN or an
        infinity raises CallError, which gives its source line."""
        return self._call(self._name, args, kwargs, timeout, check_finite)

    @property
    def name(self) -> str:
        return self._entry.name

    def __repr__(self) -> str:
        entry = self._loaded.version.entries.get(self._name or "")
        return f"<rota.BoundEntry {entry.describe() if entry else self._name}>"


class Module(Callee, _native.Module):
    """All of a program's entries, over one state. The extension has `__getitem__`."""

    def __init__(self, loaded: Loaded, state: _native.Session | None) -> None:
        super().__init__(loaded, None, state)

    def _bind(self, name: str) -> BoundEntry:
        if name not in self:
            raise self._loaded.version.unknown(name)
        return BoundEntry(self._loaded, name, self._state)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._loaded.version.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def call(
        self,
        /,
        *args: Any,
        entry: str | None = None,
        timeout: float | None = None,
        check_finite: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Calls the named entry. After `timeout` seconds it stops between steps or in a loop, with
        the state as it was, and raises DeadlineError. With `check_finite`, the first step that
        makes a NaN or an infinity raises CallError, which gives its source line."""
        return self._call(entry, args, kwargs, timeout, check_finite)

    @property
    def kind(self) -> str:
        """One of "function", "stateful", "iterative" and "frames"."""
        return self._loaded.version.kind

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """The numbers of requests that a step of the main entry can take."""
        main = self._loaded.version.main
        return main.batch_sizes if main else (1,)

    @property
    def entries(self) -> tuple[str, ...]:
        """The names of the entries. An exported function has one, "main"."""
        return self._loaded.version.listed

    def _copy_state(self, version: Version, pieces: Pieces, inwards: bool) -> Pieces:
        if version.state.ports:
            version.native.copy_state(self._state, pieces, inwards)
        return pieces

    @property
    def state(self) -> Any:
        """A copy of the state, or None if the program has none. Assign to it to replace it."""
        version = self._loaded.version
        return version.state.build(self._copy_state(version, version.state.empty(), False))

    @state.setter
    def state(self, value: Any) -> None:
        version = self._loaded.version
        self._copy_state(version, version.state.whole(value), True)

    def set_state(self, values: Any) -> None:
        """Replaces any part of the state, between two calls. `values` is as for `set_params`."""
        version = self._loaded.version
        self._copy_state(version, find_pieces(version, version.state, values), True)

    def save_state(self, path: Path) -> None:
        """Writes the state to a .safetensors or .npz file."""
        version = self._loaded.version
        pieces = self._copy_state(version, version.state.empty(), False)
        version.native.write_tensors("state", to_path(path), pieces)

    def load_state(self, path: Path) -> None:
        """Replaces the state with that in a .safetensors or .npz file, which must have it all."""
        version = self._loaded.version
        self._copy_state(version, read_pieces(version, version.state, path, True), True)

    def reset(self) -> None:
        """Puts back the initial state. Parameters stay as they are."""
        if self._state is not None:
            self._loaded.version.native.reset(self._state)
