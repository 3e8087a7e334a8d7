"""A loop whose end depends on data gives JAX's bits, and stops when it is told to."""

import contextlib
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import (
    SAME_OPTIONS,
    assert_same,
    command,
    join_file,
    ops_of,
    python,
    split_file,
    steps_of,
)
from serving import until

NAN = np.float32("nan")


def root(a):
    """Newton's method, which a NaN keeps from ever ending."""
    return lax.while_loop(lambda x: ~(abs(x * x - a) <= 1e-6 * a), lambda x: (x + a / x) / 2, a)


def creep(a):
    """Takes millions of turns, so it runs out of fuel many times."""
    return lax.while_loop(lambda s: ~(s[0] >= a), lambda s: (s[0] + 1, s[1] * 3 + 1), (0.0, 0))


def count(bounds):
    return lax.fori_loop(bounds[0], bounds[1], lambda i, total: total * 3 + i, 1)


def twice(a):
    return lax.while_loop(lambda s: ~(s > a), lambda s: s + root(s) + root(s + 1), 1.0)


# A function, an input on which it ends, and one on which it would take years.
LOOPS = {
    "Newton": (root, 2.0, NAN),
    "long": (creep, 3e6, NAN),
    "in a scan": (
        lambda xs: lax.scan(lambda c, x: (root(x + c / 9),) * 2, 1.0, xs)[1],
        np.linspace(1, 9, 50_000, dtype="f4"),
        np.full(50_000, NAN),
    ),
    "in a scan too long to finish": (
        lambda a: lax.cond(
            a > 0,
            root,
            lambda a: lax.fori_loop(
                0, 2**31 - 1, lambda _, x: lax.fori_loop(0, 2**31 - 1, lambda _, y: root(y), x), a
            ),
            a,
        ),
        2.0,
        NAN,
    ),
    "around short loops": (twice, 1e7, NAN),
    "around a fixed loop": (
        lambda a: lax.while_loop(
            lambda s: ~(s > a), lambda s: lax.fori_loop(0, 100_000, lambda _, x: x + 1e-3, s), 0.0
        ),
        500.0,
        NAN,
    ),
    "in a branch": (
        lambda a: lax.fori_loop(
            0, 9000, lambda i, s: lax.switch(i % 3, [root, jnp.abs, lambda v: v + 3], s), a
        ),
        2.0,
        NAN,
    ),
    "in a test": (
        lambda a: lax.while_loop(lambda s: ~(root(s) > 99), lambda s: s + 1, a),
        2.0,
        NAN,
    ),
    "around a test's loop": (
        lambda a: lax.while_loop(lambda s: ~(root(s % 9 + 1) + s > a), lambda s: s + 1, 0.0),
        9e4,
        NAN,
    ),
    "in a composite": (lax.composite(root, "my.root"), 2.0, NAN),
    "the same loop twice": (lambda a: root(a) + 2 * root(a), 2.0, NAN),
    "beside a remainder of NaN": (
        lambda a: (root(a), jnp.fmod(a * NAN, 3), jnp.fmod(a, 0.3)),
        2.0,
        NAN,
    ),
    **{
        f"{size} at once": (
            jax.vmap(root),
            np.linspace(1, 9e6, size, dtype="f4"),
            np.full(size, NAN),
        )
        for size in (4, 32, 3000)
    },
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gives_jaxs_bits_and_stops_at_a_deadline(load, name):
    fn, good, bad = LOOPS[name]
    program = load(fn, good, cpu="native")
    expected = jax.jit(fn, compiler_options=SAME_OPTIONS)(good)
    with pytest.raises(rota.DeadlineError):
        program.call(bad, timeout=0.01)
    assert_same(program.call(good, timeout=600), expected)
    assert_same(program(good), expected)


def test_a_counted_loop_ends_at_its_bound_wherever_that_is(load):
    program, reference = load(count, np.int32([0, 1])), jax.jit(count)
    top = 2**31 - 1
    for bounds in (
        [0, 0],
        [5, -5],
        [0, 1],
        [-70_000, 70_000],
        [top - 9000, top],
        [-top - 1, 9 - top],
    ):
        assert program(bounds) == reference(np.int32(bounds))
    for turns in range(2700, 5600):  # around the ends of its first fuel
        assert program([0, turns]) == reference(np.int32([0, turns]))
    with jax.enable_x64():
        endless = load(count, np.int64([0, 1]))
    with pytest.raises(rota.DeadlineError):
        endless.call([-(2**62), 2**62], timeout=0.01)


COUNTERS = {
    "down": (lambda s, n: s[0] > n, -1),
    "down to a constant": (lambda s, n: s[0] > -(2**31), -1),
    "up, or until something else": (lambda s, n: (s[1] % 30011 != 7) & (s[0] < n), 1),
    "up, or while something else": (lambda s, n: (s[1] % 5 != 0) | (s[0] < n), 1),
    "up to and with": (lambda s, n: s[0] <= n, 1),
    "by twos": (lambda s, n: s[0] < n, 2),
}


@pytest.mark.parametrize("name", COUNTERS)
def test_a_loop_with_a_counter_takes_just_its_turns(load, name):
    test, step = COUNTERS[name]

    def fn(start, n):
        def turn(s):
            return s[0] + step if step > 0 else s[0] - 1, s[1] * 3 + s[0]

        return lax.while_loop(lambda s: test(s, n), turn, (start, 1))

    program = load(fn, 0, 0)
    for low, high in ((0, 0), (0, 1), (0, 90_001), (-(2**31), 50_000 - 2**31)):
        args = (low, high) if step > 0 else (high, low)
        if "constant" not in name or low < 0:
            assert_same(program(*args), jax.jit(fn)(*args))


def test_state_in_place_does_not_keep_a_loop_from_stopping(export):
    path = export(lambda total, a: (total + root(a), total), 4.0, state=0.0, in_place=True)
    with pytest.raises(rota.MapDeadlineError):
        rota.load(path).map([4, NAN], timeout=0.01)
    assert "deadline" in command("run", path, "[NaN]", "--timeout=0.01", status=1)
    source = """
        import signal, sys, threading, time, rota
        program = rota.load(sys.argv[1])
        clock = time.pthread_getcpuclockid(threading.get_ident())
        def interrupt(after):
            while time.clock_gettime(clock) < after:  # only the call can use that much CPU time
                pass
            signal.raise_signal(signal.SIGINT)
        for handler in (signal.default_int_handler, lambda *_: None):
            signal.signal(signal.SIGINT, handler)
            try:
                threading.Thread(target=interrupt, args=[time.clock_gettime(clock) + 0.1]).start()
                program(float("nan"))
            except (KeyboardInterrupt, rota.CallError) as error:
                print(type(error).__name__)
    """
    assert python(source, path).split() == ["KeyboardInterrupt", "StoppedError"]


def test_a_remainder_in_f64_is_still_a_remainder(load):
    def fn(a, b):
        return lax.while_loop(lambda s: s[1] > 0.5, lambda s: (s[1], jnp.fmod(s[0], s[1])), (a, b))

    with jax.enable_x64():
        program = load(fn, 1.0, 1.0)
    assert program.call(1071.0, 462.0, timeout=600)[0] == 21
    assert np.isnan(program.call(np.nan, 2.0, timeout=600)[1])


def test_polling_keeps_a_small_loop_in_one_kernel(export):
    for fn, example in ((root, 2.0), (jax.vmap(root), np.ones(32, "f4"))):
        assert "while" not in ops_of(export(fn, example))


def test_a_loop_with_an_idle_input_stays_in_one_kernel(export):
    def fn(a, idle):
        return lax.while_loop(lambda s: ~(s[0] < 1), lambda s: (s[0] / 2, s[1] + 1), (a, idle))[0]

    assert any("polls" in step for step in steps_of(export(fn, 8.0, 1.0)))


def test_a_fixed_loop_polls_only_if_asked(export):
    def fn(x):
        return lax.fori_loop(
            0, 2**31 - 1, lambda _, y: lax.fori_loop(0, 999, lambda _, z: jnp.cos(z), y), x
        )

    assert not any("polls" in step for step in steps_of(export(fn, 1.0)))
    with pytest.raises(rota.DeadlineError):
        rota.load(export(fn, 1.0, interruptible=True)).call(1.0, timeout=0.01)


def test_a_loop_stops_even_if_only_xla_could_drop_its_sort(load):
    def fn(a):
        def turn(s):
            return s[0] / 2, jnp.sort(s[1] * s[0])

        x, unused = lax.while_loop(lambda s: ~(s[0] < 1), turn, (a, jnp.arange(4.0) * a))
        return lax.select(True, x, unused[0])

    program = load(fn, 8.0)
    assert program(8.0) == 0.5
    with pytest.raises(rota.DeadlineError):
        program.call(NAN, timeout=0.01)


@pytest.mark.parametrize("options", [{}, {"invariant": True}])
def test_a_map_stops(load, options):
    program = load(root, 2.0, batch=(4,), **options)
    with pytest.raises(rota.MapDeadlineError):
        program.map([4, NAN, 9], timeout=0.01)
    assert program.map([4, 9]).round(3).tolist() == [2, 3]


def test_a_worker_is_not_killed_and_keeps_its_state(export):
    path = export(lambda total, a: (total + root(a), total), 4.0, state=0.0)
    with rota.load(path, backend="process") as program:
        program(4.0)
        with pytest.raises(rota.DeadlineError):
            program.call(NAN, timeout=0.01)
        assert program(9.0) == pytest.approx(2)
        assert program.stats()["spawns"] == 1


def test_a_kernel_that_polls_is_one_workgroup(export):
    manifest, data = split_file(export(root, 2.0))
    (step,) = (step for step in manifest["entries"][0]["steps"] if "polls" in step)
    step["grid"] = [2]
    with pytest.raises(rota.LoadError, match="must be one workgroup"):
        rota.load(join_file(manifest, data))


@pytest.mark.parametrize("ending", ["its timeout", "a hang-up", "the program's timeout"])
def test_a_nan_costs_a_served_batch_only_its_own_answer(export, serve, ending):
    path = export(root, 2.0, batch=(1, 2))
    is_programs = ending == "the program's timeout"
    server = serve(path, "--linger=60", f"--timeout={0.05 if is_programs else 600}")
    route = f"/v2/models/{path.stem}/generate"
    parameters = {"timeout": 500_000} if ending == "its timeout" else {}
    poisoned, innocent = server.connect(), server.connect()
    innocent.request("POST", route, json.dumps({"a": 9}))
    until(lambda: server.program(path.stem)["queued"] == 1)  # it lingers for company
    poisoned.request("POST", route, json.dumps({"a": "NaN", "parameters": parameters}))
    if ending == "a hang-up":
        until(lambda: server.program(path.stem)["steps"] > 0)
    else:
        assert poisoned.getresponse().status == 503
    poisoned.close()
    with contextlib.closing(innocent):
        assert json.load(innocent.getresponse())["out"] == pytest.approx(3)
    facts = server.program(path.stem)
    assert facts["crashes"] == 0 and facts["stepped_rows"] > facts["steps"]
