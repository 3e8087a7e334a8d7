"""Rota's own code on Arm: under qemu-user, and on a real kernel with large pages."""

import importlib.metadata
import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import rota
from helpers import BUILD, ROOT, normal
from pages import blocks, exchanges, matches

ARM = BUILD / "arm"
SYSROOT = ARM / "sysroot"
TESTS = ARM / "tests/c"

pytestmark = pytest.mark.skipif(
    os.uname().machine != "x86_64", reason="this machine runs the Arm build as its own"
)

# qemu-user has no seccomp, does not limit memory or give shared pages back, cannot start threads
# after a fork, and has its own words for a crash.
NEED_A_KERNEL = [
    "check_quiet_batch",
    "check_quiet_signal",
    "test_guest",
    "test_resident_caches",
    "test_resident_confinement",
    "test_resident_faults",
    "test_worker_filter",
]

# An emulator misses the first one's heartbeats. The second starts thousands of workers.
TOO_SLOW = ["test_fleet_mesh_faults", "test_scarcity"]

# These map, share or give back pages, or have processes wait for each other.
FOR_LARGE_PAGES = [
    "test_base",
    "test_batcher_sessions",
    "test_caches",
    "test_loader",
    "test_params",
    "test_resident_life",
    "test_resident_modules",
    "test_resident_replay",
    "test_resident_tasks",
    "test_resident_upgrades",
    "test_show",
    "test_state_marks",
    "test_timeline_processes",
]


def run(*command, **variables):
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=3600,
    )
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def make(*targets):
    run(ROOT / "scripts/arm", "--make", *targets)


@pytest.fixture(scope="module")
def wasmtime():
    """The library for Arm, of the release that this machine's tests use."""
    wanted = f"wasmtime=={importlib.metadata.version('wasmtime')}"
    directory = ARM / wanted.replace("==", "-")
    if not directory.exists():
        options = ["--platform=manylinux2014_aarch64", "--only-binary=:all:", "--no-deps"]
        run(sys.executable, "-m", "pip", "install", *options, "--target", directory, wanted)
    return directory / "wasmtime/linux-aarch64/_libwasmtime.so"


def needed_by(path):
    return re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", path))


def libraries_of(programs):
    found, names = {}, [name for program in programs for name in needed_by(program)]
    for name in names:
        if name not in found:
            path = SYSROOT / "usr/lib/aarch64-linux-gnu" / name
            found[name] = path if path.exists() else ARM / name
            names += needed_by(found[name])
    return found


def write_archive(path, files):
    """As the kernel takes its first file system: cpio's "newc" format."""
    directories = {parent for name in files for parent in Path(name).parents} - {Path("/")}
    members = [(name, stat.S_IFDIR | 0o755, b"") for name in sorted(directories)]
    members += [(name, stat.S_IFREG | 0o755, contents) for name, contents in files.items()]
    with path.open("wb") as archive:
        for number, (name, mode, contents) in enumerate([*members, ("TRAILER!!!", 0, b"")]):
            text = str(name).lstrip("/").encode() + b"\0"
            fields = [number + 1, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(text), 0]
            for part in (b"070701" + b"".join(b"%08X" % each for each in fields) + text, contents):
                archive.write(part + bytes(-len(part) % 4))


def boot(directory, script, programs, data):
    """Runs a shell script as the first process, with these files where they are here."""
    run(ROOT / "scripts/arm", "--guest")
    start = f"""#!/bin/busybox sh
        /bin/busybox --install -s /bin
        mkdir -p /proc /sys /dev /tmp /root
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
        ifconfig lo up
        export PATH=/bin:{ARM} HOME=/root XDG_RUNTIME_DIR=/root
        cd /root
        {script}
        poweroff -f
    """
    libraries = libraries_of(programs)
    files = {str(path): path.read_bytes() for path in [*programs, *data]}
    files |= {f"/lib/{name}": path.read_bytes() for name, path in libraries.items()}
    files |= {"/init": start.encode(), "/bin/busybox": (ARM / "guest/busybox").read_bytes()}
    write_archive(directory / "files", files)
    machine = "-M virt -cpu cortex-a76 -smp 2 -m 4096 -nographic -nic none -no-reboot"
    output = run(
        *["qemu-system-aarch64", *machine.split(), "-kernel", ARM / "guest/kernel"],
        *["-initrd", directory / "files", "-append", "quiet loglevel=1 panic=-1"],
    )
    (directory / "files").unlink()  # it is large
    return output


