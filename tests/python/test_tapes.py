"""The checking mode inside straight-line code, where a tape gives the very operation."""

import contextlib
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import command, join_file, normal, split_file, steps_of
from marked_lines import line_of
from rota._xla.scalar import tape
from rota._xla.scalar.operators import OPERATORS
from test_check_finite import assert_passes, complaint, line_by_jax


def taped(path):
    return [step for step in steps_of(path) if "tape" in step]


def load_as_one_kernel(export, fn, *args, **options):
    path = export(fn, *args, **options)
    assert len(steps_of(path)) == len(taped(path)) == 1
    return rota.load(path)


def plant(x):
    a = jnp.log(x[0])
    b = jnp.sqrt(x[1])
    c = 1 / x[2]
    d = jnp.exp(x[3])
    e = jnp.arcsin(x[4])
    f = x[5] * x[5]
    g = x[6] ** x[4]
    h = jnp.concatenate([jnp.stack([a, b, c]), jnp.stack([d, e, f, g])])
    return jnp.concatenate([h[::-1] * h.sum(), jnp.pad(h, 1)])


def test_each_operation_is_told_from_the_others(export):
    good = np.full(7, 0.5, np.float32)
    program = load_as_one_kernel(export, plant, good)
    assert_passes(program, good)
    for index, value, words in [
        (0, -1, "log made a NaN"),
        (0, 0, "log made an infinity"),
        (1, -1, "sqrt made a NaN"),
        (2, 0, "div made an infinity"),
        (3, 100, "exp made an infinity"),
        (4, 2, "asin made a NaN"),
        (5, 1e30, "mul made an infinity"),
        (6, -1, "pow made a NaN"),
    ]:
        x = good.copy()
        x[index] = value
        assert complaint(program, x).startswith(f"{line_by_jax(plant, x)}: {words}")


def test_what_is_masked_or_written_is_not_blamed(export):
    def fn(x, y):
        safe = jnp.where(x > 0, jnp.log(x), 0) + jax.nn.sigmoid(100 * x)
        written = jnp.where(x > 0, x, jnp.inf)
        ratio = safe / y  # here
        return jnp.hstack([written, ratio[::-1], *(safe[i] * safe[i - 1] for i in range(8))])

    x, y = np.float32([1, -2, 3, -4, 5, 6, -7, 8]), np.ones(8, np.float32)
    program = load_as_one_kernel(export, fn, x, y)
    assert_passes(program, x, y)
    y[2] = 0
    assert complaint(program, x, y) == (
        f"{line_of(fn)}: div made an infinity, which shows at [13] in the step's f32[24]"
    )


def test_a_gradient_is_blamed_on_the_line_that_it_differentiates(export):
    def cost(x):
        y = jnp.sin(x)
        size = jnp.linalg.norm(y)  # here
        return size + jnp.sum(y[1:] * y[:-1])

    program = load_as_one_kernel(export, jax.hessian(cost), normal(4))
    assert_passes(program, normal(4))
    assert re.match(f"{line_of(cost)}: \\w+ under autodiff made", complaint(program, np.zeros(4)))


def test_a_factorization_that_fails(export):
    def fn(a, b):
        lower = jnp.linalg.cholesky(a @ a.T + b)  # here
        return jnp.log(jnp.diag(lower)).sum()

    a, b = normal(3, 3), np.eye(3, dtype=np.float32)
    program = load_as_one_kernel(export, fn, a, b)
    assert_passes(program, a, b)
    assert complaint(program, a, -99 * b).startswith(f"{line_of(fn)}: cholesky made a NaN")


def rollout(start, inputs):
    def turn(state, u):
        height, speed = state
        speed = speed + u * jnp.log(height)
        height = height + jnp.sqrt(speed) - 2
        return jnp.stack([height, speed]), jnp.stack([1 / u, height])

    return lax.scan(turn, start, inputs)


def until_small(x, _):
    def turn(state):
        index, table = state
        value = jnp.sqrt(table[index])
        value = jnp.log(value)
        value += table[index + 1] + 0 * jnp.sin(value) * jnp.cos(value)  # worth writing out
        return index + 1, lax.dynamic_update_index_in_dim(table, value, index + 1, 0)

    return lax.while_loop(lambda s: s[0] < x[-1], turn, (0, x))[1]


