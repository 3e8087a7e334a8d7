"""Who waits for whom: threads and maps at a program's state, and at its sessions."""

import contextlib
import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rota
from helpers import build, python

SOURCE = """
    #include <sched.h>
    #define ARG(type, index) ((type *)frame->args[index].data)
    #define ROW frame->workgroup->x

    /* A gate is the number of calls that have come to it, and whether it is open. */
    static void pass(uint64_t address) {
        int *gate = (int *)address;
        if (gate)
            __atomic_fetch_add(gate, 1, __ATOMIC_SEQ_CST);
        while (gate && !__atomic_load_n(gate + 1, __ATOMIC_SEQ_CST))
            sched_yield();
    }
    const char *look(const rota_kernel_frame *frame) {
        pass(*ARG(uint64_t, 0));
        *ARG(int32_t, 2) = *ARG(int32_t, 1);
        return 0;
    }
    const char *add(const rota_kernel_frame *frame) {
        pass(ARG(uint64_t, 1)[ROW]);
        int32_t amount = ARG(int32_t, 0)[ROW];
        ARG(int32_t, 4)[ROW] = ARG(int32_t, 3)[ROW] += amount * *ARG(int32_t, 2);
        return amount < 0 ? "a negative amount" : 0;
    }
    const char *begin(const rota_kernel_frame *frame) {
        *ARG(int32_t, 1) = *ARG(int32_t, 0);
        return 0;
    }
    const char *drip(const rota_kernel_frame *frame) {
        ARG(int32_t, 2)[ROW] = ++ARG(int32_t, 0)[ROW];
        ARG(_Bool, 3)[ROW] = --ARG(int32_t, 1)[ROW] == 0;
        return 0;
    }
"""


def ports(**types):
    return [{"name": name, "type": type_} for name, type_ in types.items()]


def kernel(name, inputs, outputs, **more):
    return [{"op": "kernel", "kernel": name, "inputs": inputs, "outputs": outputs, **more}]


DESCRIPTION = {
    "state": ports(total="i32[]"),
    "params": [{"name": "scale", "type": "i32[]", "value": 1}],
    "sessions": True,
    "entries": [
        {
            "name": "look",
            "inputs": ports(gate="u64[]"),
            "outputs": ports(seen="i32[]"),
            "steps": kernel("look", ["gate", "total"], ["seen"]),
        },
        {
            "name": "add",
            "batch": [1, 4],
            "inputs": ports(amount="i32[]", gate="u64[]"),
            "outputs": ports(sum="i32[]"),
            "steps": kernel("add", ["amount", "gate", "scale"], ["total", "sum"], grid=["rows"]),
        },
        {"name": "drip", "member": ports(left="i32[]"), "max_steps": 20, "batch": [1, 4]},
        {
            "name": "drip.begin",
            "inputs": ports(drops="i32[]"),
            "steps": kernel("begin", ["drops"], ["left"]),
        },
        {
            "name": "drip.step",
            "outputs": ports(sum="i32[]", done="bool[]"),
            "steps": kernel("drip", [], ["total", "left", "sum", "done"], grid=["rows"]),
        },
    ],
}

