"""What every executor does, wherever the program runs."""

import contextlib
import json
import os
import re
import select
import signal
import time

import pytest

from helpers import build
from notes import Notes, notes, request
from serving import until

CALL, PROGRAM = "/v2/models/log/generate", "/rota/programs/log"
FAIL, CRASH = -1, -2
NO_CHECKPOINTS = "--snapshot=1000000"  # one would wait for a frozen worker, ahead of the calls


def recorder(directory, version=1, padding=0):
    """It appends the digit `x` to its log, after spinning for `ms`, and signs its answer.

    0 only reads the log. FAIL and CRASH spoil the state first.
    """
    source = f"""
        #include <stdint.h>
        #include <time.h>
        static int64_t now(void) {{
            struct timespec time;
            clock_gettime(CLOCK_MONOTONIC, &time);
            return time.tv_sec * 1000 + time.tv_nsec / 1000000;
        }}
        const char *append(const rota_kernel_frame *frame) {{
            int64_t x = *(const int64_t *)frame->args[0].data;
            int64_t ms = *(const int64_t *)frame->args[1].data;
            uint64_t *answer = frame->args[2].data, *log = frame->args[3].data;
            for (int64_t end = now() + ms; now() < end;)
                nanosleep(&(struct timespec){{0, 1000000}}, 0);
            answer[0] = *log = x ? *log * 10 + x : *log, answer[1] = x, answer[2] = {version};
            if (x == {CRASH})
                __builtin_trap();
            return x == {FAIL} ? "a negative x" : 0;
        }}"""
    ports = {"inputs": ["x", "ms"], "outputs": ["answer", "log"]}
    description = {
        "place": "pin",
        "in_place": padding > 0,
        "inputs": [{"name": "x", "type": "i64[]"}, {"name": "ms", "type": "i64[]"}],
        "outputs": [{"name": "answer", "type": "u64[3]"}],
        "state": [{"name": "log", "type": f"u64[{1 + padding}]"}],
        "steps": [{"op": "kernel", "kernel": "append", **ports}],
    }
    return build(directory / f"log{version}-{padding}", source, description).read_bytes()


