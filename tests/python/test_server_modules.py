"""A served module's models, sizes, sessions, parameters and state, on a lone server.

test_executors.py has what must also hold in a fleet.
"""

import concurrent.futures
import contextlib
import io
import itertools
import json
import os
import signal
import sqlite3
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from tritonclient.utils import InferenceServerException

import rota
from counters import BROKEN_CONNECTION
from helpers import COMMAND, build, command, normal
from notes import BOUND, Notes, notes, request
from serving import HALVE, until
from test_durability import cramped, machine  # noqa: F401
from test_server_journal import MARK, files_of, flip_the_mark
from test_server_protocol import connect, tensor  # noqa: F401

# ruff: noqa: F811

PROGRAM = "/rota/programs/notes"
MODELS = [f"notes.{entry}" for entry in ("append", "peek", "spell", "scale", "count")]


def load(server, settings="", **options):
    server.must("PUT", f"{PROGRAM}?{settings}", notes(**options))
    return Notes(lambda: server)


def refusal(server, method, path, body=None, status=400):
    code, reply = server.ask(method, path, body)
    assert code == status, reply
    return reply["error"]


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def rota_at(server, *arguments, **options):
    return command(*arguments, "--state-dir", server.state, **options)


def test_an_exported_module_answers_tritons_client_as_jax_does(serve, connect, export_module):
    def step(params, state, x):
        hidden = jnp.tanh(params["w"] @ state["hidden"] + x)
        return {"hidden": hidden}, hidden

    def nearest(params, state, points):
        distances = ((points - state["hidden"]) ** 2).sum(1)
        return state, (-distances).max() + distances

    params, initial = {"w": normal(3, 3)}, {"hidden": normal(3)}
    entries = {
        "main": rota.Entry(step, normal(3), batch=(1, 4)),
        "nearest": rota.Entry(nearest, normal(4, 3), shapes=["n, _"], sizes={"n": 8}),
    }
    server = serve()
    path = export_module(entries, params=params, state=initial, sessions=True)
    server.must("PUT", "/rota/programs/rnn", path.read_bytes())
    client, ids = connect(server), [1, "1", 2**64 - 1, 'é\n"<b>']
    states = dict.fromkeys(ids, initial)
    for turn, (seed, each) in itertools.product(range(3), enumerate(ids)):
        if turn == 2 and seed == 0:
            params = {"w": normal(3, 3, seed=9)}
            server.must("PUT", "/rota/programs/rnn/params", safetensors.numpy.save(params))
        x, points = normal(3, seed=seed + turn), normal(1 + 2 * seed + turn % 2, 3)
        states[each], expected = step(params, states[each], x)
        got = client.infer("rnn", [tensor("x", x[None])], sequence_id=each, sequence_start=not turn)
        np.testing.assert_allclose(got.as_numpy("out"), expected[None], atol=1e-5)
        given = [tensor("points", points, binary=turn == 1)]
        got = client.infer("rnn.nearest", given, sequence_id=each, sequence_end=turn == 2)
        np.testing.assert_allclose(
            got.as_numpy("out"), nearest(params, states[each], points)[1], atol=1e-4, strict=True
        )
    for session, cause in [({"sequence_id": 1}, "has ended"), ({}, "needs a session")]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("rnn", [tensor("x", normal(3))], **session)


