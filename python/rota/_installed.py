"""Where the C headers and library are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def _directory(in_wheel: str, in_checkout: str) -> str:
    installed = _PACKAGE / in_wheel
    return str(installed if installed.is_dir() else _PACKAGE.parents[1] / in_checkout)


def get_include() -> str:
    """The directory that holds `rota/rota.h`, for a compiler's `-I`."""
    return _directory("include", "include")


def get_library_dir() -> str:
    """The directory that holds `librota.so`, for a linker's `-L` and `-rpath`."""
    return _directory("lib", "build")
