"""Programs and inputs at each limit and just past it, under caps on memory and CPU time."""

import functools
import json
import os

import jax
import numpy as np
import pytest

import rota
from bench.growth_workloads import assemble, buffers, copy, entry, save, with_entries, with_ports
from helpers import build, command
from limits import capped, limit
from rota import _native

LONG = pytest.mark.long
BAD_PROGRAM, BAD_INPUT = 3, 4


def typed(kind):
    return entry(inputs=buffers("x", 1, kind), outputs=buffers("y", 1, kind))


def with_step(step, **scratch):
    listed = [{"name": name, "type": kind} for name, kind in scratch.items()]
    return assemble(entry(scratch=listed, steps=[copy("x0", "y0"), step]))


def of_rank(rank):
    return f"f32[{','.join('1' * rank)}]"


def with_manifest_of(size):
    manifest = {"cpu": {"arch": os.uname().machine, "features": []}, "entries": [entry()]}
    return _native.assemble(json.dumps(manifest).encode().ljust(size), [])


def with_cheap_steps(count):
    return assemble(entry(outputs=[], steps=[{"op": "fail", "message": ""}] * count))


def with_sort(count):
    operands = {f"s{i}": "f32[2]" for i in range(count)}
    return with_step(
        {"op": "sort", "operands": [*operands], "axis": 0, "order": "total"}, **operands
    )


def with_sorted_row(length):
    return with_step(
        {"op": "sort", "operands": ["s"], "axis": 0, "order": "total"}, s=f"u8[{length}]"
    )


def with_top_k(length):
    step = {"op": "top_k", "input": "s", "values": "v", "indices": "i"}
    return with_step(step, s=f"f32[{length}]", v="f32[1]", i="i32[1]")


def with_fft(kind, axes):
    return with_step({"op": "fft", "from": "a", "to": "b", "axes": axes}, a=kind, b=kind)


def with_padding(padding):
    step = {"op": "convolution", "input": "a", "kernel": "k", "out": "b"}
    return with_step(
        step | {"windows": [{"padding": padding}]}, **dict.fromkeys("akb", "f32[1,1,1,1]")
    )


def with_lapack(routine, rows, columns, **results):
    a = {"buffer": "a", "strides": [1, rows]}
    step = {"op": "lapack", "routine": routine, "a": a} | {name: name for name in results}
    if "out" in results:
        step["out"] = a | {"buffer": "out"}
    return with_step(step, a=f"f32[{rows},{columns}]", **results)


def with_svd(rows, columns):
    return with_lapack("gesdd", rows, columns, values=f"f32[{min(rows, columns)}]", info="i32[]")


def with_lu(rows):
    return with_lapack("getrf", rows, 1, out=f"f32[{rows},1]", pivots="i32[1]", info="i32[]")


# The limit, a program of a given size, and the limit as its refusal spells it if not in digits.
PROGRAMS = {
    "rank": ("ROTA_MAX_RANK", lambda n: assemble(typed(of_rank(n))), None),
    "tensor": ("ROTA_MAX_TENSOR_BYTES", lambda n: assemble(typed(f"u8[{n}]")), "1 TiB"),
    "entries": ("ROTA_MAX_ENTRIES", with_entries, None),
    "sizes": ("ROTA_MAX_BATCH_SIZES", lambda n: assemble(entry(), batch=[*range(1, n + 1)]), None),
    "batch": ("ROTA_MAX_BATCH", lambda n: assemble(entry(), batch=[n]), None),
    "back ends": (
        "ROTA_MAX_BACKENDS",
        lambda n: assemble(entry(), backends=[f"cuda:{i}" for i in range(n)]),
        None,
    ),
    "sort operands": ("MAX_OPERANDS", with_sort, None),
    "sort row": ("ROTA_MAX_SORT_LENGTH", with_sorted_row, None),
    "top-k row": ("ROTA_MAX_SORT_LENGTH", with_top_k, None),
    "padding": ("ROTA_MAX_TENSOR_BYTES", with_padding, "2^40"),
    "FFT axes": (
        "ROTA_FFT_MAX_AXES",
        lambda n: with_fft("c64" + of_rank(n)[3:], [*range(n)]),
        None,
    ),
    "LU side": ("INT32_MAX", with_lu, None),
    "SVD side": ("MAX_LAPACK_SIDE", lambda n: with_svd(n, 1), None),
    "SVD elements": ("MAX_LAPACK_ELEMENTS >> 14", lambda n: with_svd(n, 1 << 14), "268435456"),
}
LARGE_PROGRAMS = {
    "manifest": ("ROTA_MAX_MANIFEST_BYTES", with_manifest_of, "256 MiB"),
    "buffers": ("ROTA_MAX_BUFFERS", lambda n: assemble(entry(scratch=buffers("s", n))), None),
    "steps": ("ROTA_MAX_STEPS", with_cheap_steps, None),
    "FFT length": ("ROTA_FFT_MAX_LENGTH", lambda n: with_fft(f"c64[{n}]", [0]), None),
}


@pytest.mark.parametrize(
    "case", [*PROGRAMS, *(pytest.param(each, marks=LONG) for each in LARGE_PROGRAMS)]
)
def test_a_program_loads_at_a_limit_and_not_past_it(tmp_path, case):
    name, make, spelled = (PROGRAMS | LARGE_PROGRAMS)[case]
    most, path = limit(name), tmp_path / "p.rota"
    caps = capped(4096, 60) if case in LARGE_PROGRAMS else capped()
    assert "entry main" in command("inspect", save(path, make(most)), prefix=caps)
    refusal = command("inspect", save(path, make(most + 1)), status=BAD_PROGRAM, prefix=caps)
    path.unlink()
    assert (spelled or f" {most}") in refusal.rpartition("p.rota")[2]


