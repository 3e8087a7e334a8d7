from collections.abc import Callable, Iterable
from mmap import mmap
from typing import Any, Literal

from rota._calls import BoundEntry
from rota._loaded_entry import LoadedEntry
from rota._version import Loaded

_Shape = tuple[int, ...]
_Ports = list[tuple[str, str, _Shape, list[str | None]]]  # name, element type, shape, axes
_Pieces = dict[int, Any]  # arrays, by their port's index

version: str

def make_pool(threads: int, /) -> object: ...
def assemble(manifest: bytes, pieces: list[bytes], /) -> bytes: ...
def write_program(fd: int, manifest: bytes, data_size: int, pieces: Iterable[Any], /) -> None: ...
def replace_file(path: bytes, contents: bytes | mmap, /) -> None: ...
def quantize(weights: Any, type: str, format: str, axis: int, block: int, /) -> bytes: ...
def forget_entries() -> None: ...
def cpu_count() -> int: ...
def suggest_wasmtime(path: bytes) -> None: ...
def cpu_has(feature: str, /) -> bool: ...

class Block:
    def __init__(self, size: int, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class Session:
    is_own: bool  # it is the program's own state
    def check_is_open(self) -> None: ...
    def close(self) -> None: ...

class Program:
    """One version. A session of None is a resident's own state. A deadline is as by
    time.monotonic_ns, or 0 for none."""

    def __init__(self, source: bytes, is_path: bool, get_pool: Callable[[], object], /) -> None: ...
    def describe(self) -> dict[str, Any]: ...
    def output_shapes(self, entry: int, inputs: tuple[_Shape, ...], /) -> list[_Shape]: ...
    def attach(self, entries: tuple[LoadedEntry, ...], /) -> None: ...
    def call(
        self,
        entry: int,
        session: Session | None,
        leaves: tuple[Any, ...],
        deadline: int,
        check_finite: bool = ...,
        /,
    ) -> tuple[Any, ...]: ...
    def map(
        self,
        entry: int,
        sessions: Session | list[Session] | None,
        stacks: list[Any],
        has_ended: Any,
        max_steps: int,
        deadline: int,
        on_failure: Callable[[int, str, bytes], bool],
        on_step: Callable[[int], None] | None,
        on_progress: Callable[[int], None] | None,
        /,
    ) -> bool:
        """As rota_mapper_run. Returns False if `on_failure` did, or after a Ctrl-C whose handler
        did not raise."""
    def own_session(self) -> Session | None:
        """A new state for the program itself, unless it has none or is a resident's."""
    def new_session(self) -> Session: ...
    def copy_state(self, session: Session | None, pieces: _Pieces, inwards: bool, /) -> None: ...
    def reset(self, session: Session | None, /) -> None: ...
    def get_params(self, pieces: _Pieces, /) -> None: ...
    def with_params(self, pieces: _Pieces, /) -> Program: ...
    def upgrade_params(self, pieces: _Pieces, deadline: int, /) -> None: ...
    def read_tensors(self, group: str, path: bytes, is_whole: bool, /) -> dict[str, bytes]:
        """`group` is "params" or "state". The keys are its ports' names."""
    def write_tensors(self, group: str, path: bytes, pieces: _Pieces, /) -> None: ...
    def save(self, path: bytes, /) -> None: ...
    def copy_run(self, arrays: list[Any], inwards: bool, /) -> int:
        """Sets a policy's inputs, or gets its last outputs and returns their run."""
    def stats(self) -> dict[str, Any]: ...
    def variants(
        self,
    ) -> list[tuple[str, str, int, list[int], list[int], _Ports, _Ports, _Ports, _Ports]]:
        """As rota._variants.Variant, less the index."""
    def call_variant(
        self,
        index: int,
        inputs: list[Any],
        outputs: list[Any],
        shared: list[Any],
        stacked: list[Any],
        sizes: bytes,
        deadline: int,
        /,
    ) -> None: ...

class Callee:
    """Calls the entry of that name, or the main one, in `loaded.version.native`."""

    def __init__(self, loaded: Loaded, name: str | None, session: Session | None, /) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class Module(Callee):
    def __getitem__(self, name: str, /) -> BoundEntry:
        """What `self._bind(name)` gave, the first time since `forget_entries`."""

class Resident:
    """A deadline is as by time.monotonic_ns, or 0 for none."""

    def __init__(self, source: bytes, is_path: bool, /, **options: Any) -> None: ...
    def view(self) -> Program:
        """The version that is serving."""
    def control(self, action: str, deadline: int, /) -> None: ...
    def upgrade(self, source: bytes | None, is_path: bool, resets: bool, deadline: int, /) -> None:
        """With no source, it rolls back."""
    def grant(self, target: int, other: Resident = ..., /) -> None: ...
    def await_run(self, number: int, deadline: int, /) -> bool: ...
    def status(self) -> dict[str, Any]: ...
    def trace(self) -> list[dict[str, Any]]: ...

class Show:
    def __init__(self, path: bytes, /) -> None: ...
    def describe(self) -> _Ports: ...
    def read(
        self, arrays: list[Any], after: int, deadline: int, /
    ) -> tuple[int, int, int, Literal["local", "pin", "split"], bool, int, bytes, int, int] | None:
        """Fills the arrays, and gives the sequence, epoch, number, mode, is_alone, owner,
        renderers, wait_ns and shown_at. None means that a slice of the wait is over: ask again."""