def test_each_entry_is_a_model(serve, connect):
    server = serve()
    module, client = load(server, "sessions=9&session-idle=5"), connect(server)
    assert server.program("notes")["models"] == MODELS
    assert [each["name"] for each in client.get_model_repository_index()] == MODELS
    assert all(client.is_model_ready(each, "1") for each in [*MODELS, "notes"])
    for name in ("notes", "notes.main", "notes.count.step", "notes.", "notes.absent"):
        assert ", ".join(MODELS) in refusal(server, "POST", f"/v2/models/{name}/infer", {}, 404)
    metadata = client.get_model_metadata("notes.scale")
    shapes = [port["shape"] for port in metadata["inputs"] + metadata["outputs"]]
    assert (metadata["name"], shapes) == ("notes.scale", [[-1, -1, 2], [-1, -1, 2], [-1]])
    config = client.get_model_config("notes.scale")
    assert config["input"][0]["dims"] == [-1, 2] and "sequence_batching" not in config
    assert client.get_model_config("notes.peek")["sequence_batching"] == {
        "max_sequence_idle_microseconds": 5_000_000,
        "oldest": {"max_candidate_sequences": 9},
    }

    assert module.must("spell", {"xs": [1]}, "secret", start=True)["model_name"] == "notes.spell"
    module.peek("secret"), module.peek("secret")
    counts = [each["inference_count"] for each in client.get_inference_statistics()["model_stats"]]
    assert counts == [0, 2, 1, 0, 0] and server.program("notes")["requests"]["succeeded"] == 3
    metrics = server.must("GET", "/metrics").decode()
    assert 'requests_total{program="notes",model="notes.peek",outcome="succeeded"} 2\n' in metrics
    assert 'rota_sessions{program="notes"} 1\n' in metrics
    heading, row, _, models, *_ = rota_at(server, "ps").splitlines()
    assert (heading.split()[-1], row.split()[-1]) == ("SESSIONS", "1") and MODELS[-1] in models

    # An id is all that guards a session, so only the owner ever sees one.
    assert "secret" not in metrics + json.dumps(server.must("GET", "/rota/programs"))
    for route in ("sessions", "state?session=secret", "params"):
        assert server.ask("GET", f"{PROGRAM}/{route}", headers={})[0] == 401
    server.must("POST", "/v2/repository/models/notes/unload")
    assert [each["state"] for each in client.get_model_repository_index()] == ["UNAVAILABLE"] * 5
    assert "secret" not in server.log.read_text()


def test_names_that_would_clash_are_refused(serve):
    server, halve = serve(), HALVE.read_bytes()
    server.must("PUT", f"{PROGRAM}.peek", halve)
    assert '"notes.peek" is taken' in refusal(server, "PUT", PROGRAM, notes())
    server.must("PUT", PROGRAM, halve)
    assert '"notes.peek" is taken' in refusal(server, "PUT", PROGRAM, notes())
    server.must("DELETE", f"{PROGRAM}.peek")
    load(server)
    server.must("PUT", f"{PROGRAM}.v2", halve)
    assert server.call("notes.v2", x=8)["half"] == 4
    for _ in range(2):
        assert "taken by an entry" in refusal(server, "PUT", f"{PROGRAM}.peek", halve)
        server.must("POST", "/v2/repository/models/notes/unload")


@pytest.mark.parametrize("binary", [True, False])
def test_rows_of_any_size_have_their_true_shapes(serve, connect, binary):
    server = serve()
    load(server, version=2)
    client = connect(server)
    for shape in [*((n, 2) for n in range(1, BOUND + 1)), (5, 3, 2), (1, BOUND, 2), (0, 2, 2)]:
        xs = normal(*shape, dtype=np.int64)
        got = client.infer("notes.scale", [tensor("xs", xs, binary)])
        np.testing.assert_array_equal(got.as_numpy("ys"), 2 * xs, strict=True)
        np.testing.assert_array_equal(got.as_numpy("total"), 2 * xs.sum((-2, -1)))
    for shape, cause in [
        ((BOUND + 1, 2), "n from 1 to 8"),
        ((2, 0, 2), "n from 1 to 8"),
        ((3, 3), r"expected i64\[n,2\]"),
        ((4,), r"expected the shape \[-1,-1,2\]"),
    ]:
        with pytest.raises(InferenceServerException, match=cause):
            client.infer("notes.scale", [tensor("xs", np.zeros(shape, np.int64), binary)])


def test_bad_sizes_and_ids_are_named(serve):
    server = serve()
    module = load(server)
    claim = {"name": "xs", "datatype": "INT64", "data": [1, 2]}
    rows = {"inputs": [{"name": "x", "datatype": "INT64", "shape": [2], "data": [1, 2]}]}
    for entry, inputs, session, cause in [
        ("scale", {"xs": [[1, 2]] * 9}, {}, "8"),
        ("scale", {"xs": [[1, 2], [3]]}, {}, 'input "xs"'),
        ("scale", {}, {}, '"xs" is missing'),
        ("scale", {"inputs": [claim | {"shape": [2**40, 2]}]}, {}, "n from 1 to 8"),
        ("scale", {"inputs": [claim | {"shape": [-1, 2]}]}, {}, "n from 1 to 8"),
        ("scale", {"inputs": [claim | {"shape": [2, 2]}]}, {}, "a list of 4"),
        ("peek", rows, {"sequence_id": 1, "sequence_start": True}, "one row"),
        ("peek", {"x": 0}, {"sequence_id": "é" * 65}, "limit of 128"),
        ("peek", {"x": 0}, {"sequence_id": 1, "sequence_start": 1}, "true or false"),
        *(("peek", {"x": 0}, {"sequence_id": id}, "2^64") for id in (2**64, -1, 1.5, True, [1])),
    ]:
        status, reply = module.ask(entry, inputs, **session)
        assert status == 400 and cause in reply["error"], (inputs, session, reply)
    for digit, id in enumerate(["é" * 64, "a", "a ", "A"]):
        module.append(digit, id, start=True)
    server.kill()
    server = serve()
    module = Notes(lambda: server)
    assert [module.peek(id) for id in ["é" * 64, "a", "a ", "A"]] == [0, 1, 2, 3]


def test_memory_is_counted_by_true_size(serve, tmp_path):
    """At their bounds, these rows would be past the limit of 2 GiB."""
    description = {
        "batch": [1],
        "sizes": {"n": 1 << 22},
        "inputs": [{"name": "x", "type": "u8[n]"}],
        "steps": [{"op": "kernel", "kernel": "nothing", "inputs": ["x"]}],
    }
    source = "const char *nothing(const rota_kernel_frame *frame) { return 0; }"
    server = serve(build(tmp_path / "wide", source, description))
    given = {"name": "x", "datatype": "UINT8", "shape": [600, 1], "data": [0] * 600}
    assert server.must("POST", "/v2/models/out/infer", {"inputs": [given]})["outputs"] == []


@pytest.mark.parametrize("sessions", [False, True])
def test_only_what_writes_or_shows_a_write_waits_for_the_disk(serve, tmp_path, sessions):
    """A preloaded library holds each sync while a file says so."""
    source, library, flag = tmp_path / "hold.c", tmp_path / "hold.so", tmp_path / "flag"
    source.write_text(f"""
        #include <sys/syscall.h>
        #include <unistd.h>
        int fdatasync(int fd) {{
            while (!access("{flag}", F_OK))
                usleep(1000);
            return syscall(SYS_fdatasync, fd);
        }}
        int fsync(int fd) {{ return fdatasync(fd); }}""")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    preload = ["env", f"LD_PRELOAD={library}", "ASAN_OPTIONS=verify_asan_link_order=0"]
    server = serve("--snapshot", 10**6, prefix=preload)
    module, a, b = load(server, sessions=sessions), ["a"] * sessions, ["b"] * sessions
    module.append(1, *a, start=sessions), module.append(2, *b, start=sessions)
    flag.touch()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        try:
            first = module.peek(*a)
            waiting = []
            for call in [
                lambda: module.append(3, *a),
                lambda: module.peek(*a),
                lambda: module.must("count", {"times": 1, "ms": 0}, *a, route="generate_stream"),
            ]:
                steps = server.program("notes")["steps"]
                waiting.append(pool.submit(call))
                until(lambda steps=steps: server.program("notes")["steps"] > steps)
            assert module.must("scale", {"xs": [[1, 2]]})["total"] == 3
            assert not sessions or module.peek(*b) == 2
            assert not concurrent.futures.wait(waiting, 0.2).done
        finally:
            flag.unlink()
        assert [each.result() for each in waiting[:2]] == [10 * first + 3] * 2
        assert b'"seen"' in waiting[2].result()


@pytest.mark.parametrize("padding", [0, 4096], ids=["small", "large"])
def test_a_reader_shows_no_run_that_a_power_cut_could_take_back(machine, tmp_path, padding):
    source = """
        #include <stdint.h>
        const char *count(const rota_kernel_frame *frame) {
            ++*(int64_t *)frame->args[0].data;
            return 0;
        }"""
    kind = f"i64[{1 + padding}]"
    read = {"op": "copy", "from": "runs", "to": "seen"}
    description = {
        "state": [{"name": "runs", "type": kind}],
        "entries": [
            {"name": "main", "steps": [{"op": "kernel", "kernel": "count", "outputs": ["runs"]}]},
            {"name": "read", "outputs": [{"name": "seen", "type": kind}], "steps": [read]},
        ],
    }
    server = machine.start(
        build(tmp_path / "runs", source, description), "--snapshot=3600", "--rate=500"
    )
    until(lambda: server.program("out")["runs"] > 50)
    seen = server.call("out.read")["seen"][0]
    machine.end("power_cut")
    assert (
        machine.start(machine.arguments[0], "--rate=0.001").call("out.read")["seen"][0]
        >= seen
        >= 50
    )


def test_sessions_keep_every_answered_call_through_power_cuts(machine):
    machine.start("--snapshot=0.05").must("PUT", PROGRAM, notes())
    module, counts = Notes(lambda: machine.server), [0] * 6

    def expected(client, count):
        return int(str(client + 1) * (count % 5 + 1))

    def keep_calling(client):
        """Each session has five calls, and each call is repeated until it is answered."""
        with contextlib.suppress(*BROKEN_CONNECTION):
            while True:
                count = counts[client]
                flags = {"start": count % 5 == 0, "end": count % 5 == 4}
                number = {"client_id": str(client), "sequence_number": count + 1}
                got = module.append(client + 1, f"{client}/{count // 5}", **flags, **number)
                assert got == expected(client, count)
                counts[client] += 1

    with concurrent.futures.ThreadPoolExecutor(len(counts)) as pool:
        for turn in range(4):
            goal = min(counts) + 7
            jobs = [pool.submit(keep_calling, client) for client in range(len(counts))]
            until(
                lambda goal=goal, jobs=jobs: (
                    machine.server.program("notes")
                    and (min(counts) >= goal or any(job.done() for job in jobs))
                )
            )
            machine.end("power_cut" if turn % 2 else "kill")
            assert [job.result() for job in jobs] and min(counts) >= goal
            machine.start(*machine.arguments)
    for client, count in enumerate(counts):
        assert all(module.is_gone(f"{client}/{ended}") for ended in range(count // 5))


def test_a_call_writes_only_its_own_session(serve):
    server = serve("--snapshot", 10**6)
    module = load(server, padding=1 << 10)
    for id in range(1, 201):
        module.append(1, id, start=True)

    def written():
        with open(f"/proc/{server.process.pid}/io") as counts:
            return int(dict(line.split(": ") for line in counts)["wchar"])

    before = written()
    assert [module.append(0, 7) for _ in range(10)][-1] == 10**10
    assert written() - before < 200 * 8 << 10


def test_sessions_on_a_full_disk(cramped):
    server = cramped.start()
    module = load(server, padding=1 << 12)
    module.append(1, "a", start=True)
    cramped.disk.fill()
    started = next(
        id for id in itertools.count(1) if module.try_append(1, id, start=True)[0] != 200
    )
    until(lambda: module.ask("peek", {"x": 0}, "a")[0] == 200)
    assert module.try_append(2, "a", end=True)[0] == 503
    cramped.disk.make_room()
    until(lambda: module.try_append(3, "a")[0] == 200)
    assert module.peek("a") == 13 and module.is_gone(started)


@pytest.mark.parametrize("damage", ["state", "id"])
def test_a_damaged_session_is_never_served(serve, damage):
    server = serve()
    load(server).append(MARK, "a", start=True)
    server.stop()
    path = files_of(server)[".db"]
    if damage == "state":
        flip_the_mark(path)
    else:
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE sessions SET id = CAST('b' AS BLOB)")
    assert serve().program("notes")["state"] == "failed"


def test_sessions_last_through_snapshots_and_stops_and_end_at_a_reset(serve):
    server = serve()
    module = load(server, "durable=false&session-memory=256")
    empty = server.must("GET", f"{PROGRAM}/state")
    module.append(1, "a", start=True), module.append(2, 2, start=True)
    assert '"session-memory"' in module.try_append(1, "c", start=True)[1]["error"]
    saved = server.must("GET", f"{PROGRAM}/state")
    for method, route, body in [("POST", "reset", None), ("PUT", "state", empty)]:
        server.must(method, f"{PROGRAM}/{route}", body)
        assert module.is_gone("a") and module.is_gone(2)
        server.must("PUT", f"{PROGRAM}/state", saved)
    assert module.append(3, "a") == 13
    assert "cannot carry over" in refusal(server, "PUT", PROGRAM, notes(False))
    assert "session-memory" in refusal(server, "PUT", f"{PROGRAM}?session-memory=1", notes())
    assert "name a session" in refusal(server, "GET", f"{PROGRAM}/state?format=npz")
    server.must("POST", "/v2/repository/models/notes/unload")
    assert "reset" in refusal(server, "PUT", PROGRAM, notes(False))
    assert server.must("POST", "/v2/repository/models/notes/load")["kept_state"]
    module.append(4, 2)
    server.stop()
    server = serve()
    module = Notes(lambda: server)
    assert module.peek("a") == 13 and module.peek(2) == 24
    assert not server.must("PUT", f"{PROGRAM}?reset=true", notes(False))["kept_state"]
    assert "no sessions" in refusal(server, "PUT", f"{PROGRAM}/state", saved)


def test_a_long_queue_behind_an_end_is_refused(serve):
    server = serve()
    module = load(server)
    module.append(1, "a", start=True)
    os.kill(worker := server.program("notes")["pid"], signal.SIGSTOP)
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(contextlib.closing(server.connect())) for _ in range(100)]
        for place, each in enumerate(calls, 1):
            body = json.dumps(request({"x": 0}, "a", end=True))
            each.request("POST", "/v2/models/notes.peek/generate", body)
            until(lambda n=place: sum(map(server.program("notes").get, ["queued", "active"])) == n)
        os.kill(worker, signal.SIGCONT)
        assert [each.getresponse().status for each in calls] == [200] + [400] * 99


def test_new_parameters_are_a_version_that_only_a_rollback_or_an_upgrade_undoes(serve, tmp_path):
    (path := tmp_path / "notes.rota").write_bytes(notes(False))
    server = serve(path)
    module, params = Notes(lambda: server), f"{PROGRAM}/params"

    def values():
        return list(server.must("GET", f"{params}?format=json").values())

    module.append(4)
    for body, cause in [
        ({"gain": 3, "gian": 3}, '"gian"'),
        ({"gain": 3, "bias": {"pair": [1]}}, "bias.pair"),
        (npz(gain=np.float32(3)), "gain"),
        (b"junk", "JSON"),
        (b"", "empty"),
    ]:
        assert cause in refusal(server, "PUT", params, body)
    assert "is missing" in refusal(server, "PUT", f"{params}?whole=true", {"gain": 3})
    assert (values(), server.program("notes")["version"]) == ([1, [0, 0]], 1)

    server.must("PUT", params, npz(gain=np.int64(3)))
    reply = server.must("PUT", params, safetensors.numpy.save({"bias.pair": np.int64([10, 20])}))
    assert (reply["version"], reply["kept_state"], module.peek()) == (3, True, 4)
    assert 'params program="notes" text="the state was carried over"' in server.log.read_text()
    server.must("POST", f"{PROGRAM}/reset")
    server.must("POST", "/v2/repository/models/notes/load")
    server.kill()
    server = serve(path)
    assert module.must("scale", {"xs": [[1, 1]]})["total"] == 36 and module.peek() == 0
    stored = safetensors.numpy.load(server.must("GET", f"{params}?name=bias"))
    assert {name: each.tolist() for name, each in stored.items()} == {"bias.pair": [10, 20]}
    server.must("POST", f"{PROGRAM}/rollback")
    assert values() == [3, [0, 0]]
    server.must("POST", f"{PROGRAM}/stop")
    assert server.must("PUT", f"{params}?name=gain", b"9")["state"] == "stopped"
    server.stop()
    path.write_bytes(notes(False, version=2))
    server = serve(path)
    assert values() == [2, [0, 0]]
    server.must("PUT", "/rota/programs/halve", HALVE.read_bytes())
    assert "no parameters" in refusal(server, "PUT", "/rota/programs/halve/params", {"a": 1})


def test_the_commands_for_parameters(serve, tmp_path):
    server = serve()
    module = load(server, sessions=False)
    assert rota_at(server, "params", "notes") == "gain: i64[]\nbias.pair: i64[2]\n"
    (file := tmp_path / "new.npz").write_bytes(npz(gain=5))
    arguments = ["params", "notes", file, "bias.pair=[1, 2]", "--state-dir", server.state]
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=True)
    assert done.stdout == "notes: running, version 2\n" and "state was carried over" in done.stderr
    assert module.must("scale", {"xs": [[1, 1]]})["total"] == 13
    wrong = rota_at(server, "params", "notes", "gain=1", "gian=1", status=4)
    assert 'gian=1: no parameter is named "gian"' in wrong
    assert json.loads(rota_at(server, "params", "notes", "--json"))["gain"] == 5
    rota_at(server, "params", "notes", "-o", file)
    with np.load(file) as saved:
        assert saved["bias.pair"].tolist() == [1, 2]


@pytest.mark.parametrize("session", [[], ["--session", "007"]], ids=["shared", "session"])
def test_the_commands_for_state_and_calls(serve, tmp_path, session):
    server = serve()
    load(server, sessions=bool(session))

    def call(*arguments, **options):
        return rota_at(server, "call", *arguments, *session, **options)

    def state(action, *arguments, **options):
        return rota_at(server, "state", action, "notes", *arguments, *session, **options)

    assert json.loads(call("notes.spell", "[1, 2]", *["--start"] * bool(session))) == {
        "logs": [1, 12]
    }
    assert json.loads(call("notes", "-e", "spell", "[[3], [4, 5]]")) == {
        "logs": [[123], [1234, 12345]]
    }
    assert "8" in call("notes.spell", json.dumps([0] * 9), status=4)
    assert "notes.peek" in call("notes", status=3)
    scaled = rota_at(server, "call", "notes.scale", "[[[1, 2]], [[3, 4]]]")
    assert json.loads(scaled) == {"ys": [[[1, 2]], [[3, 4]]], "total": [3, 7]}

    state("save", first := tmp_path / "state.safetensors")
    assert safetensors.numpy.load_file(first)["log"].tolist() == [12345]
    state("set", "tag=1", "log=[6]")
    assert json.loads(state("get", "tag")) == {"tag": 1}
    assert '"gat"' in state("get", "gat", status=4)
    state("save", second := tmp_path / "state.npz")
    (part := tmp_path / "part.npz").write_bytes(npz(tag=2))
    assert '"log"' in state("restore", part, status=4)
    if session:
        assert rota_at(server, "state", "sessions", "notes").startswith('"007"  idle for ')
        state("end")
        assert "is unknown" in call("notes.peek", "0", status=4)
        for action in [["get"], ["set", "tag=1"], ["save", tmp_path / "none.npz"], ["end"]]:
            assert "is unknown" in state(*action, status=4)
        assert "--session" in rota_at(server, "call", "notes.peek", "0", status=4)
    for file, log in [(first, 12345), (second, 6)]:
        state("restore", file)
        assert json.loads(call("notes.peek", "[0, 1]", *["--end"] * bool(session))) == {
            "seen": [log, log + 1]
        }
    assert not session or rota_at(server, "state", "sessions", "notes") == ""


@pytest.mark.parametrize(
    ("text", "seconds"), [("250ms", 0.25), ("90s", 90), ("5m", 300), ("1.5h", 5400), ("1K", 1024)]
)
def test_a_time_may_have_a_unit(serve, text, seconds):
    server = serve("--drain=1m")
    load(server, f"session-idle={text}")
    sequences = server.must("GET", "/v2/models/notes.append/config")["sequence_batching"]
    assert sequences["max_sequence_idle_microseconds"] == seconds * 1e6
    status, answer = server.ask("PUT", "/rota/programs/notes?linger=2m", notes())
    assert status == 400 and "linger needs from 0 to 60 seconds" in answer["error"]