def test_a_program_that_outgrows_memory_is_an_error(tmp_path):
    path = save(tmp_path / "p.rota", with_step(copy("x0", "y0"), s="u8[1099511627776]"))
    assert "memory" in command("run", path, 1, status=1, prefix=capped())


@pytest.mark.parametrize("form", ["json", pytest.param("npz", marks=LONG)])
def test_many_inputs_are_found_by_name(tmp_path, form):
    """A scan of the names for each would take minutes."""
    count = 150_000
    path, given = save(tmp_path / "p.rota", with_ports(count)), tmp_path / f"inputs.{form}"
    values = {f"x{i}": i for i in reversed(range(count))}
    if form == "json":
        given.write_text(json.dumps(values))
    else:
        np.savez(given, **{name: np.float32(value) for name, value in values.items()})
    printed = command("run", path, given, prefix=capped())
    assert json.loads(printed) == {f"y{i}": i for i in range(count)}


def test_the_name_of_an_input(tmp_path):
    def run(length, as_json, status=0):
        branch = "b" * (length - 2)
        ports = [{"name": f"{branch}.x", "id": "x0", "type": "f32[]"}]
        path = save(tmp_path / "p.rota", assemble(entry(inputs=ports)))
        assert "7" in command("run", path, 7)
        given = json.dumps({branch: {"x": 7}}) if as_json else f"{branch}.x=7"
        return command("run", path, given, status=status)

    most = limit("MAX_INPUT_NAME")
    for as_json in (True, False):
        assert "7" in run(most, as_json)
        assert f"limit of {most} bytes" in run(most + 1, as_json, BAD_INPUT)


def test_an_input_file_past_the_limit_is_not_read(tmp_path):
    path, given = save(tmp_path / "p.rota", assemble(entry())), save(tmp_path / "x.npy", b"")
    os.truncate(given, limit("MAX_INPUT_BYTES"))
    assert "out of memory" in command("run", path, given, status=BAD_INPUT, prefix=capped())
    os.truncate(given, limit("MAX_INPUT_BYTES") + 1)
    assert "limit of 16 GiB" in command("run", path, given, status=BAD_INPUT, prefix=capped())
    given.unlink()


def test_a_residents_inputs_and_outputs(tmp_path):
    def load(size):
        contents = assemble(entry(inputs=buffers("x", 1, f"u8[{size}]"), outputs=[], steps=[]))
        return rota.load(save(tmp_path / "p.rota", contents), backend="process", memory=1 << 30)

    with pytest.raises(rota.Error, match="memory limit"):  # so it got as far as its worker
        load(limit("ROTA_MAX_WINDOW_BYTES"))
    with pytest.raises(rota.Error, match="limit of 64 GiB"):
        load(limit("ROTA_MAX_WINDOW_BYTES") + 1)


def test_the_levels_of_a_pytree(export):
    def nested(levels):
        return functools.reduce(lambda inner, _: [inner], range(levels), np.float32(3))

    most = limit("MOST_DEPTH")
    assert rota.load(export(lambda tree: tree, nested(most)))(nested(most)) == nested(most)
    with pytest.raises(rota.ExportError, match=f"limit of {most} levels"):
        export(lambda tree: tree, nested(most + 1))


@LONG
def test_jit_forgets_its_oldest_program():
    traced = []

    @functools.partial(rota.jit, check=False)
    def negate(x):
        traced.append(len(x))
        return jax.numpy.negative(x)

    def traces(size):
        traced.clear()
        assert (negate(np.ones(size, np.float32)) == -1).all()
        return bool(traced)

    most = limit("MOST_CACHED")
    assert all(traces(size) for size in range(1, most + 1)) and not traces(1)
    assert traces(most + 1) and not traces(2)


PORTABLE = "#include <rota/portable.h>\n"


def assert_stays_on_the_cpu(path, reason):
    with rota.load(path, backend="opencl,process") as program:
        assert program() == 1
        assert program.stats()["backend"] == "process"
        assert reason in program.stats()["backend_reason"]


def setting_y(directory, source, steps, **rest):
    source = PORTABLE + source + "\nROTA_KERNEL(one) { *ROTA_ARG(int32_t, 0) = 1; }"
    steps = [*steps, {"op": "kernel", "kernel": "one", "outputs": ["y0"]}]
    return build(directory, source, {"outputs": buffers("y", 1, "i32[]"), "steps": steps, **rest})


@LONG
def test_the_kernels_of_a_device(tmp_path):
    def with_kernels(count):
        names = [f"k{i}" for i in range(count - 1)]
        source = "\n".join(f"ROTA_KERNEL({name}) {{}}" for name in names)
        return setting_y(tmp_path, source, [{"op": "kernel", "kernel": name} for name in names])

    most = limit("ROTA_MAX_DEVICE_KERNELS")
    assert rota.load(with_kernels(most), backend="opencl")() == 1
    assert_stays_on_the_cpu(with_kernels(most + 1), f"limit of {most} kernels")


@pytest.mark.parametrize("last", [[{"op": "fail", "message": ""}], [], [copy("s0", "s1")]])
def test_calls_that_double_are_not_written_out_for_a_device(tmp_path, last):
    """Sixty plans, each of which calls the next twice, in a loop that is never entered."""
    plans = {f"p{i}": [{"op": "call", "plan": f"p{i + 1}"}] * 2 for i in range(60)}
    never = {"op": "while", "count": 0, "body": [{"op": "call", "plan": "p0"}]}
    empty = buffers("s", 2, "f32[0]")
    path = setting_y(tmp_path, "", [never], plans=plans | {"p60": last}, scratch=empty)
    assert_stays_on_the_cpu(path, f"limit of {limit('ROTA_MAX_SCRIPT_WORDS')} words")