@pytest.mark.parametrize(
    ("fn", "good", "bad"),
    [
        (rollout, [5, 9], [([50, 1], 1e-4), ([50, 1], -1e-2), ([5, 9], 0)]),
        (until_small, [9] * 40, [([9] * 20 + [-9] * 19 + [30], 0), ([1, 0] + [9] * 38, 0)]),
    ],
)
def test_a_kernel_that_is_a_loop(export, fn, good, bad):
    ones = np.ones(200, np.float32)
    path = export(fn, np.float32(good), ones)
    assert [step for step in taped(path) if "locals" in step["tape"]]
    program = rota.load(path)
    assert_passes(program, good, ones)
    lines = set()
    for start, scale in bad:
        lines.add(line := line_by_jax(fn, np.float32(start), ones * scale))
        assert re.match(rf"{line}: \w+ made", complaint(program, start, ones * scale))
    assert len(lines) == len(bad)


def test_a_nan_that_one_kernel_hands_to_the_next(export):
    def fn(x, uses):
        angle = jnp.sin(x[::-1]) + jnp.roll(x, 1).sum()
        first = jnp.log(x + 5) * angle  # log
        second = jnp.sqrt(x + 3) * angle  # sqrt
        far = jnp.sort(jnp.concatenate([angle, jnp.cumsum(angle)]))
        chosen = jnp.where(uses[0], first, 0) + jnp.where(uses[1], second, 0)
        return jnp.concatenate([chosen * far[:6], far[::-1].cumsum()]), (first > 0) & (second > 0)

    x = np.full(6, -9, np.float32)
    path = export(fn, x, np.ones(2, bool))
    assert [s for s in taped(path) if any(o["type"].startswith("u8") for o in s["inputs"])]
    program = rota.load(path)
    assert_passes(program, x, [False, False])
    assert complaint(program, x, [True, False]).startswith(f"{line_of(fn, 'log')}: log made")
    assert complaint(program, x, [False, True]).startswith(f"{line_of(fn, 'sqrt')}: sqrt made")


def test_padding_inside_a_kernel(export):
    def fn(t, y):
        rates = jnp.diff(y) / jnp.diff(t)  # divide
        return rates, jnp.sqrt(rates) + jnp.sum(jnp.sin(t)) + jnp.max(y)  # root

    t = np.arange(1, 9, dtype=np.float32)
    path = export(fn, t, t, shapes=["n", "n"], sizes={"n": 8})
    assert "tape" in split_file(path)[0]["entries"][-1]["steps"][0]
    program = rota.load(path)
    program(t * 0, t * 0)
    assert_passes(program, t[:6], t[:6])
    assert complaint(program, t[:6], -t[:6]).startswith(f"{line_of(fn, 'root')}: sqrt made")
    assert complaint(program, t[:6] * 0, t[:6]).startswith(f"{line_of(fn, 'divide')}: div made")


def of_floats(x):
    y = x[::-1]
    return [
        *(
            f(x)
            for f in (jnp.sin, jnp.cos, jnp.tan, jnp.tanh, jnp.exp, jnp.expm1, jnp.cbrt, lax.erf)
        ),
        *(f(x) for f in (jnp.floor, jnp.ceil, jnp.rint, lax.round, jnp.sign, jnp.abs, jnp.arctan)),
        *(f(jnp.abs(x) + 1) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.arccosh)),
        *(f(x, y) for f in (lax.max, lax.min, lax.rem, lax.atan2, lax.div, lax.sub, lax.mul)),
        *(f(x, y) for f in (lax.lt, lax.le, lax.gt, lax.eq, lax.ne)),
        *((x * 1e3).astype(dtype) for dtype in (np.int8, np.uint8, np.int32, np.uint32)),
        -x,
        jnp.cos(jnp.outer(x, jnp.arange(30) / 99)).sum(1),  # makes it worth writing out
        lax.bitcast_convert_type(x.astype(np.float32), np.int32) >> 12,
        x[jnp.argmax(y) - jnp.arange(2)],
    ]


def of_integers(x):
    a, b = (x * 30).astype(np.int32), (x[::-1] * 3).astype(np.int32)
    found = []
    for dtype in (np.int8, np.uint16, np.int32, np.uint32):
        p, q = a.astype(dtype), b.astype(dtype)
        found += [f(p, q) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min)]
        found += [f(p, q) for f in (lax.shift_left, lax.shift_right_arithmetic, lax.lt, lax.ge)]
        found += [lax.shift_right_logical(p, q), p & q, p | q, p ^ q, ~p, -p, jnp.abs(p)]
    return [each % 251 if each.dtype != bool and each.dtype != np.int8 else each for each in found]


