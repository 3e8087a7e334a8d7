"""Compiles and runs C and C++ programs against the build."""

import subprocess

from helpers import BUILD, ROOT

COMPILERS = {
    "gcc": ["gcc", "-std=c17", "-xc"],
    "clang": ["clang", "-std=c17", "-xc"],
    "g++": ["g++", "-std=c++17", "-xc++"],
    "clang++": ["clang++", "-std=c++17", "-xc++"],
}
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wcast-qual", "-Werror"]

PRELUDE = r"""
#include <assert.h>
#include <stdio.h>
#include <string.h>
static rota_error error;
#define OK(call) assert((call) == ROTA_OK || fputs(error.message, stderr) < -1)
"""


def compile_host(directory, *sources, compiler="gcc", flags=()):
    paths = [directory / f"host{i}.c" for i in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(f"{source}\n")
    library = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lrota", "-lm", "-o", directory / "host"]
    linking = [] if "-fsyntax-only" in flags else library
    result = subprocess.run(
        [*COMPILERS[compiler], *WARNINGS, *flags, f"-I{ROOT}/include", *paths, *linking],
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return directory / "host"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout
