"""Export for Arm and wasm, against JAX. `pytest --also-for` does the same for any other test."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

import rota
from helpers import ROOT, assert_same, command, join_file, normal, split_file
from other_targets import ARM, build_for_arm
from rota import _targets
from rota._jax import subjects
from rota._xla.code import llvm, spelling

WEIGHTS, FILTERS = normal(40, 48), normal(3, 3, 4, 16)


def control(x, keys):
    last, path = lax.scan(lambda c, row: (jnp.tanh(c + row) / 2, c), x[0], x)
    grown = lax.while_loop(lambda v: v.sum() < 100, lambda v: 1.1 * v + jnp.sin(v) + 2, abs(x[1]))
    chosen = lax.switch(keys[0] % 3, [jnp.cos, jnp.exp, jnp.arctan], x[2])
    return last, path, grown, chosen, *lax.sort((keys, x[:, 0]), num_keys=2)


def numbers(x, keys):
    half, bits = x.astype(np.float16), keys.astype(np.uint32)
    floats = jnp.log1p(abs(x)), lax.erf(x), x % 0.7, x**3 / (1 + x * x), jnp.round(3 * x)
    brain = x.astype(jnp.bfloat16)
    shorts = (half * half).astype(float), half >= half[::-1], (-abs(brain)[::-1]).astype(float)
    integers = keys // 7, lax.population_count(bits), bits << 3 ^ bits, (x * 1e12).astype(np.int32)
    noise = jax.random.bits(jax.random.key(keys[0]), (33,))
    return *floats, *shorts, *integers, noise, x.at[keys % 24].add(1.0), x[keys % 24].T


def own_steps(x, _keys):
    hidden = jax.nn.gelu(x @ WEIGHTS)
    attended = jax.nn.softmax(hidden @ hidden.T / 7) @ hidden
    picture = lax.conv_general_dilated(
        x.reshape(1, 12, 20, 4), FILTERS, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    solved = jnp.linalg.solve(x[:6, :6] + 6 * jnp.eye(6), x[6, :6])
    return attended, picture, solved, abs(jnp.fft.rfft(x)), jnp.sort(x), jnp.cumsum(x, 0)


ARGS = normal(24, 40), normal(24, dtype=np.int32)


def arm(*arguments, cpu="cortex-a76"):
    result = subprocess.run(
        ["env", f"QEMU_CPU={cpu}", ARM, *map(str, arguments)], capture_output=True, text=True
    )
    return result.returncode, result.stdout + result.stderr


def run_on_arm(path, args, count, cpu="cortex-a76"):
    np.savez(path.with_name("in.npz"), *args)
    status, said = arm("run", path, path.with_name("in.npz"), "-o", path.parent, cpu=cpu)
    assert status == 0, said
    return tuple(np.load(path.with_name(f"out.{n}.npy")) for n in range(count))


@pytest.mark.parametrize("fn", [control, numbers, own_steps])
def test_one_file_gives_jaxs_results_on_every_target(export, fn):
    path, expected = export(fn, *ARGS, cpu=["aarch64", "wasm"]), jax.jit(fn)(*ARGS)
    for cpu in "cortex-a53", "max":
        assert_same(run_on_arm(path, ARGS, len(expected), cpu), expected, 1e-5)
    with rota.load(path, backend="wasm") as program:
        assert_same(program(*ARGS), expected, 1e-5)


FLOATS = ["bfloat16", "float16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"]
WHOLE = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]


@pytest.mark.parametrize(
    "middle", [pytest.param(t, marks=() if t in FLOATS[:2] else pytest.mark.long) for t in FLOATS]
)
@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.long), 37])
def test_wasm_converts_between_any_types(load, middle, size):
    def convert(xs):
        return [x.astype(middle) for x in xs.values()], [xs[middle].astype(type_) for type_ in xs]

    with jax.enable_x64():
        xs = {type_: abs(20 * normal(size)).astype(type_) for type_ in FLOATS + WHOLE}
        assert_same(load(convert, xs, cpu="wasm")(xs), jax.jit(convert)(xs))


def test_targets_share_the_weights_and_the_best_is_taken(export):
    large, x = normal(512, 512), normal(512)

    def fn(params, x):
        return jnp.sin(x @ large @ params)

    alone = export(fn, x, params=large.T + 1)
    path = export(fn, x, params=large.T + 1, cpu="wasm, x86-64-v2,aarch64,x86-64-v3")
    assert path.stat().st_size < alone.stat().st_size + 40_000
    assert [each["cpu"]["arch"] for each in split_file(path)[0]["targets"]] == [
        *("wasm32", "x86_64", "aarch64", "x86_64")
    ]
    needs = [line for line in command("inspect", path).splitlines() if line.startswith("needs")]
    assert needs[0] in command("inspect", alone)

    np.savez(path.with_name("new.npz"), params=large / 500)
    command("params", path, path.with_name("new.npz"), "-o", path)
    with rota.load(path, backend="wasm") as program:
        assert_same(program(x), fn(large / 500, x), 1e-4)
    status, said = arm("run", path, json.dumps(x.tolist()))
    assert status == 0, said
    assert_same(np.float32(json.loads(said)["out"]), fn(large / 500, x), 1e-4)


def test_the_wrong_target_is_refused_with_the_mend(export):
    for_arm, for_x86 = export(jnp.sin, 1.0, cpu="aarch64"), export(jnp.sin, 1.0)
    with pytest.raises(rota.LoadError, match=r'for aarch64, .* is x86_64.*cpu="x86-64-v3"'):
        rota.load(for_arm)
    with pytest.raises(rota.LoadError, match=r'for x86_64, .* for wasm32.*cpu="wasm"'):
        rota.load(for_x86, backend="wasm")
    status, said = arm("run", for_x86, 1)
    assert (
        status == 3 and 'x86_64, and this machine is aarch64. Export it with cpu="aarch64"' in said
    )
    assert "needs      aarch64 neon: this CPU cannot run it" in command("inspect", for_arm)


@pytest.mark.parametrize("cpu", ["arm64", "aarch64,", [], ["wasm", None], 64])
def test_an_unknown_target_is_refused_with_the_known_ones(export, cpu):
    with pytest.raises(rota.ExportError, match="x86-64-v2, aarch64, wasm"):
        export(jnp.sin, 1.0, cpu=cpu)


@pytest.mark.parametrize(
    ("fn", "size", "routine"), [(jnp.linalg.eigh, 65, "syevd"), (jnp.linalg.inv, 80, "getrf")]
)
def test_wasm_refuses_what_needs_a_library_by_name(export, fn, size, routine):
    with pytest.raises(rota.ExportError, match=rf"{routine} needs OpenBLAS.*64.*test_targets.py"):
        export(lambda a: fn(a), normal(size, size), cpu="wasm")


@pytest.mark.parametrize("cpu", ["aarch64", "wasm"])
def test_a_loop_stops_at_its_deadline(export, cpu):
    path = export(lambda x: lax.while_loop(lambda v: v > 0, lambda v: v % 5 + 1, x), -1.0, cpu=cpu)
    arguments = ("run", path, 1, "--timeout", 0.05)
    said = arm(*arguments)[1] if cpu == "aarch64" else command(*arguments, status=1)
    assert "deadline" in said


def counter():
    def add(params, state, xs):
        return state + params * xs.sum(), jnp.tanh(xs) + state

    def begin(params, state, n):
        return state, n

    def step(params, state, n):
        return state + params, (n - 1, state, n <= 1)

    entries = {
        "add": rota.Entry(add, normal(5), shapes=["n"], sizes={"n": (8,)}, batch=(1, 3)),
        "count": rota.Entry(begin, 3, step=step, batch=(2,)),
    }
    return entries, {"params": np.float32(2), "state": np.float32(1), "sessions": True}


def test_the_self_check_runs_the_arm_code_and_says_so(export_module, capsys):
    build_for_arm()
    entries, options = counter()
    path = export_module(entries, cpu="aarch64", **options)
    assert "So does the Arm code, under an emulator." in capsys.readouterr().err
    manifest, data = split_file(path)
    code = manifest["code"]
    assert len(data) <= max(code[k]["offset"] + code[k]["size"] for k in list(code)[:3]) + 63


@pytest.mark.parametrize(
    ("given", "reason"),
    [("/no/such/qemu", "No such file"), (str(ROOT / "build/rota"), "is no Arm build of rota")],
)
def test_the_self_check_says_why_it_ran_no_arm_code(export, capsys, monkeypatch, given, reason):
    monkeypatch.setenv("ROTA_ARM", given)
    export(jnp.sin, 1.0, cpu="aarch64", check=True)
    said = capsys.readouterr().err
    assert "compiled for this machine, agree" in said and "was not run" in said and reason in said


def test_other_signs_of_eigenvectors_on_arm_are_only_a_warning(export, monkeypatch):
    build_for_arm()
    call, factor = subjects._Emulated.call, [-1]
    monkeypatch.setattr(subjects._Emulated, "call", lambda *a: [factor[0] * x for x in call(*a)])

    def vectors(a):
        return jnp.linalg.eigh(a).eigenvectors

    with pytest.warns(UserWarning, match="on Arm, .* chooses the signs"):
        export(vectors, np.diag(np.float32([3, 1, 2])), cpu="aarch64", check=True)
    with pytest.raises(rota.ExportError, match="under the Arm emulator"):
        export(jnp.sin, 1.0, cpu="aarch64", check=True)
    factor[0] = -2
    with pytest.raises(rota.ExportError, match="under the Arm emulator"):
        export(vectors, np.diag(np.float32([3, 1, 2])), cpu="aarch64", check=True)


FADD_S0, FSUB_S0, UDF = (bytes.fromhex(word) for word in ("0028211e", "0038211e", "00000000"))


@pytest.mark.parametrize(
    ("part", "spoil", "words"),
    [
        ("code", lambda text: text.replace(FADD_S0, FSUB_S0), "under the Arm emulator, .*JAX"),
        ("code", lambda text: text.replace(FADD_S0, UDF), "Arm code crashes"),
        (
            "twin",
            lambda text: text.replace(b"\xfa\x58", b"\xfa\x5c"),
            '^"out" differs from JAX',
        ),  # vaddss
    ],
)
def test_the_self_check_catches_wrong_code(tmp_path, monkeypatch, part, spoil, words):
    build_for_arm()
    accept = rota._xla.client._accepted

    def spoiled(*arguments):
        image = getattr(compiled := accept(*arguments), part)
        assert spoil(image.text) != image.text
        image.text = spoil(image.text)
        return compiled

    monkeypatch.setattr(rota._xla.client, "_accepted", spoiled)
    with pytest.raises(rota.ExportError, match=words):
        rota.export(jnp.add, 1.0, 5.0, cpu="aarch64", path=tmp_path / "wrong.rota")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("type_", "literal", "bits"),
    [
        ("float", "1.100000e+00", 0x3F8CCCCD),
        ("float", "7.038531e-26", 0x15AE43FD),  # by way of a double it ends in FE
        ("float", "f0xC2B00F34", 0xC2B00F34),
        ("float", "-0.000000e+00", 0x80000000),
        ("float", "-inf", 0xFF800000),
        ("float", "+qnan", 0x7FC00000),
        ("float", "-nan(0x3FFFFF)", 0xFFFFFFFF),
        ("float", "+snan(0x1)", 0x7F800001),
        ("double", "1.000000e-01", 0x3FB999999999999A),
        ("half", "6.550400e+04", 0x7BFF),
        ("bfloat", "+inf", 0x7F80),
    ],
)
def test_newer_spellings_of_floats_keep_their_bits(type_, literal, bits):
    line = f'  %double.1.5 = fmul {type_} %"half 2.0", {{}} ; float 3.0'
    width = {"float": 32, "double": 64}.get(type_, 16)
    assert spelling.respell(line.format(literal)) == line.format(
        f"bitcast (i{width} {bits} to {type_})"
    )


def test_ir_that_cannot_be_read_is_refused():
    text = "define ptr @k(ptr %0) {\n  %2 = newfangled ptr %0\n  ret ptr null\n}"
    with pytest.raises(rota.ExportError, match=r"(?s)cannot read the kernels.*newfangled"):
        llvm.link([text], ["k"], _targets.TARGETS["aarch64"])


def program_of(text, cpu, inputs, outputs):
    """Of a kernel in LLVM IR that has its operands as %a0, %a1 and so on."""
    count = len(inputs) + len(outputs)
    head = "%p = getelementptr i8, ptr %f, i64 24\n%args = load ptr, ptr %p\n" + "".join(
        f"%p{i} = getelementptr i8, ptr %args, i64 {16 * i}\n%a{i} = load ptr, ptr %p{i}\n"
        for i in range(count)
    )
    target, data = _targets.TARGETS[cpu], bytearray()
    code = llvm.link([text.replace("OPERANDS", head)], ["k"], target)

    def store(piece):
        span = {"offset": len(data), "size": len(piece)}
        data.extend(piece + bytes(-len(piece) % 64))
        return span

    ports = {
        key: [{"name": name, "type": type_} for name, type_ in given.items()]
        for key, given in (("inputs", inputs), ("outputs", outputs))
    }
    step = {"op": "kernel", "kernel": "k", "inputs": [*inputs], "outputs": [*outputs]}
    manifest = {
        "cpu": {"arch": target.arch, "features": code.features},
        "code": code.describe(store),
        "entries": [{**ports, "steps": [step]}],
    }
    return join_file(manifest, bytes(data)), code


def test_pointers_in_memory_keep_eight_bytes_in_wasm():
    """As in the tables that XLA's kernels hand to their helpers."""
    text = """
define internal void @copy(ptr %table) noinline optnone {
  %second = getelementptr [2 x ptr], ptr %table, i64 0, i64 1
  %from = load ptr, ptr %table, align 8
  %to = load ptr, ptr %second, align 8
  %value = load i32, ptr %from
  store i32 %value, ptr %to
  ret void
}
define ptr @k(ptr %f) {
  %guard = alloca [4 x i32], align 8
  %table = alloca [2 x ptr], align 8
  %again = alloca [2 x ptr], align 8
OPERANDS
  store volatile i32 0, ptr %guard
  store ptr %a0, ptr %table, align 8
  %at8 = getelementptr i8, ptr %table, i64 8
  store ptr %a1, ptr %at8, align 8
  %both = load <2 x ptr>, ptr %table, align 8
  store <2 x ptr> %both, ptr %again, align 8
  call void @copy(ptr %again)
  %spoiled = load volatile i32, ptr %guard
  store i32 %spoiled, ptr %a2
  ret ptr null
}"""
    contents, _ = program_of(text, "wasm", {"x": "i32[]"}, {"y": "i32[]", "guard": "i32[]"})
    assert rota.load(contents)(np.int32(7)) == (7, 0)


