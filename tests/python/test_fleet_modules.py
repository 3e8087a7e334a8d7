"""Modules in a fleet: entries, sizes, streams, sessions and parameters."""

import concurrent.futures
import contextlib
import http.client
import itertools
import json
import os
import queue
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from disks import PoweredDisk
from fleets import NAMES, Member, await_links
from helpers import build
from notes import notes
from serving import until

PROGRAM = "/rota/programs/m"
MODULUS = 1_000_000_007

SOURCE = f"""
    #include <stdint.h>
    #include <time.h>
    #define AT(index) ((int64_t *)frame->args[index].data)
    #define ROW frame->workgroup->x
    const char *add(const rota_kernel_frame *frame) {{
        for (int32_t i = 0; i < *(const int32_t *)frame->args[0].data; i++)
            AT(2)[i] = *AT(3) += AT(1)[i];
        return 0;
    }}
    const char *peek(const rota_kernel_frame *frame) {{
        AT(3)[ROW] = *AT(0) * *AT(1) + AT(2)[ROW];
        return AT(2)[ROW] < 0 ? "a negative x" : 0;
    }}
    const char *scale(const rota_kernel_frame *frame) {{
        for (int32_t i = 0; i < *(const int32_t *)frame->args[0].data; i++)
            AT(3)[i] = *AT(1) * AT(2)[i];
        return 0;
    }}
    const char *append(const rota_kernel_frame *frame) {{
        AT(3)[ROW] = (AT(3)[ROW] * 10 + AT(1)[ROW]) % {MODULUS};
        AT(2)[ROW] = *AT(0) * AT(3)[ROW];
        return AT(1)[ROW] < 0 ? "a negative x" : 0;
    }}
    const char *begin(const rota_kernel_frame *frame) {{
        AT(2)[0] = 0, AT(2)[1] = *AT(0), AT(2)[2] = *AT(1);
        return 0;
    }}
    static int64_t take_step(int64_t *progress, char *done) {{
        nanosleep(&(struct timespec){{0, progress[2] * 1000000}}, 0);
        *done = ++progress[0] == progress[1];
        return progress[0];
    }}
    const char *count(const rota_kernel_frame *frame) {{
        *AT(2) = *AT(0) + take_step(AT(1), frame->args[3].data);
        return 0;
    }}
    const char *grow(const rota_kernel_frame *frame) {{
        take_step(AT(1), frame->args[3].data);
        *AT(2) = ++*AT(0);
        return 0;
    }}"""


def ports(**types):
    return [{"name": name, "type": type_} for name, type_ in types.items()]


def entry(name, kernel, reads, writes, inputs=(), outputs=(), **keys):
    step = {"op": "kernel", "kernel": kernel, "inputs": reads, "outputs": writes}
    if "batch" in keys:
        step["grid"] = ["rows"]
    return {"name": name, "inputs": list(inputs), "outputs": list(outputs), "steps": [step], **keys}


def iterative(name, kernel, reads, writes):
    """It takes `steps` steps, of `ms` each."""
    arguments, results = ports(steps="i64[]", ms="i64[]"), ports(y="i64[]", done="bool[]")
    return [
        {"name": name, "member": ports(progress="i64[3]"), "max_steps": 1_000_000},
        entry(f"{name}.begin", "begin", ["steps", "ms"], ["progress"], arguments),
        entry(f"{name}.step", kernel, reads, [*writes, "progress", "y", "done"], (), results),
    ]


def module(directory, entries, **keys):
    vectors = (ports(x="i64[n]"), ports(y="i64[n]"))
    scale = entry("scale", "scale", ["@sizes", "gain", "x"], ["y"], *vectors, sizes={"n": 8})
    gain = {"name": "gain", "type": "i64[]", "value": 1}
    description = {"place": "pin", "params": [gain], "entries": [*entries, scale], **keys}
    return build(directory, SOURCE, description).read_bytes()


SCALARS = (ports(x="i64[]"), ports(y="i64[]"))


