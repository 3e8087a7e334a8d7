"""The package in a fresh virtual environment: from a wheel, and from the last commit."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import ROOT
from outsiders import build_with_cmake, build_with_pkg_config, run, worker_of

pytestmark = pytest.mark.long

# What every system has, by the manylinux standard, and the environment's own Python.
SYSTEM = re.compile(r"ld-linux|lib(c|m|z|dl|rt|util|pthread|resolv|gcc_s|stdc\+\+)\.so")
MATRIX = np.diag(np.arange(96, 0, -1, dtype=np.float32))  # too large for Rota's own routines


@pytest.fixture(scope="module", params=["wheel", "git"])
def origin(request):
    return request.param


@pytest.fixture(scope="module")
def home(origin, tmp_path_factory):
    """A virtual environment in which Rota has been installed with no extra."""
    directory = tmp_path_factory.mktemp(origin)
    if origin == "wheel":
        run(ROOT / "scripts/wheel", directory, PYTHON=sys.executable)
        (source,) = directory.glob(f"rota-{rota.__version__}-cp311-abi3-manylinux_*.whl")
    else:
        source = f"rota @ git+{ROOT.as_uri()}".replace("file://", "file://localhost")
    run(sys.executable, "-m", "venv", directory / "an env")
    run(directory / "an env/bin/python", "-m", "pip", "install", "--no-compile", source)
    return directory / "an env"


@pytest.fixture(scope="module")
def package(home):
    (path,) = home.glob("lib/*/site-packages/rota")
    return path


@pytest.fixture(scope="module")
def spectrum(tmp_path_factory):
    """A program that needs OpenBLAS."""
    path = tmp_path_factory.mktemp("programs") / "spectrum.rota"
    rota.export(lambda a: jnp.linalg.eigvalsh(a)[-1], MATRIX, path=path)
    np.save(path.with_name("a.npy"), MATRIX)
    return path


def python(home, source, *arguments):
    return run(home / "bin/python", "-I", "-c", "if True:" + source, *arguments, cwd=home)


def foreign_libraries(maps, home):
    """Those in a process's memory map that are neither in the environment nor on every system."""
    paths = set(map(Path, re.findall(r" (/.*\.so[.\d]*)$", maps, re.M)))
    return {path.name for path in paths if home not in path.parents and not SYSTEM.match(path.name)}


def test_it_brings_numpy_alone(home):
    listed = json.loads(run(home / "bin/python", "-m", "pip", "list", "--format=json"))
    assert {each["name"] for each in listed} - {"pip", "setuptools"} == {"rota", "numpy"}
    assert run(home / "bin/rota", "--version") == f"rota {rota.__version__}\n"


@pytest.mark.parametrize("backend", ["", "process"])
def test_python_runs_a_program_that_needs_openblas(origin, home, package, spectrum, backend):
    source = """
        import json, os, sys, numpy, rota
        options = {"backend": sys.argv[2]} if sys.argv[2] else {}
        program = rota.load(sys.argv[1], **options)
        largest = float(program(numpy.load(os.path.dirname(sys.argv[1]) + "/a.npy")))
        stats = program.stats() if options else {"pid": os.getpid(), "sandbox": []}
        print(json.dumps([largest, stats["sandbox"], open(f"/proc/{stats['pid']}/maps").read()]))
    """
    largest, sandbox, maps = json.loads(python(home, source, spectrum, backend))
    assert largest == 96
    assert str(ROOT) not in maps
    if backend:
        assert "seccomp" in sandbox and str(package / "libexec/rota/rota-worker") in maps
    if origin == "wheel":
        assert f"{package}.libs/libopenblas" in maps
        assert not any(re.search("blas|jansson|fortran", n) for n in foreign_libraries(maps, home))
        assert not backend or foreign_libraries(maps, home) == set()


def test_libraries_are_sought_only_within_the_package(package):
    for path in package.rglob("*"):
        if path.is_file() and path.read_bytes().startswith(b"\x7fELF"):
            for search in re.findall(r"PATH\).*\[(.*)\]", run("readelf", "-d", path)):
                for place in search.replace("$ORIGIN", str(path.parent)).split(":"):
                    assert Path(place).resolve() in [package / "lib", Path(f"{package}.libs")], path


def test_the_command_builds_and_runs(home, spectrum, tmp_path):
    command = home / "bin/rota"
    shutil.copytree(ROOT / "tests/c/halve", tmp_path / "halve")
    run(command, "build", "halve", "-o", "halve.rota", cwd=tmp_path)
    assert json.loads(run(command, "run", "halve.rota", "[8, 6]", cwd=tmp_path)) == {"half": [4, 3]}
    np.savez(tmp_path / "a.npz", a=MATRIX)
    for given in (spectrum.with_name("a.npy"), tmp_path / "a.npz"):
        assert json.loads(run(command, "run", spectrum, given)) == {"out": 96}
    assert subprocess.run([command, "run", "missing"], capture_output=True).returncode == 3


def test_the_command_serves_from_sandboxed_workers(origin, home, package, spectrum, serve):
    server = serve(spectrum, "--memory=1G", command=home / "bin/rota")
    assert server.call("spectrum", a=MATRIX.tolist())["out"] == 96
    assert "spectrum" in run(home / "bin/rota", "ps", "--state-dir", server.state)
    assert b"<title>" in server.must("GET", "/")
    status = server.program("spectrum")
    assert "seccomp" in status["sandbox"]
    assert Path(f"/proc/{status['pid']}/exe").resolve() == package / "libexec/rota/rota-worker"
    if origin == "wheel":
        for pid in [server.process.pid, status["pid"]]:
            assert foreign_libraries(Path(f"/proc/{pid}/maps").read_text(), home) == set()


def test_the_command_inherits_no_signals_from_python(home, tmp_path):
    (tmp_path / "halve").symlink_to(ROOT / "tests/c/halve")
    (tmp_path / "cc").write_text("#!/bin/sh\ngrep SigIgn /proc/$PPID/status >&2; exit 1")
    (tmp_path / "cc").chmod(0o755)
    command = ["env", "CC=./cc", home / "bin/rota", "build", "halve", "-o", "out"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    ignored = int(re.search(r"SigIgn:\s*(\w+)", errors)[1], 16)
    assert not ignored & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_c_and_cpp_build_against_the_package(home, package, spectrum, tmp_path):
    directories = python(home, "import rota; print(rota.get_include(), rota.get_library_dir())")
    assert directories == f"{package}/include {package}/lib\n"
    worker = package / "libexec/rota/rota-worker"
    assert worker_of(build_with_cmake(tmp_path, package, "CXX", "rota::rota")) == worker
    assert worker_of(build_with_pkg_config(tmp_path, package, "C")) == worker
    # The shared library finds OpenBLAS too.
    source = """
        import ctypes, os, sys
        library, program = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
        print(library.rota_program_load(os.fsencode(sys.argv[2]), ctypes.byref(program), None))
    """
    assert python(home, source, package / "lib/librota.so", spectrum) == "0\n"


def test_it_has_what_cpp_cmake_and_casadi_need(home, package, tmp_path):
    assert (package / "include/rota/rota.hpp").is_file()
    source = """
        import ctypes, os, rota
        print(bool(ctypes.CDLL(os.path.join(rota.get_library_dir(), "librota_casadi.so")).rota2))
    """
    assert python(home, source) == "True\n"
    run(home / "bin/rota", "build", ROOT / "tests/c/halve", "-o", tmp_path / "halve.rota")
    (tmp_path / "host.c").write_text("""
        #include "halve.h"
        int main(void) { halve_instance it; return halve_load_embedded(&it, NULL, NULL); }""")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.22)
        project(host LANGUAGES C)
        find_package(rota REQUIRED)
        add_executable(host host.c)
        rota_add_program(host halve.rota)""")
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={package}", cwd=tmp_path)
    assert f"ROTA_COMMAND:FILEPATH={package}/" in (tmp_path / "out/CMakeCache.txt").read_text()
    run("cmake", "--build", "out", cwd=tmp_path)
    run(tmp_path / "out/host")


def test_the_extra_brings_export(home):
    """This changes the environment, so it comes last."""
    source = """
        import numpy, rota
        x = numpy.float32([1, 2, 3])
        try:
            rota.export(lambda x: (x * x).sum(), x, path="f.rota")
            print(rota.load("f.rota")(x), rota.load("f.rota", backend="process")(x))
        except rota.ExportError as error:
            print(error)
    """
    assert "pip install 'rota[export]'" in python(home, source)
    extra = f"rota[export]=={rota.__version__}"  # which is installed, so only its extra is fetched
    run(home / "bin/python", "-m", "pip", "install", "--no-compile", extra)
    assert python(home, source) == "14.0 14.0\n"
