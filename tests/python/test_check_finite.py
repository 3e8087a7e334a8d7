"""The checking mode. JAX's own, which runs one operation at a time, says which line is right."""

import json
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from bench import library_workloads as workloads
from helpers import assert_same, command, join_file, normal, split_file
from marked_lines import line_of

LARGE = 100_000  # too many elements for straight-line code
WEIGHT = normal(128, 128) / 11


def complaint(program, *args):
    with pytest.raises(rota.CallError) as raised:
        program.call(*args, check_finite=True)
    return str(raised.value)


def line_by_jax(fn, *args):
    with (
        jax.disable_jit(),
        jax.debug_nans(True),
        jax.debug_infs(True),
        pytest.raises(FloatingPointError) as raised,
    ):
        fn(*map(jnp.asarray, args))
    file = fn.__code__.co_filename
    frame = [each for each in traceback.extract_tb(raised.tb) if each.filename == file][-1]
    return f"{Path(file).name}:{frame.lineno}"


def assert_passes(program, *args):
    assert_same(program.call(*args, check_finite=True), program(*args))


def between_products(x):
    y = jnp.abs(x @ WEIGHT) + 1
    y = jnp.log(y * x[0, 0])
    return jnp.sqrt(y @ WEIGHT)


def in_a_product(x):
    y = x * 1e19
    return jnp.tanh(y @ y.T)


def in_a_reduction(x):
    y = x - x.mean(axis=1, keepdims=True)
    scale = lax.rsqrt(jnp.sum(y * y, axis=1, keepdims=True))
    return y * scale


def in_a_loop(x):
    def turn(_, y):
        y = y[::-1] - 1
        return jnp.sqrt(y)

    return lax.fori_loop(0, 20, turn, x)


def in_a_branch(x):
    def root():
        return jnp.sqrt(x)

    return lax.cond(x[0] < 0, root, lambda: x + 1)


def in_a_factorization(x):
    a = x @ x.T - 9 * jnp.eye(len(x))
    return jnp.linalg.cholesky(a)


def in_half_precision(x):
    y = jnp.exp(x)
    return y + 1


def in_complex_numbers(x):
    y = jnp.exp(x)
    return jnp.fft.fft(y)