def test_wasm_takes_what_newer_xla_writes():
    text = """define ptr @k(ptr %f) {
OPERANDS
  %x = load <2 x float>, ptr %a0, align 4, !alias.scope !0
  %y = tail call <2 x float> @llvm.fma.v2f32(<2 x float> %x, <2 x float> <float 2.0, float f0x40400000>, <2 x float> splat (float 1.0))
  %short = fptrunc <2 x float> %y to <2 x bfloat>
  %most = call <2 x bfloat> @llvm.maximum.v2bf16(<2 x bfloat> %short, <2 x bfloat> splat (bfloat 4.0))
  %sum = fadd <2 x bfloat> %most, %short
  store <2 x bfloat> %sum, ptr %a1, align 2
  ret ptr null
}
declare <2 x bfloat> @llvm.maximum.v2bf16(<2 x bfloat>, <2 x bfloat>)
!0 = !{!1}
!1 = distinct !{!1, !2}
!2 = distinct !{!2, i1 true, !"k"}"""  # noqa: E501
    program = rota.load(program_of(text, "wasm", {"x": "f32[2]"}, {"y": "bf16[2]"})[0])
    assert program(np.float32([1, 5])).tolist() == [4 + 3, 16 + 16]


def test_no_adrp_is_left_where_a_cortex_a53_may_get_it_wrong(tmp_path):
    count = 1500
    loads = "".join(
        f"%v{i} = load volatile i32, ptr @c{i}\n%s{i + 1} = add i32 %s{i}, %v{i}\n"
        for i in range(count)
    )
    text = "".join(f"@c{i} = internal constant i32 {i * i}\n" for i in range(count))
    text += f"define ptr @k(ptr %f) {{\nOPERANDS\n%s0 = add i32 0, 0\n{loads}"
    text += f"store i32 %s{count}, ptr %a0\nret ptr null\n}}"
    contents, code = program_of(text, "aarch64", {}, {"sum": "i32[]"})
    words = np.frombuffer(code.text, "<u4", code.kernels["k"]["size"] // 4)
    is_adrp, is_late = words & 0x9F000000 == 0x90000000, np.arange(words.size) % 1024 >= 1022
    assert 0 < count - is_adrp.sum() < 10 and not (is_adrp & is_late).any()
    (tmp_path / "p.rota").write_bytes(contents)
    assert json.loads(arm("run", tmp_path / "p.rota")[1])["sum"] == sum(i * i for i in range(count))


def test_wasms_own_conversions_are_exact(load):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    between = np.arange(2**19, dtype=np.uint32) << 13 | 1 << 12
    floats = np.concatenate([between - 1, between, between + 1, between << 3]).view(np.float32)

    def fn(halves, floats):
        return halves.astype(np.float32), floats.astype(np.float16)

    with np.errstate(over="ignore", invalid="ignore"):
        expected = fn(halves, floats)
    results = load(fn, halves, floats, cpu="wasm")(halves, floats)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs)).all()

    text = """define ptr @k(ptr %f) {
OPERANDS
  %x = load i64, ptr %a0
  %y = load i64, ptr %a1
  %high = call i64 @llvm.umulh.i64(i64 %x, i64 %y)
  store i64 %high, ptr %a2
  %float = load float, ptr %a0
  %short = fptrunc float %float to bfloat
  store bfloat %short, ptr %a3
  ret ptr null
}
declare i64 @llvm.umulh.i64(i64, i64)"""
    ports = {"x": "u64[]", "y": "u64[]"}, {"high": "u64[]", "short": "bf16[]"}
    program = rota.load(program_of(text, "wasm", *ports)[0])
    pairs = np.random.default_rng(0).integers(0, 2**64, (200, 2), np.uint64)
    for x, y in [
        *pairs,
        np.uint64([2**64 - 1] * 2),
        *np.uint64([[0x3F808000, 1], [0x3F818000, 1]]),
    ]:
        high, short = program(x, y)
        assert int(high) == int(x) * int(y) >> 64
        with np.errstate(invalid="ignore"):
            rounded = np.array([x]).view(np.float32)[0].astype(ml_dtypes.bfloat16)
        np.testing.assert_array_equal(np.float32(short), np.float32(rounded))


DIFFERENTIAL = """attention batched_export caches convolution convolution_layers extremes
    few_columns fft frames linalg live_rows long_sums matmul module_export ordinary_work
    padding_exported params_export primitives quantize reductions sized_export small_weights
    softmax sort straight_line straight_line_operations updates"""


@pytest.mark.long
@pytest.mark.parametrize("cpu", ["aarch64", "wasm"])
@pytest.mark.parametrize("name", DIFFERENTIAL.split())
def test_the_differential_tests_hold_there(cpu, name):
    arguments = ["-q", "--tb=short", "--also-for", cpu, f"tests/python/test_{name}.py"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-5000:]