@pytest.fixture(scope="module", params=[0, 1 << 14], ids=["small", "large"])
def versions(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    return {version: recorder(directory, version, request.param) for version in (1, 2)}


class Site:
    """Clients talk to `front`, and the program runs on `back`, which may be the same server."""

    def __init__(self, kind, request, versions):
        self.kind, self.request, self.versions = kind, request, versions
        self.boot()

    def boot(self):
        if self.kind == "lone":
            self.servers = [self.request.getfixturevalue("serve")(NO_CHECKPOINTS)]
        else:
            fleet = self.request.getfixturevalue("fleet")
            self.servers = fleet.form(1 if self.kind == "member" else 2, NO_CHECKPOINTS)
        self.front, self.back = self.servers[-1], self.servers[0]

    def load(self, settings=""):
        self.back.must("PUT", f"{PROGRAM}?{settings}", self.versions[1])
        if self.kind == "pinned":
            self.back.place("log", "pin", "a")

    def kill_and_restart(self):
        for server in self.servers:
            server.kill()
        self.boot()
        until(lambda: self.ask(0)[0] == 200)

    def ask(self, x, ms=0, **parameters):
        return self.front.ask("POST", CALL, {"x": x, "ms": ms, "parameters": parameters})

    def call(self, x, **parameters):
        status, reply = self.ask(x, **parameters)
        assert status == 200, reply
        return reply["answer"][0]

    def send(self, x, ms=0, **parameters):
        """Returns its connection once the server has taken it."""
        connection = self.front.connect()
        connection.request("POST", CALL, json.dumps({"x": x, "ms": ms, "parameters": parameters}))
        self.front.program("log")
        return contextlib.closing(connection)

    @contextlib.contextmanager
    def frozen(self):
        """A call of 1 stays in the worker meanwhile."""
        self.call(0)  # by now a member has read its first state
        worker = self.back.program("log")["pid"]
        os.kill(worker, signal.SIGSTOP)
        with self.send(1) as first:
            until(lambda: self.back.program("log")["active"] == 1)
            try:
                yield
            finally:
                os.kill(worker, signal.SIGCONT)
            assert first.getresponse().status == 200

    def await_queued(self, count):
        until(lambda: self.back.program("log")["queued"] == count)


@pytest.fixture(params=["lone", "member", "pinned"])
def site(request, versions):
    return Site(request.param, request, versions)


def test_a_call_that_fails_or_crashes_leaves_no_trace(site):
    site.load()
    assert site.call(1) == 1
    status, reply = site.ask(FAIL)
    assert status == 500 and "a negative x" in reply["error"]
    assert site.call(2) == 12
    assert [site.ask(CRASH)[0] for _ in range(12)] == [500] * 12
    assert site.call(3) == 123
    os.kill(site.back.program("log")["pid"], signal.SIGKILL)
    until(lambda: site.back.program("log")["crashes"] == 13)
    assert site.call(4) == 1234


def test_an_answered_call_outlasts_a_kill_and_its_number_is_kept(site):
    site.load()
    assert site.call(1, client_id="c", sequence_number=1) == 1
    assert site.call(2, client_id="c", sequence_number=2) == 12
    assert site.call(3) == 123
    assert site.call(2, client_id="c", sequence_number=2) == 12
    site.kill_and_restart()
    assert site.call(2, client_id="c", sequence_number=2) == 12
    status, reply = site.ask(1, client_id="c", sequence_number=1)
    assert status == 400 and "too late" in reply["error"]
    assert site.call(0) == 123


def test_a_repeat_of_a_call_that_is_under_way_or_has_failed(site):
    site.load()
    number = {"client_id": "c", "sequence_number": 1}
    with contextlib.ExitStack() as stack:
        with site.frozen():
            twins = [stack.enter_context(site.send(2, **number)) for _ in range(2)]
        assert [json.load(each.getresponse())["answer"][0] for each in twins] == [12, 12]
    number["sequence_number"] = 2
    assert site.ask(FAIL, **number) == site.ask(3, **number)
    assert site.call(0) == 12


def test_a_higher_priority_goes_first(site):
    site.load()
    with contextlib.ExitStack() as stack:
        with site.frozen():
            calls = [
                stack.enter_context(site.send(x, priority=priority))
                for x, priority in ((2, 1000), (3, 500), (4, 1))
            ]
            site.await_queued(3)
        assert [each.getresponse().status for each in calls] == [200] * 3
    assert site.call(0) == 1432


def test_a_queued_call_is_withdrawn_when_its_client_leaves_or_its_time_is_up(site):
    site.load()
    with site.frozen():
        with site.send(2):
            site.await_queued(1)
        until(lambda: site.front.program("log")["requests"]["cancelled"] == 1)
        status, reply = site.ask(3, timeout=1000)
        assert status == 503 and "deadline" in reply["error"]
        site.await_queued(0)
    assert site.call(4) == 14


def test_a_call_is_answered_at_its_deadline_and_its_step_runs_on(site):
    site.load()
    number = {"client_id": "c", "sequence_number": 1}
    assert site.ask(5, ms=400, timeout=100_000, **number)[0] == 503
    assert site.call(5, **number) == 5
    assert site.call(0) == 5
    assert site.back.program("log")["crashes"] == 0


def test_a_full_queue_refuses(site):
    site.load("queue=1")
    with site.frozen():
        status, reply = site.ask(2)
        assert status == 503 and "queue of 1" in reply["error"]
    assert site.call(0) == 1


def test_a_stream_has_one_event(site):
    site.load()
    events = site.front.must("POST", f"{CALL}_stream", {"x": 7, "ms": 0}).split(b"data: ")[1:]
    assert [json.loads(each)["answer"][0] for each in events] == [7]


def latest(server):
    status, reply = server.ask("GET", f"{PROGRAM}/latest")
    return reply["outputs"][0]["data"] if status == 200 else [None] * 3


def test_runs_count_their_overruns_and_keep_their_inputs(site):
    site.load("rate=200")
    site.front.must("PUT", f"{PROGRAM}/inputs", {"x": 7, "ms": 20})
    until(lambda: latest(site.front)[1] == 7)
    until(lambda: site.back.program("log")["overruns"] > 10)
    site.kill_and_restart()
    until(lambda: latest(site.front)[1] is not None)
    assert latest(site.front)[1] == 7


def test_the_inputs_of_runs_cannot_have_a_calls_number(site):
    site.load("rate=0.001")
    number = {"client_id": "c", "sequence_number": 1}
    site.call(1, **number)
    status, reply = site.front.ask(
        "PUT", f"{PROGRAM}/inputs", {"x": 7, "ms": 0, "parameters": number}
    )
    assert status == 400 and "of their own" in reply["error"]


def test_runs_that_keep_failing_give_up(site):
    site.load("rate=200")
    site.front.must("PUT", f"{PROGRAM}/inputs", {"x": FAIL, "ms": 0})
    until(lambda: site.back.program("log")["state"] == "failed")
    assert "a negative x" in site.back.program("log")["reason"]


def test_state_and_numbers_follow_an_upgrade_and_a_rollback(site):
    site.load()
    number = {"client_id": "c", "sequence_number": 1}
    assert site.call(1, **number) == 1
    site.front.must("PUT", f"{PROGRAM}?queue=9", site.versions[2])
    assert site.ask(1, **number)[1]["answer"] == [1, 1, 1]
    assert site.ask(2)[1]["answer"] == [12, 2, 2]
    site.front.must("POST", f"{PROGRAM}/rollback")
    assert site.ask(3)[1]["answer"] == [123, 3, 1]
    site.kill_and_restart()
    assert site.ask(4)[1]["answer"] == [1234, 4, 1]


NOTES = "/rota/programs/notes"


class ModuleSite(Site, Notes):
    """The same for the module of notes.py."""

    ask, must = Notes.ask, Notes.must

    def find_server(self):
        return self.front

    def load(self, contents, settings=""):
        self.back.must("PUT", f"{NOTES}?{settings}", contents)
        if self.kind == "pinned":
            self.back.place("notes", "pin", "a")

    def kill_and_restart(self):
        for server in self.servers:
            server.kill()
        self.boot()
        until(lambda: self.ask("peek", {"x": 0})[0] != 503)
        until(lambda: self.ask("peek", {"x": 0}, "nobody")[0] != 503)

    def send(self, entry, inputs, *session, route="generate", **parameters):
        connection = self.front.connect()
        body = json.dumps(request(inputs, *session, **parameters))
        connection.request("POST", f"/v2/models/notes.{entry}/{route}", body)
        self.front.program("notes")
        return contextlib.closing(connection)

    @contextlib.contextmanager
    def frozen(self):
        """A call of a session of its own stays in the worker meanwhile."""
        self.append(1, "frozen", start=True)
        worker = self.back.program("notes")["pid"]
        os.kill(worker, signal.SIGSTOP)
        with self.send("append", {"x": 1, "ms": 0}, "frozen", end=True) as first:
            until(lambda: self.back.program("notes")["active"] == 1)
            try:
                yield
            finally:
                os.kill(worker, signal.SIGCONT)
            assert first.getresponse().status == 200

    def sessions(self):
        return self.back.program("notes")["sessions"]

    def stream(self, inputs, *session, **parameters):
        reply = self.must("count", inputs, *session, route="generate_stream", **parameters)
        events = [json.loads(each) for each in reply.split(b"data: ")[1:]]
        return [each.get("seen", each.get("error")) for each in events]


@pytest.fixture(params=["lone", "member", "pinned"])
def module(request):
    return ModuleSite(request.param, request, None)


@pytest.mark.parametrize("padding", [0, 1 << 12], ids=["small", "large"])
def test_entries_of_any_size_share_a_state_that_outlasts_a_kill(module, padding):
    module.load(notes(False, padding=padding))
    number = {"client_id": "c", "sequence_number": 1}
    assert module.append(1) == 1
    assert module.must("spell", {"xs": [2, 3, 4]})["logs"] == [12, 123, 1234]
    assert module.must("spell", {"xs": [5]}, **number)["logs"] == [12345]
    assert module.ask("append", {"x": CRASH, "ms": 0})[0] == 500
    assert module.must("scale", {"xs": [[1, 2], [3, 4]]})["ys"] == [[1, 2], [3, 4]]
    assert module.stream({"times": 2, "ms": 0}) == [12345, 12345]
    module.kill_and_restart()
    rows = {"inputs": [{"name": "x", "datatype": "INT64", "shape": [3], "data": [0, 1, 2]}]}
    assert module.must("peek", rows, route="infer")["outputs"][0]["data"] == [12345, 12346, 12347]
    assert module.must("spell", {"xs": [5]}, **number)["logs"] == [12345]
    for entry, inputs in [("spell", {"xs": [5, 6]}), ("append", {"x": 5, "ms": 0})]:
        status, reply = module.ask(entry, inputs, **number)
        assert status == 400 and "a number of its own" in reply["error"]
    status, reply = module.ask("peek", {"x": 0}, 1, start=True)
    assert status == 400 and "sessions=True" in reply["error"]

    module.front.must("PUT", f"{NOTES}/state", {"log": [9] + [0] * padding})
    assert module.append(1) == 91
    module.kill_and_restart()
    assert module.front.must("GET", f"{NOTES}/state?format=json&name=tag") == {"tag": 7}
    assert module.must("spell", {"xs": [5]}, **number)["logs"] == [12345]
    assert module.peek() == 91


@pytest.mark.parametrize(
    ("sessions", "padding"),
    [(False, 0), (False, 1 << 12), (True, 0)],
    ids=["small", "large", "sessions"],
)
def test_a_call_stores_and_sends_its_true_size_and_not_the_bound(module, sessions, padding):
    bound, session = 1 << 18, ["s"] * sessions
    module.load(notes(sessions, padding=padding, bound=bound))
    module.append(0, *session, start=True)

    def spell(client, digits):
        return module.must("spell", {"xs": digits}, *session, client_id=client, sequence_number=1)

    calls = {"a": [1, 2], "b": [3] * 9, "c": [4]}
    answers = {client: spell(client, digits) for client, digits in calls.items()}
    assert module.ask("append", {"x": CRASH, "ms": 0}, *session)[0] == 500
    assert module.peek(*session) == 123333333334
    for server in module.servers:
        assert sum(each.stat().st_size for each in (server.state / "state").iterdir()) < 4 * bound
        sent = re.search(
            rb"^rota_fleet_sent_bytes_total (\d+)", server.must("GET", "/metrics"), re.M
        )
        assert module.kind == "lone" or int(sent[1]) < 4 * bound
    module.kill_and_restart()
    assert {client: spell(client, digits) for client, digits in calls.items()} == answers
    assert module.peek(*session) == 123333333334


def test_a_session_begins_and_ends_only_when_a_call_says_so_and_succeeds(module):
    module.load(notes())
    assert module.is_gone(7)
    for x in (FAIL, CRASH):
        assert module.try_append(x, 7, start=True)[0] == 500
        assert module.is_gone(7)
    assert module.append(1, 7, start=True) == 1
    assert module.append(2, "7", start=True) == 2
    assert module.must("spell", {"xs": [3, 4]}, 7)["logs"] == [13, 134]
    for x, flags in [(FAIL, {"start": True}), (FAIL, {"end": True}), (CRASH, {})]:
        assert module.try_append(x, 7, **flags)[0] == 500
    assert (module.peek(7), module.peek("7")) == (134, 2)
    assert module.append(5, 7, start=True) == 5
    assert module.peek("7", end=True) == 2
    assert module.append(6, "once", start=True, end=True) == 6

    scale = ("scale", {"xs": [[1, 2]]})
    assert module.must(*scale)["total"] == module.must(*scale, "s", start=True)["total"] == 3
    assert module.ask(*scale, "absent")[0] == 400
    for session in [(), (0,), ("",)]:
        status, reply = module.ask(
            "peek", {"x": 0}, *session, **({"start": True} if session else {})
        )
        assert status == 400 and "needs a session" in reply["error"]
    for _ in range(2):
        assert (module.peek(7), module.peek("s"), module.sessions()["count"]) == (5, 0, 2)
        assert module.is_gone("7") and module.is_gone("once")
        module.kill_and_restart()


def test_calls_of_a_session_keep_their_order_and_those_of_others_share_steps(module):
    module.load(notes())
    with contextlib.ExitStack() as stack:
        with module.frozen():
            before = module.back.program("notes")["steps"]
            calls = [
                stack.enter_context(module.send(entry, inputs, session, **parameters))
                for entry, inputs, parameters in [
                    ("append", {"x": 1, "ms": 0}, {"start": True, "priority": 1000}),
                    ("spell", {"xs": [2]}, {"priority": 1}),
                    ("append", {"x": 3, "ms": 0}, {"priority": 500}),
                    ("peek", {"x": 0}, {"end": True, "priority": 1}),
                    ("peek", {"x": 0}, {}),
                ]
                for session in "abcd"
                if session == "a" or entry != "spell"
            ]
            with module.send("append", {"x": 9, "ms": 0}, "e", start=True):
                until(lambda: module.back.program("notes")["queued"] > 4)
            until(lambda: module.front.program("notes")["requests"]["cancelled"] == 1)
        replies = [json.load(each.getresponse()) for each in calls]
    assert [each["seen"] for each in replies[-8:-4]] == [123, 13, 13, 13]
    assert all("has ended" in each["error"] for each in replies[-4:])
    # From another machine the later calls come one by one, and a step waits for none.
    assert module.kind == "pinned" or module.back.program("notes")["steps"] - before < 10


def test_calls_of_sessions_that_wait_together_take_one_step(module):
    module.load(notes())
    with contextlib.ExitStack() as stack:
        with module.frozen():
            calls = [
                stack.enter_context(module.send("append", {"x": x, "ms": 0}, str(x), start=True))
                for x in (1, 2, 3, 4)
            ]
            until(lambda: module.back.program("notes")["queued"] == 4)
        assert [json.load(each.getresponse())["answer"][0] for each in calls] == [1, 2, 3, 4]
    until(lambda: module.back.program("notes")["stepped_rows"] == 6)
    assert module.back.program("notes")["steps"] == 3  # the first two are those of `frozen`


def test_a_stream_changes_its_session_only_once_it_is_done(module):
    module.load(notes())
    assert module.stream({"times": 2, "ms": 0}, "a", start=True) == [2, 21]
    *steps, failure = module.stream({"times": 5, "ms": 0}, "a")
    assert steps == [215, 2154] and "three are left" in failure
    assert module.must("count", {"times": 1, "ms": 0}, "a")["seen"] == 211
    module.kill_and_restart()
    assert module.peek("a") == 211


def test_a_start_past_the_limit_is_refused_and_idle_sessions_expire_for_good(module):
    module.load(notes(), "sessions=2")
    assert [module.append(1, each, start=True) for each in "aba"] == [1] * 3
    status, reply = module.try_append(1, "c", start=True)
    assert status == 503 and "limit of 2 sessions" in reply["error"]
    assert module.peek("a", end=True) == module.append(1, "c", start=True) == 1

    module.front.must("PUT", f"{NOTES}?sessions=&session-idle=1", notes())
    assert module.must("append", {"x": 2, "ms": 1200}, "d", start=True)["answer"][0] == 2
    assert module.must("append", {"x": 3, "ms": 1200}, "d")["answer"][0] == 23
    until(lambda: module.sessions()["count"] == 0)
    assert module.sessions()["expired"] == 3 and module.is_gone("d")
    module.kill_and_restart()
    assert all(module.is_gone(each) for each in "bcd")


def test_sessions_and_numbers_follow_upgrades_new_parameters_and_rollbacks(module):
    module.load(notes())
    first, last = ({"client_id": each, "sequence_number": 1} for each in "fl")
    assert module.append(1, "a", start=True, **first) == 1
    assert module.append(2, "b", start=True) == 2
    assert module.append(3, "b", end=True, **last) == 23

    def check(x, answer):
        assert module.try_append(x, "a")[1]["answer"] == answer
        assert module.append(1, "a", start=True, **first) == 1
        assert module.append(3, "b", end=True, **last) == 23
        assert module.try_append(3, "a", **last)[0] == 400

    assert module.front.must("PUT", f"{NOTES}/params", {"gain": 50})["kept_state"]
    check(2, [12, 50, 1])
    assert module.front.must("PUT", NOTES, notes(version=2, is_reversed=True))["kept_state"]
    check(3, [123, 2, 2])
    module.front.must("POST", f"{NOTES}/rollback")
    module.kill_and_restart()
    check(4, [1234, 50, 1])
    assert module.is_gone("b")


def test_the_owner_lists_reads_sets_and_ends_sessions(module):
    module.load(notes())
    module.append(1, 2**64 - 1, start=True)
    module.append(2, "12", start=True)
    state = f"{NOTES}/state?session="
    assert module.front.must("GET", f"{state}%2212%22&format=json") == {"log": [2], "tag": 7}
    for method, body in [("GET", None), ("PUT", {"tag": 1})]:
        status, reply = module.front.ask(method, f"{state}12", body)
        assert status == 400 and "session 12 is unknown" in reply["error"]
    module.front.must("PUT", f"{state}{2**64 - 1}", {"log": [8]})
    module.front.must("PUT", f"{state}new&start=true", {"tag": 1})
    module.front.must("DELETE", f"{NOTES}/sessions?session=%2212%22")
    module.kill_and_restart()
    listed = module.front.must("GET", f"{NOTES}/sessions")["sessions"]
    assert {each["id"]: each["is_number"] for each in listed} == {
        f"{2**64 - 1}": True,
        "new": False,
    }
    assert module.front.must("GET", f"{state}new&format=json") == {"log": [0], "tag": 1}
    assert module.append(1, 2**64 - 1) == 81


def times_of(site, name):
    """Its statistics, and their times in milliseconds. The parts never pass the whole."""
    (counted,) = site.front.must("GET", f"/v2/models/{name}/stats")["model_stats"]
    stats = counted["inference_stats"]
    parts = [stats[each] for each in ("queue", "compute_input", "compute_infer", "compute_output")]
    assert all(each["count"] == stats["success"]["count"] and each["ns"] > 0 for each in parts)
    assert sum(each["ns"] for each in parts) <= stats["success"]["ns"]
    return counted, {key: each["ns"] / 1e6 for key, each in stats.items()}


def test_waiting_is_queue_and_steps_are_compute(module):
    module.load(notes())
    module.append(1, "s", start=True)
    with contextlib.ExitStack() as stack:
        with module.frozen():
            call = stack.enter_context(module.send("count", {"times": 2, "ms": 20}, "s"))
            module.front.program("notes")
            began = time.monotonic()
            assert module.ask("peek", {"x": 0}, "s", timeout=50_000)[0] == 503
            waited = 1e3 * (time.monotonic() - began)
        assert call.getresponse().status == 200
    _, ms = times_of(module, "notes.count")
    if module.kind == "pinned":  # this machine sees only the whole trip
        assert ms["compute_infer"] >= waited + 40
    else:
        assert ms["queue"] >= waited - ms["compute_input"] and ms["compute_infer"] >= 40
    module.stream({"times": 2, "ms": 20}, "s")
    counted, after = times_of(module, "notes.count")
    assert after["compute_infer"] >= ms["compute_infer"] + 40 and counted["inference_count"] == 2


def test_rows_that_share_a_step_are_charged_for_it_once(module):
    module.load(notes())
    xs = {"name": "xs", "datatype": "INT64", "shape": [10, 1, 2], "data": list(range(20))}
    module.front.must("POST", "/v2/models/notes.scale/infer", {"inputs": [xs]})
    counted, ms = times_of(module, "notes.scale")
    steps = {each["batch_size"]: each["compute_infer"] for each in counted["batch_stats"]}
    assert {rows: each["count"] for rows, each in steps.items()} == {4: 2, 2: 1}
    assert (counted["inference_count"], counted["execution_count"]) == (10, 3)
    assert ms["compute_infer"] == sum(each["ns"] for each in steps.values()) / 1e6


def test_the_wait_for_an_upgrade_is_queue(module):
    module.load(notes())
    module.append(1, "s", start=True)
    with contextlib.ExitStack() as stack:
        upgrade = stack.enter_context(contextlib.closing(module.front.connect()))
        with module.frozen():
            upgrade.request("PUT", NOTES, notes(version=2), module.front.owner)

            def is_held():
                """A bad request is answered at once, unless it is held."""
                with module.send("peek", {}) as probe:
                    return not select.select([probe.sock], [], [], 0.2)[0]

            until(is_held)
            call = stack.enter_context(module.send("spell", {"xs": [2]}, "s"))
            began = time.monotonic()
            assert is_held()
            waited = 1e3 * (time.monotonic() - began)
        assert upgrade.getresponse().status == call.getresponse().status == 200
    _, ms = times_of(module, "notes.spell")
    assert ms["queue"] >= waited


def test_failures_of_calls_and_of_runs_have_their_causes(site):
    site.load()
    assert [site.ask(x, 20)[0] for x in (1, FAIL, CRASH)] == [200, 500, 500]
    assert site.front.program("log")["failures"]["causes"] == {"kernel_error": 1, "crash": 1}
    counted, ms = times_of(site, "log")
    assert counted["inference_stats"]["fail"]["count"] == 2
    assert ms["compute_infer"] >= 19 and ms["fail"] >= 38  # its clock counts whole milliseconds
    site.back.must("PUT", f"{PROGRAM}?rate=1000", site.versions[1])
    site.front.must("PUT", f"{PROGRAM}/inputs", {"x": FAIL, "ms": 0})
    until(lambda: site.back.program("log")["state"] == "failed")
    latest = site.back.program("log")["failures"]["recent"][0]
    assert (latest["run"], latest["cause"], latest["count"]) == (True, "kernel_error", 10)
    assert 'run-failed program="log" cause="kernel_error"' in site.back.log.read_text()
