"""Portable programs on OpenCL, from Python and the command. tests/c has the conformance suite."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import rota
from helpers import BUILD, ROOT, assert_same, build, command, normal, split_file
from serving import until

COUNTDOWN = BUILD / "tests/c/countdown.rota"
HALVE = BUILD / "tests/c/halve.rota"
PORTABLE = "#include <rota/portable.h>\n"


def buffer(name, kind="i32[]", **more):
    return {"name": name, "type": kind, **more}


def kernel(name, inputs=(), outputs=(), **more):
    return {"op": "kernel", "kernel": name, "inputs": inputs, "outputs": outputs, **more}


def test_the_manual_runs_with_lanes_and_a_team(tmp_path, monkeypatch):
    text = (ROOT / "docs/devices.md").read_text()
    source, description, script = (
        re.search(rf"```{language}\n(.*?)```", text, re.S)[1]
        for language in ("c", "json", "python")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROTA_LANES", "8")
    build(tmp_path, source, json.loads(description)).rename("sums.rota")
    assert "back ends  cuda, opencl, process" in command("inspect", "sums.rota")
    exec(script, {})

    monkeypatch.setenv("POCL_MAX_PTHREAD_COUNT", "2")
    program = rota.load("sums.rota", backend="opencl", threads=2)
    assert "1 x 2 blocks of 8 lanes" in program.stats()["backend_reason"]
    x = normal(4, 1000)
    assert_same(program(x), x.sum(1), 1e-4)
    x[2, 999] = np.nan
    with pytest.raises(rota.CallError, match='kernel "sum_rows": a row holds NaN'):
        program(x)


def test_control_steps_give_what_the_cpu_gives(tmp_path):
    """Collatz's rule as a plan, with a three-way branch, nested counted loops and a 3-D grid."""
    source = """
        ROTA_KERNEL(test) {
            int32_t n = *ROTA_ARG(int32_t, 0);
            *ROTA_ARG(uint8_t, 1) = n > 1;
            *ROTA_ARG(uint8_t, 2) = n % 2 == 0;
            *ROTA_ARG(int32_t, 3) = n % 5 - 1;
        }
        ROTA_KERNEL(half) { *ROTA_ARG(int32_t, 0) /= 2; }
        ROTA_KERNEL(triple) { *ROTA_ARG(int32_t, 0) = 3 * *ROTA_ARG(int32_t, 0) + 1; }
        ROTA_KERNEL(mix) {
            uint32_t local = *ROTA_ARG(uint32_t, 0), new = *ROTA_ARG(uint32_t, 1);
            *ROTA_ARG(uint32_t, 1) = 31 * new + local;
        }
        ROTA_KERNEL(place) {
            uint64_t x = ROTA_GROUP(0), y = ROTA_GROUP(1), z = ROTA_GROUP(2);
            uint64_t at = (z * ROTA_GRID(1) + y) * ROTA_GRID(0) + x;
            ROTA_ARG(uint8_t, 0)[at] = (uint8_t)(100 * z + 10 * y + x);
        }"""

    def mix(index):
        return kernel("mix", [{"buffer": "digits", "offset": 4 * index, "type": "u32[]"}], ["hash"])

    def repeat(count, *body):
        return {"op": "while", "count": count, "body": body}

    def branch(condition, *branches):
        return {"op": "conditional", "condition": condition, "branches": branches}

    description = {
        "constants": [buffer("digits", "u32[3]", value=[3, 5, 7])],
        "state": [buffer("hash", "u32[]", value=1)],
        "inputs": [buffer("start"), buffer("fails", "bool[]")],
        "outputs": [buffer("out", "u32[]"), buffer("places", "u8[2,3,5]")],
        "scratch": [buffer("n"), buffer("more", "bool[]"), buffer("even", "bool[]"), buffer("way")],
        "plans": {"stir": [repeat(2, repeat(3, mix(2)), repeat(0, mix(0)))]},
        "steps": [
            {"op": "copy", "from": "start", "to": "n"},
            {
                "op": "while",
                "test": [kernel("test", ["n"], ["more", "even", "way"])],
                "condition": "more",
                "body": [
                    branch("even", [kernel("half", [], ["n"])], [kernel("triple", [], ["n"])]),
                    branch("way", [mix(0)], [], [mix(1), {"op": "call", "plan": "stir"}]),
                ],
            },
            branch("fails", [{"op": "fail", "message": "as asked"}], []),
            kernel("place", [], ["places"], grid=[5, 3, 2]),
            {"op": "copy", "from": "hash", "to": "out"},
        ],
    }
    path = build(tmp_path, PORTABLE + source, description)
    there, here = rota.load(path, backend="opencl"), rota.load(path)
    for start in (1, 6, 27):
        assert_same(there(start, False), here(start, False))
        with pytest.raises(rota.CallError, match="as asked"):
            there(start, True)
    assert_same(there.state, here.state)
    assert there(1, False)[1][1, 2, 4] == 124