@pytest.mark.parametrize(
    ("fn", "x", "what"),
    [
        (between_products, -np.ones((64, 128), np.float32), "a NaN"),
        (in_a_product, normal(64, 128), "a"),
        (in_a_reduction, np.ones((300, 128), np.float32), "a"),
        (in_a_loop, np.full(LARGE, 50, np.float32), "a NaN"),
        (in_a_loop, np.full(3, 50, np.float32), "a NaN"),
        (in_a_branch, -np.ones(LARGE, np.float32), "a NaN"),
        (in_a_factorization, normal(40, 40), "a NaN"),
        (in_half_precision, np.full(LARGE, 20, np.float16), "an infinity"),
        (in_complex_numbers, np.full(4096, 200, np.complex64), "a"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_names_the_line_that_jax_does(load, fn, x, what):
    message = complaint(load(fn, x), x)
    assert message.startswith(f"{line_by_jax(fn, x)}:") and f" made {what}" in message


def test_the_message_and_the_state(load):
    def fn(total, x):
        with jax.named_scope("plant"):
            y = jnp.log(x)  # log
        y = y + 1  # add
        return total + 1, y

    x = np.ones((LARGE, 2), np.float32)
    program = load(fn, x, state=0)
    assert_passes(program, x)
    x[7, 1] = 0
    message = complaint(program, x)
    assert message == (
        f"{line_of(fn, 'log')} in plant: log made an infinity, "
        f"which shows at [7,1] in the step's f32[{LARGE},2]"
    )
    assert program.state == 2
    assert np.isinf(program(x)[7, 1]) and program.state == 3


def test_what_came_in_is_named_by_its_port(load):
    def fn(params, state, x, limits):
        return state, jnp.minimum(x * params["gain"] + state["bias"], limits["most"])

    one = np.ones(3, np.float32)
    program = load(fn, one, {"most": one}, params={"gain": one}, state={"bias": one})
    unlimited = {"most": one * np.inf}
    assert_passes(program, one, unlimited)
    assert complaint(program, [1, np.nan, 1], unlimited) == 'input "x" has a NaN at [1]'
    assert complaint(program, [1, 1, -np.inf], {"most": one}).startswith(
        'input "x" has an infinity at [2], and output "out"'
    )
    program.state = {"bias": [np.nan, 0, 0]}
    assert complaint(program, one, unlimited).startswith('state "state.bias" has a NaN at [0]')
    program.reset()
    program.set_params({"gain": [1, np.nan, 1]})
    assert complaint(program, one, unlimited).startswith('parameter "gain" has a NaN at [1]')


def test_packed_weights_are_named_as_a_suspect(load):
    program = load(lambda w, x: x @ w["w"], normal(64, 128), params={"w": WEIGHT})
    program.set_params({"w": WEIGHT * np.nan})
    assert 'unless "w" holds one' in complaint(program, normal(64, 128))


def masked_scores(x):
    scores = jnp.where(x > 0, x @ WEIGHT, -jnp.inf).at[:, 0].set(0)
    return scores, jax.nn.log_softmax(scores) + 1, jax.nn.softmax(scores) @ WEIGHT


def identities(x):
    least = lax.fori_loop(0, len(x), lambda i, m: jnp.minimum(m, x[i, 0]), jnp.inf)
    pooled = lax.reduce_window(x, -jnp.inf, lax.max, (2, 2), (1, 1), "SAME")
    return least, pooled, jnp.max(x, where=x > 9, initial=-jnp.inf), lax.cummax(x)


def written_nans(x):
    table = np.float32([np.nan, np.inf] * (x.shape[1] // 2))
    return jnp.sort(jnp.where(x > 0, x, jnp.nan)) * 2, x + table


def masked_nans(x):
    return jnp.where(x > 0, jnp.log(x), 0) + jnp.nan_to_num(jnp.sqrt(x))


def a_loop_that_never_turns(x):
    bits = jnp.sort(-jnp.abs(x).astype(np.int32) - 1)  # as floats these would be NaNs
    turn = lambda y: jnp.sin(y)[::-1] * jnp.cumsum(y, 1) + 1  # noqa: E731
    return lax.while_loop(lambda y: y[0, 0] > 99, turn, (bits * x)[:2, :3])


@pytest.mark.parametrize(
    ("fn", "shape"),
    [
        (masked_scores, (64, 128)),
        *(
            (fn, shape)
            for fn in (identities, written_nans, masked_nans)
            for shape in [(3, 4), (300, 128)]
        ),
        (a_loop_that_never_turns, (3, 4)),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_no_false_alarm(load, fn, shape):
    program, x = load(fn, normal(*shape)), normal(*shape)
    program(x * np.nan)  # leaves its scratch full of them
    assert_passes(program, x)


def test_a_nan_made_of_a_mask_is_found(load):
    def fn(x):
        scores = jnp.where(x > 0, x, -jnp.inf)
        return jax.nn.softmax(scores)  # here

    x = normal(64, 128)
    program = load(fn, x)
    assert_passes(program, x)
    x[5] = -1
    assert complaint(program, x).startswith(line_of(fn))


def slopes(t, y):
    rates = jnp.sort(jnp.diff(y, axis=0) / jnp.diff(t, axis=0))  # divide
    return jnp.sort(jnp.sqrt(rates))  # root


def test_padding_raises_no_alarm_and_takes_no_blame(load):
    t = np.arange(1, 1 + 16 * 256, dtype=np.float32).reshape(16, 256)
    program = load(slopes, t, t, shapes=["n, _", "n, _"], sizes={"n": 16})
    for rows in (3, 11, 16):
        program(t * np.nan, t * np.nan)  # stays in the padding
        assert_passes(program, t[:rows], t[:rows])
        program(t * 0, t * 0)
        assert_passes(program, t[:rows], t[:rows])
        assert complaint(program, t[:rows], -t[:rows]).startswith(line_of(slopes, "root"))
        assert complaint(program, t[:rows] * 0, t[:rows]).startswith(line_of(slopes, "divide"))


def test_a_padded_call_that_changes_the_state(load):
    def fn(total, x):
        y = jnp.sort(jnp.log(x))  # here
        return total + y.sum(), None

    program = load(fn, normal(16, 64), state=np.float32(0), shapes=["n, _"], sizes={"n": 16})
    x = np.full((3, 64), np.e, np.float32)
    program.call(x, check_finite=True)
    assert complaint(program, -x).startswith(line_of(fn))
    assert program.state == pytest.approx(3 * 64)


def test_an_iterative_request(tmp_path):
    def step(state):
        x, error = state
        y = jnp.log(x)  # here
        return (y, jnp.minimum(error, y)), y, y > 1

    path = tmp_path / "f.rota"
    rota.export_iterative(
        lambda x: (x, jnp.float32(jnp.inf)), step, np.float32(9), path=path, batch=(4,), check=False
    )
    program = rota.load(path)
    assert_passes(program, 100)
    assert complaint(program, 2).startswith(line_of(step))
    assert "limit of steps" in command("run", path, 2, "--check-finite", "-m", 2, status=1)
    assert line_of(step) in command("run", path, 2, "--check-finite", "-m", 3, status=1)


def test_frames(tmp_path):
    def part(state, index):
        return jnp.sqrt(state - index + jnp.zeros((2, 16)))  # here

    path = tmp_path / "f.rota"
    rota.export_frames(lambda _, x: x, part, np.float32(9), np.float32(9), parts=4, path=path)
    program = rota.load(path)
    assert_passes(program, 5)
    assert complaint(program, 1.5).startswith(f"part 2: {line_of(part)}")


def test_the_command(export):
    def fn(x):
        return jnp.sqrt(x)  # here

    path = export(fn, normal(2), batch=(4,))
    assert json.loads(command("run", path, "[4, 9]", "--check-finite")) == {"out": [2, 3]}
    assert json.loads(command("run", path, "[4, -9]")) == {"out": [2, "NaN"]}
    said = command("run", path, "[4, -9]", "--check-finite", status=1)
    assert said.startswith(f"rota: {line_of(fn)}: sqrt made a NaN")
    said = command("run", path, "[[1, 4], [4, -9], [9, 9], [NaN, 0]]", "--check-finite", status=1)
    assert [line.split(": ")[1] for line in said.splitlines()] == ["request 1", "request 3"]
    resident = rota.load(path, backend="thread")
    with resident, pytest.raises(rota.InputError, match="without backend="):
        resident.call([4, 9], check_finite=True)


def test_a_program_without_sources_or_types(export):
    x = -np.ones(LARGE, np.float32)
    manifest, data = split_file(export(lambda x: jnp.sqrt(x), x))
    (step,) = manifest["entries"][0]["steps"]
    del manifest["sources"], step["source"]
    step.pop("tape", None)
    assert complaint(rota.load(join_file(manifest, data)), x).startswith(
        f'kernel "{step["kernel"]}" made'
    )
    step["outputs"][0]["type"] = f"u8[{4 * LARGE}]"
    assert complaint(rota.load(join_file(manifest, data)), x).startswith(
        'output "out" has a NaN at [0]'
    )


@pytest.mark.long
@pytest.mark.parametrize("make", [workloads.flax_cnn, workloads.diffrax_solve, workloads.mjx_step])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_libraries_raise_no_false_alarm(load, make):
    work = make()
    assert_passes(load(work.closed, *work.args), *work.args)
