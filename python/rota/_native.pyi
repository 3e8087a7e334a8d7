from collections.abc import Callable
from typing import Any, Literal

_Ports = list[tuple[str, str, list[int]]]  # name, element type, shape

version: str

def make_pool(threads: int, /) -> object: ...
def assemble(manifest: bytes, pieces: list[bytes], /) -> bytes: ...
def replace_file(path: bytes, contents: bytes, /) -> None: ...
def cpu_has(feature: str, /) -> bool: ...

class Program:
    def __init__(self, source: bytes, is_path: bool, get_pool: Callable[[], object], /) -> None: ...
    def describe(self) -> tuple[list[tuple[str, _Ports, _Ports]], _Ports, str | None]:
        """The entries with their inputs and outputs, the state, and the manifest's "python"."""
    def describe_request(self) -> tuple[str, _Ports, _Ports, list[int], bool]:
        """The kind, a request's inputs and outputs, the batch sizes, and if state is in place."""
    def attach(
        self,
        entry: int,
        dtypes: tuple[Any, ...],
        convert: Callable[[int, Any], Any],
        makers: tuple[Callable[[], Any], ...],
        /,
    ) -> None: ...
    def call(
        self, entry: int, leaves: tuple[Any, ...], timeout_ns: int | None, /
    ) -> tuple[Any, ...]: ...
    def map(
        self,
        stacks: list[Any],
        has_ended: Any,
        max_steps: int,
        deadline: int,
        on_failure: Callable[[int, str, bytes], object],
        on_step: Callable[[int], object] | None,
        on_progress: Callable[[int], object] | None,
        /,
    ) -> bool:
        """As rota_mapper_run. Returns False after a Ctrl-C whose handler did not raise."""
    def copy_state(self, arrays: list[Any], inwards: bool, /) -> None: ...
    def copy_run(self, arrays: list[Any], inwards: bool, /) -> int:
        """Sets a policy's inputs, or gets its last outputs and returns their run."""
    def reset(self) -> None: ...
    def stats(self) -> dict[str, Any]: ...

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