def test_batches_without_live_memory(monkeypatch):
    monkeypatch.setenv("ROTA_LIVE", "0")
    program = rota.load(COUNTDOWN, backend="opencl")
    with pytest.raises(rota.MapError, match="cursed") as caught:
        program.map([3, 668, 9, 0, 5])
    assert list(caught.value.results[0]) == [6, 0, 45, 0, 15]
    assert not program.stats()["persistent"] and program.stats()["device_launches"] == 9


def test_a_kernel_keeps_its_device_for_as_long_as_it_is_told():
    patient, hasty = (rota.load(HALVE, backend="opencl", device_idle=time) for time in (3600, 1e-9))
    until(lambda: patient(2) == hasty(2) == 1 and hasty.stats()["device_launches"] > 2)
    assert patient.stats()["device_launches"] == 1


def test_headers_and_macros_go_into_the_kept_source(tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/base.h").write_bytes(
        b"\xef\xbb\xbf#pragma once\r\n#include <stdint.h>\r\n#include <rota/portable.h>\r\n"
        b"ROTA_TABLE int32_t table[] = {BASE, \\\r\n FLAG};\r\n"
    )
    (tmp_path / "other.c").write_text(
        '#include "base.h"\nROTA_KERNEL(add) { *ROTA_ARG(int32_t, 0) += table[1]; }'
    )
    source = """
        #include <base.h>
        #ifdef ROTA_ON_CPU
        #include <stdio.h>
        #endif
        ROTA_KERNEL(set) { *ROTA_ARG(int32_t, 0) = table[0]; }"""
    description = {
        "cflags": ["-Iinc", "-D", "BASE=40", "-DFLAG"],
        "outputs": [buffer("y")],
        "steps": [kernel("set", [], ["y"]), kernel("add", [], ["y"])],
    }
    assert rota.load(build(tmp_path, source, description), backend="opencl")() == 41


def test_the_limits_of_integers(tmp_path):
    kinds = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    limits = {f"{kind.upper()}_MAX": np.iinfo(kind).max for kind in kinds}
    limits |= {f"{kind.upper()}_MIN": np.iinfo(kind).min for kind in kinds[:4]}
    body = "".join(f"ROTA_ARG(uint64_t, 0)[{i}] = {name};" for i, name in enumerate(limits))
    description = {"outputs": [buffer("y", "u64[12]")], "steps": [kernel("limits", [], ["y"])]}
    path = build(tmp_path, PORTABLE + f"ROTA_KERNEL(limits) {{ {body} }}", description)
    assert rota.load(path, backend="opencl")().tolist() == [n % 2**64 for n in limits.values()]