@pytest.mark.parametrize(
    ("compute", "x64"), [(of_floats, False), (of_floats, True), (of_integers, False)]
)
def test_a_replay_computes_what_jax_does(export, compute, x64):
    """The line that is blamed tells which way the replay went."""

    def values(x):
        return jnp.concatenate([each.astype(x.dtype) for each in compute(x)])

    def fn(x, expected, negative):
        is_right = jnp.abs(values(x) - expected) <= 1e-5 * jnp.abs(expected)
        right = jnp.sqrt(negative)  # right
        wrong = jnp.log(negative)
        return jnp.where(is_right.all(), right, wrong)

    with jax.enable_x64(x64):
        x = np.array([-2.5, 0.3, 1.5, -0.7, 3.25], float if x64 else np.float32)
        expected = np.asarray(values(jnp.asarray(x)))
        program = load_as_one_kernel(export, fn, x, expected, x[0])
    assert complaint(program, x, expected, -1).startswith(f"{line_of(fn, 'right')}: sqrt made")
    assert ": log made" in complaint(program, x * 1.1, expected, -1)


def three_lines(x, y):
    a = jnp.log(x + 1)
    b = jnp.sqrt(y - a)
    return a * b / x


def rearranged(x, y):
    a = jnp.sqrt(jnp.flip(x, 1)[:, 1::2].T + 1)
    b = jnp.log(jnp.pad(y[2:, :-4], ((1, 1), (2, 2)), constant_values=2) * jnp.arange(1, 201))
    c = 1 / jnp.concatenate([x[:, :50], y[:, 50:100]], axis=1)
    return a.reshape(300, 100) + b[:, ::2] + c


def summed(x, y):
    a = jnp.log(x.reshape(-1, 4))
    b = jnp.sqrt(y.reshape(-1, 4))
    return (a * b).max(1) + 1


def in_place(x, y):
    z = jnp.sort(x * y)
    a = jnp.log(z + 1)
    b = jnp.sqrt(a)
    return jnp.sort(b)


