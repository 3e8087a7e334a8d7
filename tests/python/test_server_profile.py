"""The time by source line of a served program."""

import os
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rota
from examples.escape import draw
from helpers import build
from marked_lines import line_of
from notes import CRASH, notes, request
from serving import COUNTDOWN, HALVE, until

SOURCE = """
    #include <stdint.h>
    const char *burn(const rota_kernel_frame *frame) {
        for (volatile int64_t left = *(int64_t *)frame->args[0].data; left > 0; left--) {}
        return 0;
    }
    const char *copy(const rota_kernel_frame *frame) {
        *(int64_t *)frame->args[1].data = *(int64_t *)frame->args[0].data;
        return 0;
    }"""


def burner(directory):
    steps = [
        {"op": "kernel", "kernel": "copy", "inputs": ["x"], "outputs": ["y"]},
        {"op": "kernel", "kernel": "burn", "inputs": ["x"]},
    ]
    ports = {
        "inputs": [{"name": "x", "type": "i64[]"}],
        "outputs": [{"name": "y", "type": "i64[]"}],
    }
    return build(directory / "burner", SOURCE, {**ports, "steps": steps}).read_bytes()


def profile(server, name):
    return server.must("GET", f"/rota/programs/{name}/profile")


def test_the_dearest_line_comes_first(serve, tmp_path):
    def plant(x):
        y = jnp.tanh(x[:64])  # cheap
        z = jax.lax.sort(x)  # dear
        return y, z[::4096]

    x = np.random.default_rng(0).normal(size=1 << 18).astype(np.float32)
    rota.export(plant, x, path=tmp_path / "plant.rota")
    server = serve(tmp_path / "plant.rota")
    untimed = server.call("plant", x=x.tolist())
    before = profile(server, "plant")
    assert (before["tasks"], before["lines"]) == (0, []) and "no call has been" in before["note"]
    assert [server.call("plant", x=x.tolist()) for _ in range(3)] == [untimed] * 3

    found = profile(server, "plant")
    lines = [f"{each['file']}:{each['line']}" for each in found["lines"]]
    assert lines[0] == line_of(plant, "dear") and line_of(plant, "cheap") in lines
    assert (found["tasks"], found["note"]) == (3, "")
    parts = [each["seconds"] for each in found["lines"] + found["steps"]]
    assert sum(parts) == pytest.approx(found["seconds"])


def test_kernels_go_by_name_and_take_the_time_that_the_trace_shows(serve, tmp_path):
    server = serve()
    server.must("PUT", "/rota/programs/burner", burner(tmp_path))
    profile(server, "burner")
    assert server.call("burner", x=50_000_000)["y"] == 50_000_000
    found = profile(server, "burner")
    assert [step["name"] for step in found["steps"]] == ["burn", "copy"]
    assert found["lines"] == [] and "no source lines" in found["note"]
    task = server.must("GET", "/rota/programs/burner/trace")["traceEvents"][-1]
    assert task["dur"] / 2 < found["seconds"] * 1e6 <= task["dur"]


def test_it_lasts_through_a_crash_and_begins_again_with_a_version(serve):
    def append(x, **flags):
        body = request({"x": x, "ms": 0}, "s", **flags)
        return server.ask("POST", "/v2/models/notes.append/generate", body)

    server = serve()
    server.must("PUT", "/rota/programs/notes", notes())
    profile(server, "notes")
    assert append(1, start=True)[0] == 200
    first = profile(server, "notes")
    assert [step["name"] for step in first["steps"]] == ["append"]
    assert append(CRASH)[0] == 500
    assert append(2)[1]["answer"][0] == 12
    later = profile(server, "notes")
    assert later["tasks"] > first["tasks"] and later["seconds"] >= first["seconds"]

    server.must("PUT", "/rota/programs/notes", notes(version=2))
    fresh = profile(server, "notes")
    assert (fresh["version"], fresh["tasks"], fresh["steps"]) == (2, 0, [])
    assert append(3)[1]["answer"][0] == 123
    server.must("POST", "/rota/programs/notes/stop")
    assert profile(server, "notes")["tasks"] == 1


def test_batched_and_iterative_steps_are_timed(serve):
    server = serve(HALVE, COUNTDOWN)
    for name, inputs, tasks in [("halve", {"x": 8}, 1), ("countdown", {"start": 5}, 5)]:
        profile(server, name)
        server.call(name, **inputs)
        found = profile(server, name)
        assert found["tasks"] == tasks and found["steps"]


def test_only_so_many_tasks_are_timed_in_a_second(serve, tmp_path):
    def uptime():
        return server.must("GET", "/rota/programs")["server"]["uptime_seconds"]

    server = serve()
    server.must("PUT", "/rota/programs/burner?rate=inf", burner(tmp_path))
    began = uptime()
    until(lambda: profile(server, "burner")["tasks"] > 100)
    assert profile(server, "burner")["tasks"] <= 100 * (uptime() - began + 2)


def test_whatever_the_worker_writes_is_only_numbers(serve, tmp_path):
    server = serve()
    server.must("PUT", "/rota/programs/burner", burner(tmp_path))
    descriptors = Path(f"/proc/{server.process.pid}/fd").iterdir()
    (annex,) = (each for each in descriptors if "rota-annex" in os.path.realpath(each))
    with annex.open("r+b") as file:
        file.write(b"\xff" * annex.stat().st_size)
    found = profile(server, "burner")
    assert found["tasks"] == 2**63 - 1 and all(step["seconds"] >= 0 for step in found["steps"])
    assert server.call("burner", x=1)["y"] == 1


def test_asking_while_versions_come_and_go(serve, tmp_path):
    def ask():
        while not is_over.is_set():
            codes.add(server.ask("GET", "/rota/programs/p/profile")[0])

    server, codes, is_over = serve(), set(), threading.Event()
    server.must("PUT", "/rota/programs/p", HALVE.read_bytes())
    asker = threading.Thread(target=ask)
    asker.start()
    try:
        for _ in range(3):
            server.must("PUT", "/rota/programs/p", COUNTDOWN.read_bytes())
            server.must("DELETE", "/rota/programs/p")
            server.must("PUT", "/rota/programs/p", HALVE.read_bytes())
    finally:
        is_over.set()
        asker.join()
    assert 200 in codes and codes <= {200, 404}


@pytest.mark.long
def test_a_device_says_that_it_is_not_timed(serve, tmp_path):
    server = serve(draw.build(tmp_path), "--backend=opencl")
    found = profile(server, "escape")
    assert found["tasks"] == 0 and "runs on a device" in found["note"]