def test_what_cannot_run_on_a_device_says_why(tmp_path, export):
    exported = export(lambda x: x + 1, normal(2))
    for backend in ("cuda", "opencl"):
        with pytest.raises(rota.LoadError, match="exported from JAX runs only on the CPU"):
            rota.load(exported, backend=backend)
    stats = rota.load(exported, backend="cuda,process").stats()
    assert stats["backend"] == "process" and "JAX" in stats["backend_reason"]

    plain = "const char *k(const rota_kernel_frame *frame) { return 0; }"
    errors = build(tmp_path / "a", plain, {"backends": ["cuda"], "steps": [kernel("k")]}, status=1)
    assert "for cuda, every source must include <rota/portable.h>" in errors
    for backends, words in (["thread"], "no sandbox"), (["gpu"], 'no back end is named "gpu"'):
        assert words in build(tmp_path / "a", plain, {"backends": backends, "steps": []}, status=1)
    assert "source" not in split_file(build(tmp_path / "a", plain, {"steps": []}))[0]["code"]

    sorts = {"scratch": [buffer("x", "f32[4]")]}
    sorts["steps"] = [{"op": "sort", "operands": ["x"], "axis": 0, "order": "total"}]
    with pytest.raises(rota.LoadError, match='only the CPU has the step "sort"'):
        rota.load(build(tmp_path / "b", PORTABLE, sorts), backend="opencl")

    source = PORTABLE + "ROTA_KERNEL(k) {\n    float *unqualified = ROTA_ARG(float, 0);\n}"
    broken = build(tmp_path / "c", source, {"steps": []})
    with pytest.raises(rota.LoadError, match=r"do not compile: .*kernels\.c:4:"):
        rota.load(broken, backend="opencl")
    assert "do not compile" in rota.load(broken, backend="opencl,process").stats()["backend_reason"]


def test_the_compiler_cannot_read_the_users_files(tmp_path):
    secret = tmp_path / "secret.h"
    source = f'#ifndef ROTA_ON_CPU\n#include "{secret}"\n#endif\n'
    path = build(tmp_path / "a", PORTABLE + source, {"steps": []})
    secret.write_text("#error the secret\n")
    if "landlock" not in rota.load(path, backend="process").stats()["sandbox"]:
        pytest.skip("this machine has no Landlock")
    with pytest.raises(rota.LoadError, match="Permission denied"):
        rota.load(path, backend="opencl")


def test_the_cache_is_mended_bounded_and_private(tmp_path, monkeypatch):
    cache = tmp_path / "a cache"
    monkeypatch.setenv("ROTA_CACHE", str(cache))
    for number in range(70):
        (cache / f"{number:032x}/inner").mkdir(parents=True)
        os.utime(cache / f"{number:032x}", (number, number))
    (cache / "mine").mkdir()

    def reason():
        program = rota.load(HALVE, backend="opencl")
        assert program(6) == 3 and "wide" not in program.stats()["sandbox"]
        return program.stats()["backend_reason"]

    assert "freshly compiled" in reason()
    names = {path.name for path in cache.iterdir()}
    assert len(names) == 65 and {"mine", f"{7:032x}"} <= names and f"{6:032x}" not in names
    (image,) = cache.glob("*/*.opencl")
    image.write_bytes(image.read_bytes()[:-70] + bytes([1] * 70))
    assert "freshly compiled" in reason()
    assert "from the cache" in reason()
    image.write_bytes(HALVE.read_bytes())  # whole, but nothing that the driver takes
    assert "freshly compiled" in reason()
    cache.chmod(0o770)
    with pytest.raises(rota.LoadError, match="others can write the cache"):
        reason()


def test_rota_devices(tmp_path):
    listed = {device["backend"]: device for device in json.loads(command("devices", "--json"))}
    assert listed["process"]["units"] >= 1 and listed["process"]["abilities"]
    assert listed["opencl:0"]["usable"] and "persistent" in listed["opencl:0"]["abilities"]
    assert all(device["usable"] or device["reason"] for device in listed.values())
    without = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path)}
    assert "opencl    unusable: no OpenCL driver offers a device" in command("devices", env=without)
    assert 'unexpected argument "x"' in command("devices", "x", status=2)


def test_a_worker_is_told_which_gpus_are_hidden(monkeypatch):
    hiding = {f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR")}
    hiding |= {"GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"}
    for name in (*hiding, "A_SECRET"):
        monkeypatch.setenv(name, "1")
    with rota.load(HALVE, backend="opencl") as program:
        variables = Path(f"/proc/{program.stats()['pid']}/environ").read_text().split("\0")
    assert {f"{name}=1" for name in hiding} <= set(variables) and "A_SECRET=1" not in variables
