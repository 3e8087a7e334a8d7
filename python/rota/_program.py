"""Loaded programs, and their sessions."""

from __future__ import annotations

from typing import Any, Self

from rota import _native
from rota._calls import Module, find_pieces
from rota._checks import Path, to_path
from rota._errors import InputError
from rota._groups import Pieces
from rota._sparsity import SPARSITY, Sparsity
from rota._version import Loaded, Version


class Session(Module):
    """One client's own copy of the state, from `Program.session`. It is called as the program is,
    and lasts through new parameters and upgrades."""

    _state: _native.Session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the state, once the calls that have begun are over. Later ones are errors."""
        self._state.close()

    def __repr__(self) -> str:
        return f"<rota.Session of {self._loaded.version.describe()}>"


def _read_params(version: Version) -> Pieces:
    pieces = version.params.empty()
    version.native.get_params(pieces)
    return pieces


class Program(Module):
    """A loaded program. Call it as you would the function that was exported, or take an entry, as
    in `program["step"]`. An iterative one runs to its end, and gives its last output.

    Any number of threads may call it at once. Calls that write the state take turns with all
    others that use it.
    """

    def __init__(self, native: _native.Program, is_trusted: bool = True) -> None:
        super().__init__(Loaded(native, is_trusted), native.own_session())

    def session(self) -> Session:
        """A new session, with the initial state. It ends with the object, or a `with` block."""
        version = self._loaded.version
        if not version.has_sessions:
            raise InputError("the program has no sessions: export it with state= and sessions=True")
        return Session(self._loaded, version.native.new_session())

    @property
    def params(self) -> Any:
        """A copy of the parameters, or None if the program has none."""
        version = self._loaded.version
        return version.params.build(_read_params(version))

    def set_params(self, values: Any) -> None:
        """Replaces any of the parameters. A call sees the old ones or the new ones, never a mix.

        `values` is any part of their pytree, in which a key may be a dotted path; or the path of a
        .safetensors or .npz file. After an error nothing has changed.
        """
        loaded = self._loaded
        pieces = find_pieces(loaded.version, loaded.version.params, values)
        if pieces:
            with loaded.changing:
                loaded.version = Version(loaded.version.native.with_params(pieces))

    def save_params(self, path: Path) -> None:
        """Writes the parameters to a .safetensors or .npz file."""
        version = self._loaded.version
        version.native.write_tensors("params", to_path(path), _read_params(version))

    def save(self, path: Path) -> None:
        """Writes the program, with its present parameters and its initial state."""
        self._loaded.version.native.save(to_path(path))

    def sparsity(self, name: str) -> Sparsity:
        """The pattern of an entry that `derivatives=` added, such as "jacobian"."""
        if name not in self or name + SPARSITY not in self:
            raise self._loaded.version.unknown(
                f"{name}{SPARSITY}", ': name a derivative, such as "jacobian", from derivatives='
            )
        found = self[name + SPARSITY]()
        found["shape"] = tuple(found["shape"].tolist())
        return Sparsity(**found, is_symmetric=name.endswith("hessian"))

    def stats(self) -> dict[str, Any]:
        """The numbers of "calls", "failures", "instances" and "threads". Each request of a map is
        a call. A program with batch sizes also has the "steps" of its batches, and their
        "mean_batch"."""
        return self._loaded.version.native.stats()

    def __repr__(self) -> str:
        return f"<rota.{type(self).__name__} {self._loaded.version.describe()}>"
