"""rota.load: conversions, threads, signals and forks."""

import concurrent.futures
import ctypes
import os
import sys
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from helpers import assert_same, build, normal, python


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    path = tmp_path_factory.mktemp("echo") / "echo.rota"
    rota.export(
        lambda x, n: (x + 0.5, n + 1),
        np.zeros((2, 3), np.float32),
        np.zeros(2, np.int32),
        path=path,
    )
    return path


GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
PAIR = np.int32([1, 2])


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "change",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        jnp.asarray,
        unaligned,
        memoryview,
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: a.astype(np.float64),
        lambda a: a.astype(np.int64),
        lambda a: np.repeat(a, 2, -1)[..., ::2],
    ],
)
def test_arrays_in_any_form(echo, change):
    assert_same(rota.load(echo)(change(GRID), change(PAIR)), (GRID + 0.5, PAIR + 1))


@pytest.mark.parametrize(
    ("x", "n", "message"),
    [
        (GRID.T.copy(), PAIR, r'input "x": expected f32\[2,3\], got f32\[3,2\]'),
        (np.zeros(6), PAIR, r'input "x": expected f32\[2,3\], got f64\[6\]'),
        (GRID.astype(np.int32), PAIR, r"expected f32\[2,3\], got i32\[2,3\]"),
        (GRID, PAIR.astype(np.float32), r"expected i32\[2\], got f32\[2\]"),
        (GRID + 0j, PAIR, r"got c64"),
        (np.full((2, 3), 1e39), PAIR, r"1e\+39 is out of range for f32"),
        (np.full((2, 3), 2**24 + 1), PAIR, "cannot be held exactly"),
        (GRID, [1, 2**31], '"n": 2147483648 is out of range for i32'),
        (GRID, np.uint64([1, 2**64 - 1]), "out of range"),
        (GRID, [1, 0.5], "0.5 is not a whole number"),
        (GRID, [1, np.nan], "nan is not a whole number"),
        (GRID, None, "got NoneType"),
        ("text", PAIR, "got str"),
        ([[1], [1, 2]], PAIR, 'input "x"'),
    ],
)
def test_wrong_arrays_are_named(echo, x, n, message):
    with pytest.raises(rota.InputError, match=message):
        rota.load(echo)(x, n)


def test_results_are_the_callers_own(load):
    x = normal(200, 200)
    program = load(lambda x: x, x)
    first, second = program(x), program(x + 1)
    first += 1
    assert_same([first, x], [second, normal(200, 200)])


def test_loading_from_bytes_and_stats(echo):
    program = rota.load(echo.read_bytes())
    program(GRID, PAIR)
    assert program.stats() == {"calls": 1, "failures": 0, "instances": 1, "threads": 1}
    assert program.state is None


def test_bad_files_raise_load_error(echo, tmp_path):
    for source, message in [
        (tmp_path / "absent", "No such file"),
        (echo.read_bytes()[:-1], "truncated"),
        (__file__, "not a Rota program"),
    ]:
        with pytest.raises(rota.LoadError, match=message):
            rota.load(source)


def test_loading_needs_numpy_alone(echo):
    source = """
        import sys
        sys.modules.update(dict.fromkeys(["jax", "jaxlib", "ml_dtypes", "google", "iced_x86"]))
        import numpy as np, rota
        print(rota.load(sys.argv[1])(np.zeros((2, 3)), [1, 2])[1])
        try:
            rota.export(abs, 1.0, path="unused")
        except rota.ExportError as error:
            print(error)
    """
    assert (
        python(source, echo)
        == "[2 3]\nexporting needs jax and iced_x86: pip install 'rota[export]'\n"
    )


def test_calls_leak_no_references(echo):
    program, wide = rota.load(echo), GRID.astype(float)
    before = [sys.getrefcount(value) for value in (GRID, PAIR, wide, GRID.dtype)]
    for _ in range(100):
        program(GRID, PAIR), program(wide, PAIR)
        with pytest.raises(rota.InputError):
            program(GRID, GRID)
    assert [sys.getrefcount(value) for value in (GRID, PAIR, wide, GRID.dtype)] == before