in_this_process = pytest.mark.parametrize("backend", [None, "thread"])
everywhere = pytest.mark.parametrize("backend", [None, "process"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(tmp_path_factory.mktemp("turns"), SOURCE, DESCRIPTION)


class Gate:
    def __init__(self):
        self._words = (ctypes.c_int * 2)()
        self.address = ctypes.addressof(self._words)

    def wait_for(self, count):
        while self._words[0] < count:
            os.sched_yield()

    def open(self):
        self._words[1] = 1


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def gate(threads):
    """It opens before the threads are joined, so that a failure does not hang."""
    made = Gate()
    yield made
    made.open()
    threads.shutdown()


def has_to_wait(entry, *args):
    try:
        entry.call(*args, timeout=0)
    except rota.DeadlineError as error:
        return "another call had its turn" in str(error)
    return False


def test_readers_run_at_once_and_a_writer_is_not_overtaken(path, threads, gate):
    program = rota.load(path)
    readers = [threads.submit(program["look"], gate.address) for _ in range(3)]
    gate.wait_for(3)
    assert program["look"](0) == 0 == program.state["total"]
    writer = threads.submit(program["add"], 5, 0)
    while not has_to_wait(program["look"], 0):
        os.sched_yield()
    with pytest.raises(rota.MapDeadlineError, match="with 1 of 1 requests not done"):
        program["look"].map([0], timeout=0.01)
    late = threads.submit(program["look"], 0)
    gate.open()
    assert [int(each.result()) for each in (*readers, writer, late)] == [0, 0, 0, 5, 5]


@in_this_process
def test_sessions_run_at_once_and_one_sessions_calls_take_turns(path, backend, threads, gate):
    program = rota.load(path, backend=backend)
    first, second = program.session(), program.session()
    held = threads.submit(first["add"], 1, gate.address)
    gate.wait_for(1)
    assert second["add"](2, 0) == 2 and second["look"](0) == 2
    assert has_to_wait(first["look"], 0)
    first.close()
    gate.open()
    assert held.result() == 1
    with pytest.raises(rota.StoppedError, match="the session is closed"):
        first["look"](0)


def test_a_call_keeps_its_parameters_and_the_state_goes_on(path, threads, gate):
    program = rota.load(path)
    held = threads.submit(program["add"], 1, gate.address)
    gate.wait_for(1)
    program.set_params({"scale": 100})
    later = threads.submit(program["add"], 1, 0)
    gate.open()
    assert (held.result(), later.result(), program.stats()["calls"]) == (1, 101, 2)


def test_calls_of_sessions_that_overlap_on_a_resident_share_steps(path, threads, gate):
    program = rota.load(path, backend="thread", nodes=2)
    held = threads.submit(program.session()["add"], 1, gate.address)
    gate.wait_for(1)

    def client(amount):
        with program.session() as session:
            return [int(session["add"](amount, 0)) for _ in range(100)]

    for amount, sums in enumerate(threads.map(client, range(6))):
        assert sums == [amount * count for count in range(1, 101)]
    with pytest.raises(rota.CallError, match="negative"):
        program.session()["add"](-1, 0)
    gate.open()
    stats = program.stats()
    assert held.result() == 1 and stats["failures"] == 1 and stats["mean_batch"] > 1


def test_ctrl_c_ends_a_wait_and_leaves_no_claim_behind(path, threads, gate):
    program = rota.load(path)
    reader = threads.submit(program["look"], gate.address)
    gate.wait_for(1)

    def press():
        while not has_to_wait(program["look"], 0):
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    threads.submit(press)
    with pytest.raises(KeyboardInterrupt):
        program["add"](1, 0)
    assert program["look"](0) == 0
    gate.open()
    assert (reader.result(), program["add"](1, 0)) == (0, 1)


@everywhere
def test_maps_and_calls_over_shared_sessions_lose_nothing(path, backend, threads):
    program = rota.load(path, backend=backend)
    sessions = [program.session() for _ in range(5)]

    def work(seed):
        rng, counts = np.random.default_rng(seed), np.zeros(5, int)
        for _ in range(20):
            chosen = rng.integers(5, size=7)
            program["add"].map([1] * 7, [0] * 7, sessions=[sessions[i] for i in chosen])
            sessions[chosen[0]]["add"](1, 0)
            sessions[chosen[1]]["drip"](2)
            counts += np.bincount([*chosen, chosen[0], chosen[1], chosen[1]], minlength=5)
        return counts

    expected = sum(threads.map(work, range(4)))
    assert [each.state["total"] for each in sessions] == expected.tolist()


@everywhere
def test_a_failure_stops_only_its_own_sessions_requests(path, backend):
    program = rota.load(path, backend=backend)
    a, b = program.session(), program.session()
    with pytest.raises(rota.MapError, match="the 2 after a failure of their session") as caught:
        program["add"].map([1, 2, -3, 4, 5, 6, 7], [0] * 7, sessions=[a, b, a, b, a, b, a])
    error = caught.value
    assert list(error.failures) == [2] and not isinstance(error, TimeoutError)
    assert error.results[error.succeeded].tolist() == [1, 2, 6, 12]
    assert (a.state["total"], b.state["total"]) == (1, 12)


@everywhere
def test_an_iterative_entry_changes_the_state_only_if_it_ends_well(path, backend):
    program = rota.load(path, backend=backend)
    a, b = program.session(), program.session()
    assert program["drip"].kind == "iterative"
    for module in (program, a):
        assert module["drip"](3) == 3
        with pytest.raises(rota.StepLimitError) as caught:
            module["drip"](21)
        assert (caught.value.result, module.state["total"]) == (23, 3)
        with pytest.raises(rota.MapError, match="the 1 after it did not run"):
            module["drip"].map([1, 21, 1])
        assert module.state["total"] == 4
    seen = []
    sums = program["drip"].map([2, 1, 1], sessions=[a, b, a], on_step=lambda *s: seen.append(s))
    assert sums.tolist() == [6, 1, 7] and sorted(seen) == [(0, 5), (0, 6), (1, 1), (2, 7)]


@everywhere
def test_a_callback_may_use_other_sessions_but_not_its_maps(path, backend):
    program = rota.load(path, backend=backend)
    mapped, other = program.session(), program.session()
    program["add"].map([3], [0], sessions=[mapped], on_step=lambda _, x: other["add"](x, 0))
    assert other.state["total"] == 3
    with pytest.raises(rota.Error, match="this thread's own call"):
        program["add"].map([1], [0], sessions=[mapped], on_step=lambda *_: mapped.state)
    program["add"].map([1], [0], sessions=[mapped], on_step=lambda *_: mapped.close())
    with pytest.raises(rota.StoppedError, match="closed"):
        mapped.reset()


def test_a_callback_reads_past_a_writer_that_waits_for_its_map(path, threads):
    program, writers = rota.load(path), []

    def on_step(index, seen):
        writers.append(threads.submit(program["add"], 1, 0))
        while not threads.submit(has_to_wait, program["look"], 0).result():
            os.sched_yield()
        assert program.state["total"] == 0

    assert program["look"].map([0, 0], on_step=on_step).tolist() == [0, 0]
    assert sorted(int(writer.result()) for writer in writers) == [1, 2]


def test_a_session_outlives_a_crash(path):
    program = rota.load(path, backend="process")
    with program.session() as session:
        session["add"](4, 0)
        with pytest.raises(rota.CrashError):
            session["add"](1, 8)  # no gate is at that address
        assert session["add"](1, 0) == 5


def test_entries_and_sessions_keep_the_worker_and_need_no_collector(path):
    gc.disable()
    try:
        program = rota.load(path, backend="process")
        pid, add = program.stats()["pid"], program.session()["add"]
        program["look"](0)
        del program
        assert add(2, 0) == 2
        del add
        assert not os.path.exists(f"/proc/{pid}")
    finally:
        gc.enable()


@everywhere
def test_no_reference_leaks(path, backend):
    program = rota.load(path, backend=backend)
    session, amounts, one = program.session(), np.int32([1, 2]), np.array(1, np.int32)
    watched = amounts, one, session, session._state, program._loaded, program["add"]

    def use():
        program["add"].map(amounts, [0, 0], sessions=[session, session])
        session["drip"](one), session.set_state({"total": one}), program.session()["look"](0)
        with pytest.raises(rota.InputError):
            program["add"](amounts, 0)

    use()
    before = list(map(sys.getrefcount, watched))
    for _ in range(20):
        use()
    assert list(map(sys.getrefcount, watched)) == before


def test_an_instance_has_no_copy_of_the_state(tmp_path):
    source = """
        import os, sys, rota
        def used():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        program = rota.load(sys.argv[1])
        before = used()
        program()
        print(used() - before)
    """
    np.save(tmp_path / "ones", np.ones(16_000_000, np.uint8))
    state = [{"name": "large", "type": "u8[16000000]", "file": "ones.npy"}]
    assert int(python(source, build(tmp_path, "", {"state": state, "steps": []}))) < 8_000_000


@everywhere
def test_many_sessions_lose_no_call_to_timeouts_and_new_parameters(path, backend):
    """There are more threads than the resident's batcher has seats."""
    program, is_over = rota.load(path, backend=backend), threading.Event()

    def client(seed):
        session, total = program.session(), 0
        for timeout in itertools.cycle([None, 1e-4 * seed, None]):
            with contextlib.suppress(rota.DeadlineError):
                total += int(session["add"].call(1, 0, timeout=timeout) == total + 1)
            with contextlib.suppress(rota.DeadlineError):
                total += 2 * int(session["drip"].call(2, timeout=timeout) == total + 2)
            assert session.state["total"] == total
            if is_over.is_set() and total:
                return

    with ThreadPoolExecutor(20) as pool:
        clients = [pool.submit(client, seed) for seed in range(20)]
        try:
            for _ in range(4):
                program.set_params({"scale": 1})
                assert program["look"].map([0] * 3).tolist() == [0] * 3
        finally:
            is_over.set()
        assert [each.result() for each in clients] == [None] * 20


def test_ctrl_c_ends_a_sessions_call_on_a_resident(path, threads):
    """The first call is a task, and the second a request of the batcher. Both wait for a resume."""
    program = rota.load(path, backend="process")
    session = program.session()

    def press():
        while not has_to_wait(session["look"], 0):
            os.sched_yield()
        os.kill(os.getpid(), signal.SIGINT)

    for call in (lambda: session["add"](1, 0), lambda: session["drip"](1)):
        program.halt()
        threads.submit(press)
        with pytest.raises(KeyboardInterrupt):
            call()
        program.resume()
    assert session["add"](5, 0) == 5
