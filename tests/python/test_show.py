"""rota.Show, and the layout in docs/show.md, against the writer in tests/c/write_show.c."""

import fcntl
import mmap
import os
import re
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rota
from helpers import BUILD, ROOT, python


class Writer:
    def __init__(self, path, rows):
        self.path = path
        self.process = subprocess.Popen(
            [BUILD / "tests/c/write_show", path, str(rows)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        assert self.process.stdout.readline() == b"0\n"

    def show(self, frames, wait=True):
        self.process.stdin.write(b"%d\n" % frames)
        if wait:
            assert self.process.stdout.readline()

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0

    def kill(self):
        with self.process:
            self.process.kill()


@pytest.fixture
def write(tmp_path):
    started = []

    def start(rows=2):
        started.append(Writer(tmp_path / "scene", rows))
        return started[-1]

    yield start
    for writer in started:
        writer.kill()


def assert_whole(frame):
    n = frame.sequence
    assert frame.outputs["stamp"] == n and (frame.outputs["picture"] == n % 256).all()
    assert (frame.epoch, frame.number, frame.wait_seconds) == (n + 100, 2 * n, n / 1e6)
    assert frame.mode == ("local", "pin", "split")[n % 3] and frame.alone is bool(n % 2)
    assert frame.owner == (None if n % 256 == 1 else -n % 256)
    assert frame.renderers == tuple((n + part) % 256 for part in range(n % 33))


def test_a_frame_has_its_outputs_and_fields(write):
    writer = write(1080)
    with rota.Show(writer.path) as show:
        assert [(port.name, port.type) for port in show.outputs] == [
            ("picture", "u8[1080,1920,3]"),
            ("nothing", "f32[0,3]"),
            ("stamp", "u64[]"),
        ]
        frames = []
        for sequence in range(1, 5):
            before = time.monotonic()
            writer.show(1)
            frames.append(show.read(after=sequence - 1))
            assert frames[-1].sequence == sequence
            assert before <= frames[-1].shown_at <= time.monotonic()
    for frame in frames:
        assert_whole(frame)
        assert [(name, x.dtype, x.shape) for name, x in frame.outputs.items()] == [*show.outputs]
    with pytest.raises(rota.StoppedError, match="closed"):
        show.read()


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_read_ends_at_its_timeout(write, timeout):
    show, began = rota.Show(write().path), time.monotonic()
    with pytest.raises(rota.DeadlineError, match="no frame"):
        show.read(timeout=timeout)
    assert time.monotonic() - began >= timeout


@pytest.mark.parametrize("end", [Writer.close, Writer.kill])
def test_iteration_gives_rising_whole_frames_until_the_writer_has_gone(write, end):
    writer = write()
    show, seen = rota.Show(writer.path), [0]
    writer.show(30_000, wait=False)
    for frame in show:
        assert_whole(frame)
        assert frame.sequence > seen[-1]
        seen.append(frame.sequence)
        if frame.sequence == 30_000:
            end(writer)
    assert seen[-1] == show.read().sequence == 30_000
    with pytest.raises(rota.StoppedError, match="open the path again"):
        show.read(after=30_000)
    with pytest.raises(rota.LoadError, match="no show region"):
        rota.Show(writer.path)


def test_threads_wait_together_until_a_frame_or_a_close(write):
    writer = write()
    with ThreadPoolExecutor() as pool, rota.Show(writer.path) as show:
        first, second, never = (pool.submit(show.read, after) for after in (0, 0, 1))
        writer.show(1)
        assert first.result(60).sequence == second.result(60).sequence == 1
        show.close()
        assert isinstance(never.exception(60), rota.StoppedError)


def test_ctrl_c_ends_a_wait_and_jax_is_not_needed(write):
    script = """
        import os, signal, sys, threading, rota
        show = rota.Show(sys.argv[1])
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            show.read()
        except KeyboardInterrupt:
            print("interrupted", "jax" in sys.modules)
    """
    assert python(script, write().path) == "interrupted False\n"


def test_wrong_arguments_and_files_are_refused(write, tmp_path):
    writer = write()
    show = rota.Show(writer.path)
    for wrong in ({"after": -1}, {"after": 1.5}, {"timeout": -1}, {"timeout": "soon"}):
        with pytest.raises(rota.InputError, match=next(iter(wrong))):
            show.read(**wrong)
    with pytest.raises(rota.InputError, match="expected a path"):
        rota.Show(None)
    (tmp_path / "copy").write_bytes(writer.path.read_bytes())
    for path, words in ((tmp_path, "regular"), (tmp_path / "copy", "sealed"), ("a\0", "null")):
        with pytest.raises(rota.LoadError, match=words):
            rota.Show(path)


def test_damage_is_a_load_error(write):
    writer = write()
    good = writer.path.read_bytes()
    with open(os.memfd_create("copy", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as copy:
        copy.write(good)
        fcntl.fcntl(copy, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        for at, words in ((64, "neither buffer"), (good.index(b"picture"), "UTF-8")):
            os.pwrite(copy.fileno(), b"\xff", at)
            with pytest.raises(rota.LoadError, match=words):
                rota.Show(f"/proc/self/fd/{copy.fileno()}").read()


def test_the_documented_layout_is_enough_to_read_it(write):
    writer = write()
    with open(writer.path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as it:
        magic, version, count, table, size = struct.unpack_from("=8sIIQQ", it)
        assert (magic, version, len(it)) == (b"ROTASHOW", 1, table + 2 * (128 + size))
        assert it[128:384].rstrip(b"\0") == b"scene"
        outputs = {}
        for index in range(count):
            offset, name, dtype, rank, *dims = struct.unpack_from(
                "=QIII4x32Q", it, 384 + 280 * index
            )
            dtype = {6: np.uint8, 9: np.uint64, 12: np.float32}[dtype]
            outputs[it[name : it.find(b"\0", name)].decode()] = dims[:rank], dtype, offset
        for frames in (4, 1):
            bell = it[72:76]
            writer.show(frames)
            latest, is_closed = struct.unpack_from("=Q4xI", it, 64)
            assert it[72:76] != bell and not is_closed
            start = table + latest % 2 * (128 + size)
            buffer = it[start : start + 128 + size]
            frame = rota.Show(writer.path).read()
            *times, mode, alone, owner, parts = struct.unpack_from("=5Q4B", buffer)
            assert times[:4] == [latest, frame.epoch, frame.number, latest * 1000]
            assert times[4] / 1e9 == frame.shown_at and latest == frame.sequence
            assert (mode, alone, owner) == (latest % 3, frame.alone, frame.owner)
            assert tuple(buffer[48 : 48 + parts]) == frame.renderers
            assert list(outputs) == list(frame.outputs)
            for name, (shape, dtype, offset) in outputs.items():
                array = np.ndarray(shape, dtype, buffer, 128 + offset)
                np.testing.assert_array_equal(array, frame.outputs[name], strict=True)
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        writer.close()
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert struct.unpack_from("=I", it, 76) == (1,)


def test_the_code_in_the_docs_works(write):
    code = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/show.md").read_text(), re.S))
    c = "#include <rota/rota.h>\nvoid draw(const rota_tensor *, rota_frame_info *);\n" + code["c"]
    compiler = ["cc", "-fsyntax-only", "-Wall", "-Werror", "-I", ROOT / "include", "-xc", "-"]
    subprocess.run(compiler, input=c, text=True, check=True)
    writer = write()
    writer.show(2)
    script = code["python"].replace("state/show/scene", str(writer.path))
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as reader:
        ports = reader.stdout.readline()
        writer.close()
        assert b"name='picture'" in ports
        assert reader.stdout.read() == b"2 split (2, 3) ['picture', 'nothing', 'stamp']\n"
    assert reader.returncode == 0