def test_threads_get_their_own_answers(load):
    weight = normal(256, 256)
    program = load(lambda x: jnp.tanh(x @ weight) @ weight, normal(64, 256))
    inputs = [normal(64, 256, seed=seed) for seed in range(8)] * 25
    expected = [program(x) for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert_same(list(threads.map(program, inputs)), expected)


def test_threads_take_turns_at_state(load):
    program = load(lambda state: (state + 1, state[0]), state=np.zeros(200_000, np.int32))
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert sorted(map(int, threads.map(lambda _: program(), range(400)))) == list(range(400))


@pytest.fixture
def meeting(tmp_path):
    """A program with state, whose call sets the word at an address to 1 and waits for a 2."""
    source = """
        const char *meet(const rota_kernel_frame *frame) {
            volatile int *word = *(int **)frame->args[0].data;
            for (*word |= 1; *word < 2;) {}
            return 0;
        }
    """
    steps = [{"op": "kernel", "kernel": "meet", "inputs": ["word"], "outputs": ["s"]}]
    return build(
        tmp_path,
        source,
        {
            "inputs": [{"name": "word", "type": "u64[]"}],
            "state": [{"name": "s", "type": "i32[]"}],
            "steps": steps,
        },
    )


def test_a_long_call_releases_the_gil_and_a_waiting_one_can_time_out(meeting):
    program, word = rota.load(meeting), ctypes.c_int()
    for _ in range(2):
        word.value = 0
        thread = threading.Thread(target=program, args=[ctypes.addressof(word)])
        thread.start()
        while word.value != 1:
            os.sched_yield()
        with pytest.raises(rota.DeadlineError, match="another call had its turn"):
            program.call(word=0, timeout=0.01)
        word.value = 2
        thread.join()
    assert program.stats()["calls"] == 2


def test_a_forked_child_works_or_gets_an_error(meeting, export):
    source = """
        import ctypes, os, sys, threading, numpy as np, rota
        held, product = map(rota.load, sys.argv[1:])
        x, word = np.ones((300, 300)), ctypes.c_int()
        product(x)
        thread = threading.Thread(target=held, args=[ctypes.addressof(word)])
        thread.start()
        while word.value != 1:
            os.sched_yield()
        if os.fork() == 0:
            print(product(x)[0, 0], rota.load(sys.argv[2])(x)[0, 0])
            try:
                held(ctypes.addressof(word))
            except rota.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
        word.value = 2
    """
    output = python(source, meeting, export(lambda x: x @ x, normal(300, 300)))
    assert output.startswith("300.0 300.0\nthe process was forked during a call")


def spin(count, limit):
    return lax.while_loop(lambda n: n != limit, lambda n: (n + 1) % 1000, count + 1), count


@pytest.mark.parametrize("in_place", [False, True])
def test_a_timeout_stops_a_loop(load, in_place):
    program = load(spin, 1, state=0, in_place=in_place)
    program.call(5, timeout=60)
    with pytest.raises(rota.DeadlineError):
        program.call(-1, timeout=0.01)
    assert in_place or program.state == 5
    assert program.stats()["failures"] == 1


def test_ctrl_c_stops_a_call(export):
    source = """
        import os, signal, sys, threading, time, rota
        program = rota.load(sys.argv[1])
        clock = time.pthread_getcpuclockid(threading.get_ident())
        def interrupt(after):
            while time.clock_gettime(clock) < after:  # only the call can use that much CPU time
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGINT)
        try:
            threading.Thread(target=interrupt, args=[time.clock_gettime(clock) + 0.1]).start()
            program(-1)
        except KeyboardInterrupt:
            print(program(7), program.state)
    """
    assert python(source, export(spin, 1, state=3)) == "3 7\n"