@pytest.mark.parametrize(
    ("fn", "shape", "changes"),
    [
        (three_lines, (3,), [(0, 1, -2), (1, 1, -1), (0, 2, 0)]),
        (three_lines, (300, 200), [(0, 40000, -2), (1, 59999, -1), (0, 2, 0)]),
        (rearranged, (300, 200), [(0, 20198, -9), (1, 30150, -1), (0, 4003, 0)]),
        (summed, (12,), [(0, 5, -1), (1, 10, -1)]),
        (in_place, (300, 200), [(0, 777, -9), (0, 778, -0.1)]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fusion_of_xlas_has_a_tape_too(export, fn, shape, changes):
    """Each change is to an element of one argument."""
    good = np.stack([np.full(shape, 2, np.float32), np.full(shape, 5, np.float32)])
    path = export(fn, *good, straight_line=False)
    assert taped(path)
    program, lines = rota.load(path), set()
    assert_passes(program, *good)
    for argument, element, value in changes:
        bad = good.copy()
        bad[argument].flat[element] = value
        lines.add(line := line_by_jax(fn, *bad))
        assert re.match(rf"{line}: \w+ made", complaint(program, *bad))
    assert len(lines) == len(changes)


def test_a_fusion_tells_its_mask_from_what_it_made(load):
    def fn(x):
        return jnp.where(x < 9, jnp.log(x), -jnp.inf)  # here

    program = load(fn, normal(1000))
    x = np.linspace(1, 20, 1000, dtype=np.float32)
    assert_passes(program, x)
    x[-1] = 0
    assert complaint(program, x).startswith(f"{line_of(fn)}: log made an infinity")


def test_a_tape_has_every_operator():
    assert OPERATORS.keys() == tape.OPERATORS_ON_TAPE


def test_bench_and_inspect_share_a_kernel_among_its_lines(export):
    def fn(x):
        y = jnp.sin(jnp.outer(x, x)).sum(0)  # dear
        return jnp.concatenate([y[::-1] + 1, jnp.pad(x, 1)])  # cheap

    path = export(fn, normal(6))
    found = json.loads(command("bench", path, "-n", 2000, "--json"))
    (step,), (dear, cheap) = found["steps"], found["lines"]
    assert [f"{e['file']}:{e['line']}" for e in (dear, cheap)] == [
        line_of(fn, m) for m in ("dear", "cheap")
    ]
    assert dear["is_estimate"] and dear["ns"] > 10 * cheap["ns"]
    assert dear["ns"] + cheap["ns"] == pytest.approx(step["ns"], rel=1e-6)
    assert "~ is an estimate" in command("bench", path, "-s", 0.01)
    assert re.search(rf"about +\d+%  {line_of(fn, 'dear')}", command("inspect", path))


@pytest.mark.long
def test_past_the_limit_the_steps_lines_are_named(export):
    def fn(x):
        y = jnp.log(x)  # here
        for _ in range(tape.MOST_TAPE_TERMS // 48):
            y = jnp.roll(y, 1) * y[0] + x
        return jnp.where(x > 9, jnp.inf, y)

    x = np.ones(32, np.float32)
    path = export(fn, x)
    assert [step for step in steps_of(path) if "shares" in step] and not taped(path)
    program = rota.load(path)
    assert_passes(
        program, np.r_[x[1:], 1].astype(np.float32) + np.eye(32, dtype=np.float32)[-1] * 9
    )
    assert complaint(program, -x).startswith(f"{line_of(fn)}: log, or another line")


@pytest.fixture(scope="module")
def with_tape(tmp_path_factory):
    """Gives the file's bytes with another tape."""
    path = tmp_path_factory.mktemp("tape") / "f.rota"
    rota.export(plant, normal(7), path=path, check=False)
    manifest, data = split_file(path)
    (step,) = manifest["entries"][0]["steps"]
    own = step["tape"]
    start = own["code"]["offset"]

    def make(code, **keys):
        step["tape"] = own | {"code": {"offset": len(data), "size": len(code)}, **keys}
        return join_file(manifest, data + bytes(code))

    make.code = data[start : start + own["code"]["size"]]
    return make


@pytest.mark.parametrize(
    ("code", "keys", "message"),
    [
        ([30], {}, "wrong after"),  # no such opcode
        ([5], {}, "wrong after"),  # cut short
        ([5, *[255] * 10, 1], {}, "wrong after"),  # too long a number
        ([5, 0, 14, 1, 2], {}, "wrong after term 2"),  # before the first term
        ([5, 0, 4, 1, 0, 0, 1, 130], {}, "wrong after term 1"),  # a repeat, past the last term
        ([0, 36, 7, 0, 0, 0, 232], {}, "wrong after term 8"),  # and past the input
        ([0, 34], {}, "wrong after"),  # no such type
        ([1, 99], {}, "wrong after"),  # no such source
        ([8, 99, 0, 0], {}, "wrong after"),  # no such function
        ([0, 36, 7, 0, 7, 0], {}, "wrong after"),  # past the input
        ([7, 2, 1, 0], {"locals": 15}, "wrong after"),  # past the locals
        ([4, 3, 0, 0, 0], {"locals": 8}, "wrong after"),  # no such operand
        ([], {"functions": ["malloc"]}, "none of libm's"),
        ([], {"locals": tape.MOST_TAPE_LOCALS + 1}, "past the limit"),
        ([5, 0] * (tape.MOST_TAPE_TERMS + 1), {}, "past the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_tape_is_refused(with_tape, code, keys, message):
    with pytest.raises(rota.LoadError, match=message):
        rota.load(with_tape(code, **keys))


def test_a_damaged_tape_is_refused_or_harmless(with_tape):
    random, loaded = np.random.default_rng(0), 0
    for _ in range(1500):
        code = bytearray(with_tape.code)
        code[random.integers(len(code))] = random.choice([*range(40), *range(128, 256, 7)])
        try:
            program = rota.load(with_tape(code, locals=16))
        except rota.LoadError:
            continue
        loaded += 1
        x = np.full(7, -1, np.float32)
        with contextlib.suppress(rota.CallError):
            program.call(x, check_finite=True, timeout=0.002)
        np.testing.assert_array_equal(x, -1)
    assert loaded > 100


def test_a_wasm_target_is_checked_too(export):
    x = np.full(7, 0.5, np.float32)
    path = export(plant, x, cpu="wasm")
    x[1] = -1
    said = command("run", path, json.dumps(x.tolist()), "--check-finite", status=1)
    assert said.startswith(f"rota: {line_by_jax(plant, x)}: sqrt made a NaN")


@pytest.mark.parametrize("index", [np.int32(7), np.int32([0, 7])])
def test_an_index_out_of_range_is_blamed_for_its_nan(load, index):
    def fn(table, at):
        taken = jnp.take(table, at)  # take
        return 2 * taken

    table = np.float32([1, 2, 3])
    said = complaint(load(fn, table, index), table, index)
    assert said.startswith(f"{line_of(fn, 'take')}: gather made a NaN")