def test_a_served_call_under_qemu_user(serve, tmp_path):
    program = tmp_path / "halve.rota"
    run(ROOT / "scripts/arm", "build", ROOT / "tests/c/halve", "-o", program)
    make("rota_server")
    server = serve(program, command=ROOT / "scripts/arm")
    assert server.call("halve", x=8)["half"] == 4
    assert "no sandbox" in server.log.read_text()
    assert server.program("halve")["sandbox"] == []


def test_the_page(tmp_path, monkeypatch):
    make()
    monkeypatch.chdir(tmp_path)
    exec(*blocks("docs/arm.md", "python"), {})
    ((line, shown),) = exchanges(*blocks("docs/arm.md", "console"))
    assert matches(shown, run("bash", "-c", f"{ROOT}/{line}"))


@pytest.mark.long
def test_the_c_tests_under_qemu_user():
    make("all")
    left_out = f"^({'|'.join(NEED_A_KERNEL + TOO_SLOW)})$"
    run("ctest", "--test-dir", ARM, "--output-on-failure", "--no-tests=error", "-E", left_out)


@pytest.mark.parametrize("cpu", ["max", pytest.param("cortex-a53", marks=pytest.mark.long)])
def test_the_kernels_with_and_without_dot_products(cpu):
    make("check_products")
    assert run(ARM / "qemu", TESTS / "check_products", QEMU_CPU=cpu) == (
        "neon: right\nportable: right\n"
    )


@pytest.mark.long
@pytest.mark.parametrize("name", NEED_A_KERNEL + FOR_LARGE_PAGES)
def test_a_c_test_on_a_real_kernel_with_large_pages(tmp_path, wasmtime, name):
    make("all")
    script = f"""
        grep -m1 KernelPageSize /proc/self/smaps
        ROTA_WASMTIME={wasmtime} {TESTS / name}
        echo "It exited with $?."
    """
    programs = [ARM / "rota-worker", TESTS / name, wasmtime]
    output = boot(tmp_path, script, programs, TESTS.glob("*.rota"))
    assert re.search(r"KernelPageSize: +(16|64) kB", output), output
    assert "It exited with 0." in output, output


@pytest.mark.long
def test_served_calls_on_a_real_kernel(tmp_path, wasmtime):
    """Of an exported function that needs OpenBLAS, of C kernels, and of those as WebAssembly."""
    make("all")
    weight = normal(3, 4, dtype=np.complex64)

    def spectrum(x, library=jnp):
        return library.linalg.svd(library.tanh(x[:, None]) * weight, compute_uv=False)

    rota.export(spectrum, normal(3), cpu="aarch64", path=tmp_path / "f.rota")
    run(ARM / "qemu-rota", "build", ROOT / "tests/c/halve", "--cpu=wasm", "-o", tmp_path / "w.rota")
    files = [tmp_path / "f.rota", TESTS / "halve.rota", tmp_path / "w.rota"]
    openblas = SYSROOT / "usr/lib/aarch64-linux-gnu/libopenblas.so.0"
    script = f"""
        mkfifo ready
        export ROTA_WASMTIME={wasmtime} ROTA_OPENBLAS={openblas}
        rota serve {" ".join(map(str, files))} >ready &
        read line <ready
        rota call f [1,2,3]
        rota call halve 8
        rota call w 10
        rota ps --json
    """
    programs = [
        wasmtime,
        openblas,
        *(ARM / name for name in ("rota", "rota-server", "rota-worker")),
    ]
    output = "".join(boot(tmp_path, script, programs, files).split())
    assert '{"half":4}{"half":5}' in output, output
    answer = json.loads(re.search(r'{"out":(.*?)}', output)[1])
    np.testing.assert_allclose(answer, spectrum(np.array([1, 2, 3]), np), atol=1e-5)
    assert output.count('"sandbox":["seccomp","landlock"]') == len(files), output


@pytest.mark.long
def test_the_package(tmp_path):
    run(ROOT / "scripts/deb", "--arm", tmp_path)
    (package,) = tmp_path.glob("rota_*_arm64.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    for library in ["libc6", "libjansson", "libzip", "libevent", "libzmq", "libcurl"]:
        assert library in depends
    run("dpkg-deb", "--extract", package, tmp_path)
    assert (tmp_path / "usr/share/man/man1/rota.1").stat().st_size > 1000
    for path in (tmp_path / "usr/lib/aarch64-linux-gnu").rglob("*"):
        assert path.is_dir() or b"sysroot" not in path.read_bytes(), path
    command = [ARM / "qemu", tmp_path / "usr/bin/rota"]
    run(*command, "build", ROOT / "tests/c/halve", "-o", tmp_path / "halve.rota")
    assert run(*command, "run", tmp_path / "halve.rota", 8).split() == ['{"half":', "4}"]