@pytest.fixture(scope="module")
def totals(tmp_path_factory):
    """One large state, and no main. Only `add` writes it, and `scale` does not use it."""
    vectors = (ports(x="i64[n]"), ports(y="i64[n]"))
    entries = [
        entry("add", "add", ["@sizes", "x"], ["y", "total"], *vectors, sizes={"n": 8}),
        entry("peek", "peek", ["gain", "total", "x"], ["y"], *SCALARS, batch=[1, 4]),
        *iterative("count", "count", ["total"], []),
    ]
    state = ports(total="i64[]", ballast="i64[100000]")
    return module(tmp_path_factory.mktemp("totals"), entries, state=state)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Each session has a log, to which `main` appends a digit, and `grow` adds 1 at each step."""
    copy = {"op": "copy", "from": "log", "to": "y"}
    entries = [
        entry("main", "append", ["gain", "x"], ["y", "log"], *SCALARS, batch=[1, 4, 16]),
        {"name": "read", "outputs": ports(y="i64[]"), "steps": [copy]},
        *iterative("grow", "grow", [], ["log"]),
    ]
    return module(tmp_path_factory.mktemp("logs"), entries, state=ports(log="i64[]"), sessions=True)


def pin(fleet, count, file, settings="", *arguments):
    members = fleet.form(count, *arguments)
    members[0].must("PUT", f"{PROGRAM}?{settings}", file)
    members[0].place("m", "pin", "a")
    until(lambda: all(each.role("m") in ("owner", "mirror") for each in members))
    return members


def send(member, path, body):
    connection = member.connect()
    connection.request("POST", f"/v2/models/{path}", json.dumps(body))
    return contextlib.closing(connection)


def events_of(connection):
    lines = connection.getresponse()
    return (json.loads(line[6:]) for line in lines if line.startswith(b"data: "))


def stream(member, model, **body):
    with send(member, f"{model}/generate_stream", body) as connection:
        return [each["y"] for each in events_of(connection)]


def ask(member, session, x=None, model="m", **parameters):
    body = {"parameters": {"sequence_id": session, **parameters}}
    return member.ask(
        "POST", f"/v2/models/{model}/generate", body | ({} if x is None else {"x": x})
    )


def append(member, session, x, **parameters):
    status, reply = ask(member, session, x, **parameters)
    assert status == 200, reply
    return reply["y"]


def read(member, session):
    status, reply = ask(member, session, model="m.read")
    return reply["y"] if status == 200 else status


def session_count(member):
    return member.program("m")["sessions"]["count"]


def infer(member, model, x, **sequence):
    given = triton.InferInput("x", x.shape, "INT64")
    given.set_data_from_numpy(x)
    with triton.InferenceServerClient(f"127.0.0.1:{member.port}") as client:
        return client.infer(model, [given], **sequence).as_numpy("y")


@contextlib.contextmanager
def frozen_worker(member):
    worker = member.program("m")["pid"]
    os.kill(worker, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


def test_entries_take_any_size_on_any_member_through_moves_and_kills(fleet, totals):
    members = fleet.form(3)
    members[0].must("PUT", PROGRAM, totals)
    total = 0

    def add_on(chosen):
        nonlocal total
        for size, (writer, reader) in enumerate(itertools.product(chosen, repeat=2)):
            x = np.arange(size % 8 + 1) + 3
            assert infer(writer, "m.add", x).tolist() == (total + x.cumsum()).tolist()
            total += int(x.sum())
            assert reader.call("m.peek", x=0)["y"] == total

    add_on(members[:1])
    members[0].kill()
    members[0] = fleet.start(0)
    await_links(members)
    add_on(members[:1])
    members[0].place("m", "pin", "b")
    add_on(members)
    members[1].kill()
    add_on([members[0], members[2]])

    rows = infer(members[2], "m.peek", np.arange(100))
    assert rows.tolist() == (total + np.arange(100)).tolist()
    with pytest.raises(InferenceServerException, match=r"row 2: .*a negative x"):
        infer(members[2], "m.peek", np.array([1, 2, -1, 3]))

    numbered = {"x": [1, 2], "parameters": {"client_id": "c", "sequence_number": 1}}
    for each in members[0], members[2]:
        assert each.call("m.add", **numbered)["y"] == [total + 1, total + 3]
    status, reply = members[0].ask("POST", "/v2/models/m.add/generate", numbered | {"x": [1]})
    assert status == 400 and "number of its own" in reply["error"]


def test_readers_neither_send_nor_write_the_state_and_other_entries_run_where_asked(fleet, totals):
    a, b = pin(fleet, 2, totals, "", "--snapshot=0.05")
    b.call("m.add", x=[5])

    def snapshots():
        return [sorted(each.state.glob("state/*.[0-9]*")) for each in (a, b)]

    def are_steady():
        before = snapshots()
        assert [b.call("m.peek", x=x)["y"] for x in range(200)] == list(range(5, 205))
        return all(before) and snapshots() == before

    assert are_steady() or are_steady()
    before = a.fleet()["sent_bytes"]
    assert are_steady()
    until(lambda: a.fleet()["sent_bytes"] > before)
    assert a.fleet()["sent_bytes"] - before < 800_000
    with frozen_worker(a):
        assert b.call("m.scale", x=[1, 2, 3])["y"] == [1, 2, 3]


def test_state_is_set_by_name_on_any_member(fleet, totals):
    a, b = pin(fleet, 2, totals)
    b.must("PUT", f"{PROGRAM}/state", {"total": 70})
    assert a.call("m.add", x=[1])["y"] == [71]
    a.place("m", "local")
    a.must("PUT", f"{PROGRAM}/state", {"total": 80})
    assert a.call("m.add", x=[1])["y"] == [81]
    a.must("PUT", f"{PROGRAM}/state", {"total": 90})
    a.kill()
    a = fleet.start(0)
    assert [each.call("m.peek", x=0)["y"] for each in (a, b)] == [90, 71]


def test_a_stream_outlasts_its_owner_and_one_that_is_left_stops(fleet, totals):
    a, b, c = pin(fleet, 3, totals)
    a.call("m.add", x=[100])
    assert c.call("m.count", steps=3, ms=0)["y"] == 103
    assert [stream(each, "m.count", steps=3, ms=0) for each in (a, b)] == [[101, 102, 103]] * 2
    with send(b, "m.count/generate_stream", {"steps": 100_000, "ms": 5}) as connection:
        assert next(events_of(connection))["y"] == 101
    assert c.call("m.peek", x=0)["y"] == 100
    with send(b, "m.count/generate_stream", {"steps": 100, "ms": 5}) as connection:
        events = events_of(connection)
        seen = [next(events) for _ in range(3)]
        a.kill()
        assert [each.get("y", each) for each in [*seen, *events]] == list(range(101, 201))


def test_new_parameters_on_a_member_that_is_behind_undo_no_others(fleet):
    a, b, c = fleet.form(3, "--lease=30")
    params = f"{PROGRAM}/params"
    a.must("PUT", PROGRAM, notes(False))
    a.place("m", "pin", "a")
    c.stop()
    a.must("PUT", params, {"bias.pair": [1, 2]})
    for each in a, b:  # so that c cannot fetch the new file
        each.process.send_signal(signal.SIGSTOP)
    try:
        c = fleet.start(2)
        until(lambda: c.program("m")["state"] == "running")
        for gain in 1, 5:
            status, reply = c.ask("PUT", params, {"gain": gain})
            assert status == 503 and "latest version" in reply["error"]
    finally:
        for each in a, b:
            each.process.send_signal(signal.SIGCONT)
    until(lambda: c.ask("PUT", params, {"gain": 5})[0] == 200)
    assert a.must("GET", f"{params}?format=json") == {"gain": 5, "bias.pair": [1, 2]}


def test_parameters_that_change_on_two_members_at_once_both_hold(fleet):
    a, b, c = fleet.form(3)
    params = f"{PROGRAM}/params"
    a.must("PUT", PROGRAM, notes(False))
    a.place("m", "pin", "a")

    def change(member, values):
        def is_taken():
            status, reply = member.ask("PUT", params, values)
            assert status in (200, 503), reply
            return status == 200

        until(is_taken)

    with ThreadPoolExecutor(2) as pool:
        for value in 2, 3, 4:
            changes = [{"gain": value}, {"bias.pair": [value, 0]}]
            list(pool.map(change, (b, c), changes))
            wanted = changes[0] | changes[1]
            until(lambda wanted=wanted: a.must("GET", f"{params}?format=json") == wanted)


def test_tritons_sequences_move_with_the_program(fleet, logs):
    members = fleet.form(3)
    a, b, c = members
    a.must("PUT", PROGRAM, logs)
    expected = {7: 0, "7": 0, "arm": 0}
    digits = itertools.cycle(range(1, 10))

    def go_on(chosen, gain=1, **flags):
        for member, session in itertools.product(chosen, expected):
            digit = next(digits)
            expected[session] = (expected[session] * 10 + digit) % MODULUS
            y = infer(member, "m", np.array([digit]), sequence_id=session, **flags)
            assert y.tolist() == [gain * expected[session]]

    go_on([a], sequence_start=True)
    a.place("m", "pin", "b")
    go_on(members)
    a.place("m", "pin", "c")
    go_on(members)

    b.must("PUT", f"{PROGRAM}/params", {"gain": 3})
    go_on(members, gain=3)
    assert [each.call("m.scale", x=[2])["y"] for each in members] == [[6]] * 3
    assert a.ask("PUT", f"{PROGRAM}/params", {"gian": 4})[0] == 400
    a.must("POST", f"{PROGRAM}/rollback")
    go_on(members)

    c.kill()
    go_on([a, b])
    c = fleet.start(2)
    until(lambda: c.role("m") == "owner")
    go_on([c])
    a.place("m", "local")
    until(lambda: all(each.role("m") == "local" for each in (a, b, c)))
    for each in a, b, c:
        assert {session: read(each, session) for session in expected} == expected
    go_on([b], sequence_end=True)
    with pytest.raises(InferenceServerException, match="arm"):
        infer(b, "m", np.array([1]), sequence_id="arm")


def test_large_sessions_move_whole(fleet):
    words = 1 << 15
    a, b, c = pin(fleet, 3, notes(padding=words - 1))
    expected = {"sparse": np.zeros(words, np.int64), "dense": np.arange(words)}
    expected["sparse"][[63, 64, 9000, -1]] = 1, 2, 3, 4
    for session, log in expected.items():
        b.must("PUT", f"{PROGRAM}/state?session={session}&start=true", {"log": log.tolist()})

    def go_on(member):
        for session, log in expected.items():
            member.call("m.append", x=7, ms=0, parameters={"sequence_id": session})
            log[0] = 10 * log[0] + 7
            found = member.must("GET", f"{PROGRAM}/state?session={session}&format=json")
            np.testing.assert_array_equal(found["log"], log)

    go_on(c)
    a.place("m", "pin", "c")
    go_on(a)
    c.kill()
    go_on(b)
    c = fleet.start(2)
    until(lambda: c.role("m") == "owner")
    go_on(c)


def test_a_copy_with_sessions_of_its_own_is_kept_when_it_is_replaced(fleet, logs):
    a, b = fleet.form(2)
    for digit, each in enumerate((a, b), 1):
        each.must("PUT", PROGRAM, logs)
        append(each, f"s{digit}", digit, sequence_start=True)
    assert a.ask("PUT", f"{PROGRAM}/placement", {"mode": "pin", "spec": "a"})[0] != 200
    a.place("m", "pin", "b", keep="a")
    assert (read(b, "s1"), read(b, "s2")) == (1, 400)
    a.place("m", "local")
    (kept,) = b.replaced()
    b.must("PUT", f"{PROGRAM}/state", kept)
    assert (read(b, "s1"), read(b, "s2")) == (400, 2)


def test_the_limit_and_the_idle_timeout_are_the_fleets(fleet, logs):
    a, b = fleet.form(2)
    a.must("PUT", f"{PROGRAM}?sessions=2&session-idle=1.5", logs)
    b.must("PUT", PROGRAM, logs)
    a.place("m", "pin", "b", keep="a")
    append(a, 1, 1, sequence_start=True)
    append(b, 2, 2, sequence_start=True)
    third = {"sequence_start": True, "client_id": "c", "sequence_number": 1}
    assert [ask(each, 3, 3, **third)[0] for each in (a, b)] == [503, 503]

    def is_second_gone():
        assert read(a, 1) == 1
        return session_count(a) == session_count(b) == 1

    until(is_second_gone)
    assert [read(each, 2) for each in (a, b)] == [400, 400]
    assert [append(each, 3, 3, **third) for each in (a, b)] == [3, 3]
    assert b.program("m")["sessions"]["expired"] == 1


def test_sessions_share_a_batch_on_the_owner_and_each_keeps_its_order(fleet, logs):
    a, b = pin(fleet, 2, logs)
    for session in range(1, 18):
        append(b, session, 1, sequence_start=True)
    before = a.program("m")

    def call(member, session, x, **more):
        parameters = {"sequence_id": session, **more}
        made = send(member, "m/generate", {"x": x, "parameters": parameters})
        member.program("m")
        return stack.enter_context(made)

    with contextlib.ExitStack() as stack:
        with frozen_worker(a):
            calls = [call(b, 17, 2)]
            until(lambda: a.program("m")["active"] == 1)
            calls += [call((a, b)[session % 2], session, 5) for session in range(1, 17)]
            until(lambda: a.program("m")["queued"] == 16)
        assert [json.load(each.getresponse())["y"] for each in calls] == [12] + [15] * 16
        after = a.program("m")
        assert [after[key] - before[key] for key in ("steps", "stepped_rows")] == [2, 17]

        with frozen_worker(a):
            calls = [call(b, 17, x, priority=10 - x) for x in (3, 4, -1, 5, 6)]
        assert [each.getresponse().status for each in calls] == [200, 200, 500, 200, 200]
    assert read(a, 17) == 123456


def test_a_session_streams_and_is_set_and_ended_on_any_member(fleet, logs):
    a, b = pin(fleet, 2, logs)
    b.must("PUT", f"{PROGRAM}/state?session=5&start=true", {"log": 40})
    on = {"sequence_id": 5}
    assert stream(b, "m.grow", steps=3, ms=0, parameters=on) == [41, 42, 43]
    with send(b, "m.grow/generate_stream", {"steps": 100_000, "ms": 5, "parameters": on}) as left:
        assert next(events_of(left))["y"] == 44
    assert read(a, 5) == 43
    b.must("DELETE", f"{PROGRAM}/sessions?session=5")
    assert read(a, 5) == 400
    append(a, 6, 1, sequence_start=True)
    b.must("PUT", f"{PROGRAM}?reset=true", logs)
    assert [read(each, 6) for each in (a, b)] == [400, 400]


def test_every_answered_call_of_a_session_outlasts_kills_moves_and_power_cuts(fleet, logs):
    disks = [PoweredDisk(fleet.home / name / "state") for name in NAMES[:3]]
    fleet.launch = lambda number, home, *flags: Member(home, *flags, prefix=disks[number].prefix)
    pin(fleet, 3, logs)
    members, answered, ending = fleet.members, [0] * 6, threading.Event()

    def answer_to(chance, session, digit, number):
        named = {"client_id": f"c{session}", "sequence_number": number}
        while not ending.wait(0.002):
            with contextlib.suppress(OSError, http.client.HTTPException):
                member = members[chance.randrange(3)]
                status, reply = ask(member, session, digit, sequence_start=number == 1, **named)
                if status != 503:
                    return reply
        return None

    def keep_calling(index):
        chance, log = random.Random(index), 0
        for number in itertools.count(1):
            log = (log * 10 + (digit := chance.randrange(10))) % MODULUS
            if not (reply := answer_to(chance, index + 1, digit, number)):
                return
            assert reply.get("y") == log, reply
            answered[index] = number

    def await_progress():
        wanted = [count + 5 for count in answered]
        until(
            lambda: any(each.done() for each in clients) or all(map(int.__ge__, answered, wanted))
        )

    def cut_power(*numbers):
        for number in numbers:
            members[number].kill()
        for number in numbers:
            disks[number].lose_power()
            fleet.start(number)

    with concurrent.futures.ThreadPoolExecutor(len(answered)) as pool:
        clients = [pool.submit(keep_calling, index) for index in range(len(answered))]
        try:
            for disturb in (
                lambda: members[0].place("m", "pin", "b"),
                lambda: cut_power(1),
                lambda: cut_power(2, 0, 1),
                lambda: until(
                    lambda: all(each.role("m") in ("owner", "mirror") for each in members.values())
                ),
                lambda: members[2].must("PUT", f"{PROGRAM}?queue=99", logs),
            ):
                await_progress()
                disturb()
            await_progress()
        finally:
            ending.set()
    assert [each.result() for each in clients] == [None] * len(answered)


def test_grpc_reaches_the_owner_through_a_mirror(fleet, logs):
    owner, mirror = pin(fleet, 2, logs, "", "--grpc-port=0")

    def tensors(**arrays):
        return [
            triton_grpc.InferInput(name, np.shape(x), "INT64").set_data_from_numpy(np.array(x))
            for name, x in arrays.items()
        ]

    heard = queue.SimpleQueue()
    with triton_grpc.InferenceServerClient(mirror.grpc) as client:
        assert client.infer("m.scale", tensors(x=[1, 2, 3])).as_numpy("y").tolist() == [1, 2, 3]
        client.start_stream(lambda result, error: heard.put(error or result.as_numpy("y").item()))
        for digit in range(1, 8):
            client.async_stream_infer(
                "m", tensors(x=[digit]), sequence_id=5, sequence_start=digit == 1
            )
        assert [heard.get() for _ in range(7)] == [int("1234567"[:n]) for n in range(1, 8)]
        client.async_stream_infer("m.grow", tensors(steps=2, ms=0), sequence_id=5)
        client.async_stream_infer("m", tensors(x=[-1]), sequence_id=5)
        client.async_stream_infer("m", tensors(x=[0]), sequence_id=5)
        first, second, failure, last = (heard.get() for _ in range(4))
        assert (first, second, last) == (1234568, 1234569, 12345690) and "negative" in str(failure)
        client.async_stream_infer("m.grow", tensors(steps=100_000, ms=1), sequence_id=5)
        assert heard.get() == 12345691
        client.stop_stream(cancel_requests=True)
        assert client.infer("m.read", [], sequence_id=5).as_numpy("y") == 12345690
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.infer("m.grow", tensors(steps=100_000, ms=1), sequence_id=5, client_timeout=0.1)
    assert read(owner, 5) == 12345690
