"""Failures, the split of latency and Triton's statistics, in every place that shows them."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import termios

import pyte
import pytest

from helpers import COMMAND, ROOT, command
from limits import limit
from notes import CRASH, FAIL, Notes, notes, request
from serving import COUNTDOWN, HALVE, until

PROMTOOL = ROOT / "build/tools/usr/bin/promtool"
KEPT, LOGGED = limit("KEPT_FAILURES"), limit("LOGGED_FAILURES")
MS = 10**6


def serve_notes(serve, settings="", **options):
    server = serve()
    server.must("PUT", f"/rota/programs/notes?{settings}", notes(**options))
    return server, Notes(lambda: server)


def halve(server, **inputs):
    return server.ask("POST", "/v2/models/halve/generate", inputs)


def send(server, entry, inputs, *session, **parameters):
    """Returns its connection once the server has taken it."""
    connection = server.connect()
    body = json.dumps(request(inputs, *session, **parameters))
    connection.request("POST", f"/v2/models/notes.{entry}/generate", body)
    server.program("notes")
    return contextlib.closing(connection)


def rota(server, *arguments, **options):
    return command(*arguments, "--state-dir", server.state, **options)


def test_each_failure_is_kept_with_its_cause_and_its_clients_message(serve):
    server, module = serve_notes(serve, "queue=2", sessions=False)
    told = {
        "bad_request": module.ask("peek", {"y": 0}),
        "kernel_error": module.try_append(FAIL),
        "crash": module.try_append(CRASH),
    }
    module.peek()
    worker = server.program("notes")["pid"]
    os.kill(worker, signal.SIGSTOP)
    with send(server, "peek", {"x": 0}) as first:
        told["timeout"] = module.ask("peek", {"x": 0}, timeout=1000)
        until(lambda: (now := server.program("notes"))["queued"] + now["active"] == 1)
        with send(server, "peek", {"x": 0}):
            told["queue_full"] = module.ask("peek", {"x": 0})
        until(lambda: server.program("notes")["requests"]["cancelled"] == 1)
        os.kill(worker, signal.SIGCONT)
        assert first.getresponse().status == 200
    server.must("POST", "/rota/programs/notes/stop")
    told["not_ready"] = module.ask("peek", {"x": 0})

    failures = server.program("notes")["failures"]
    causes = [*list(told)[:-1], "cancelled", "not_ready"]
    assert (failures["total"], failures["causes"]) == (7, dict.fromkeys(causes, 1))
    assert [each["cause"] for each in failures["recent"]] == causes[::-1]
    recent = {each["cause"]: each for each in failures["recent"]}
    assert all(recent[cause]["message"] == reply["error"] for cause, (_, reply) in told.items())
    assert (recent["crash"]["model"], recent["timeout"]["model"]) == ("notes.append", "notes.peek")
    (listed,) = server.must("GET", "/rota/programs")["programs"]
    assert listed["failures"] == {**failures, "recent": failures["recent"][:1]}

    metrics = server.must("GET", "/metrics")
    assert b'rota_failures_total{program="notes",cause="crash"} 1\n' in metrics
    assert b'rota_failures_total{program="notes",cause="storage"} 0\n' in metrics
    for part in ("duration", "queue", "compute"):
        assert f'{part}_seconds_count{{program="notes",model="notes.peek"}} 2\n'.encode() in metrics
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=metrics, capture_output=True)
    assert checked.returncode == 0, checked.stderr
    line = 'request-failed program="notes" model="notes.append" cause="kernel_error" text="'
    assert re.search(f"{line}.*a negative x", server.log.read_text())


def test_a_flood_pushes_out_no_other_cause_and_its_log_is_short(serve):
    server = serve(HALVE)
    assert halve(server, x=3)[0] == 500
    for _ in range(100):
        assert halve(server, same=1)[0] == 400
    same, odd = server.program("halve")["failures"]["recent"]
    assert (same["count"], odd["count"]) == (100, 1)
    assert odd["time"] < same["first_time"] < same["time"]
    for number in range(100):
        assert halve(server, **{f"y{number}": 1})[0] == 400
    recent = server.program("halve")["failures"]["recent"]
    assert len(recent) == KEPT and "y99" in recent[0]["message"] and recent[-1] == odd

    def account():
        log = server.log.read_text()
        omitted = re.findall(r'failures-omitted program="halve" text="(\d+) bad_request"', log)
        return log.count('cause="bad_request"'), [int(each) for each in omitted]

    server.stop()
    lines, omitted = account()
    periods = server.log.read_text().count("failures-omitted") + 2
    assert lines + sum(omitted) == 200 and 0 < lines <= LOGGED * periods


@pytest.mark.long
def test_the_log_owns_up_to_what_it_left_out_without_a_further_failure(serve):
    server = serve(HALVE)
    for _ in range(20):
        halve(server, x=3)
    until(lambda: server.program("halve") and "failures-omitted" in server.log.read_text())
    halve(server, x=3)
    assert server.log.read_text().count("request-failed") >= 2


def test_a_log_that_nobody_reads_holds_up_no_request(serve):
    os.mkfifo(serve.home / "log")
    pipe = os.open(serve.home / "log", os.O_RDWR | os.O_NONBLOCK)
    server = serve(HALVE)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"\n")
    assert [halve(server, x=3)[0], halve(server, y=1)[0], halve(server, x=2)[0]] == [500, 400, 200]
    os.read(pipe, 1 << 20)
    server.stop()
    assert b'failures-omitted program="halve" text="1 bad_request, 1 kernel_error"' in os.read(
        pipe, 1 << 20
    )
    os.close(pipe)


def test_only_the_owner_sees_a_clients_text_and_nobody_a_sessions_id(serve):
    server, module = serve_notes(serve, "sessions=1")
    module.append(1, "live", start=True)
    for session in ("secret", 'x" is unknown, has ended, or expired secret', 987654321):
        assert module.is_gone(session)
    assert module.ask("peek", {"private": 0}, "live")[0] == 400
    assert module.try_append(FAIL, "live")[0] == 500
    assert module.try_append(1, "more", start=True)[0] == 503
    assert server.ask("GET", "/v2/models/private?session=secret")[0] == 404
    assert server.ask("DELETE", "/rota/programs/notes/sessions?session=secret")[0] == 400
    assert server.ask("PUT", "/rota/programs/notes/state?session=secret", {})[0] == 400
    assert 'end-session-failed program="notes" text="a session is' in server.log.read_text()

    paths = ("/rota/programs", "/rota/programs/notes")
    owners = [server.must("GET", path) for path in paths]
    assert owners[0]["server"]["owner"] and "private" in json.dumps(owners[0]["server"])
    assert "private" in json.dumps(owners[1]) and owners[1]["failures"]["recent"][-1]["count"] == 3
    assert not re.search("secret|987654321", json.dumps(owners) + server.log.read_text())
    for headers in ({}, {"Authorization": "Bearer " + "x" * 32}):
        listing, program = (server.ask("GET", path, headers=headers)[1] for path in paths)
        assert not listing["server"]["owner"]
        assert not re.search("private|negative", json.dumps([listing, program]))
        full, *hidden = (each["message"] for each in program["failures"]["recent"])
        assert "limit of 1 sessions" in full and hidden == [None] * 3
    assert "needs the owner's token" in command("failures", "--server", server.url)


def test_requests_that_reach_no_program_are_seen(serve):
    server = serve(HALVE, "--max-body=1K")
    assert server.ask("POST", "/v2/models/halv/infer", {})[0] == 404
    assert server.ask("POST", "/rota/programs/halve/stop", headers={})[0] == 401
    assert server.ask("GET", "/v2", headers={"Host": "elsewhere.example"})[0] == 403
    assert server.ask("POST", "/v2/models/halve/infer", b" " * 2000)[0] == 413
    with socket.create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall(b"\x16\x03\x01 hello\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    # These reached their handlers.
    assert halve(server, x=3)[0] == 500
    assert server.ask("PUT", "/rota/programs/other", b"not a program")[0] == 400

    failures = server.must("GET", "/rota/programs")["server"]["failures"]
    assert failures["causes"] == {"bad_request": 1, "not_found": 1, "denied": 2, "too_large": 1}
    assert failures["recent"][-1]["message"].startswith("POST /v2/models/halv/infer: no program")
    assert b'rota_refusals_total{cause="denied"} 2\n' in server.must("GET", "/metrics")
    assert ' refused cause="too_large" text="' in server.log.read_text()
    assert "reached no program: 1 bad request, 1 not found, 2 denied" in rota(server, "ps")


def test_the_commands_show_failures_as_plain_text(serve):
    server = serve(HALVE)
    assert rota(server, "failures").split() == ["LATEST", "COUNT", "MODEL", "CAUSE", "MESSAGE"]
    halve(server, x=3), halve(server, x=3)
    server.ask("GET", "/v2/models/none")
    halve(server, **{"a\x1b[2J\x9b\x7f\nz": 1})
    listing, table = rota(server, "ps"), rota(server, "failures")
    assert re.search(r"halve: failures: 1 bad request, 2 kernel error\n  [-: \d]+ bad req", listing)
    rows = [re.split("  +", line)[1:] for line in table.splitlines()[1:]]
    assert [row[:3] for row in rows] == [
        ["1", "halve", "bad request"],
        ["1", "-", "not found"],
        ["2", "halve", "kernel error"],
    ]
    assert "[2J" in rows[0][3] and "cannot be halved" in rows[2][3]
    assert not re.search("[\x1b\x7f\x9b]", listing + table + server.log.read_text())
    recent = json.loads(rota(server, "failures", "halve", "--json"))
    assert [each["count"] for each in recent] == [1, 2]
    assert "no program" in rota(server, "failures", "none", status=3)
    assert "unexpected" in rota(server, "failures", "halve", "more", status=2)


class Terminal:
    """`rota top` in a pty, and what a terminal makes of its output."""

    def __init__(self, server):
        self.ours, self.its = pty.openpty()
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)
        self.set_size(24, 80)
        environment = {**server.environment, "TERM": "linux", "LC_ALL": "C.UTF-8"}
        self.top = subprocess.Popen(
            [COMMAND, "top", "--interval=0.05", "--state-dir", server.state],
            stdin=self.its,
            stdout=self.its,
            env={key: each for key, each in environment.items() if key not in ("LINES", "COLUMNS")},
        )

    def set_size(self, lines, columns):
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
        self.screen.resize(lines, columns)

    def resize(self, lines, columns):
        self.set_size(lines, columns)
        self.top.send_signal(signal.SIGWINCH)

    def wait_for(self, pattern, meanwhile=lambda: None):
        def shows():
            meanwhile()
            if select.select([self.ours], [], [], 0.05)[0]:
                self.stream.feed(os.read(self.ours, 1 << 16))
            return re.search(pattern, "\n".join(map(str.rstrip, self.screen.display)))

        try:
            until(shows)
        except AssertionError:
            pytest.fail("\n".join(self.screen.display))

    def close(self):
        self.top.kill()
        self.top.wait()
        os.close(self.ours)
        os.close(self.its)


def test_top_says_what_the_terminal_has_no_room_for(serve, tmp_path):
    server = serve(HALVE, *(shutil.copy(HALVE, tmp_path / f"p{each}.rota") for each in range(4)))
    halve(server, x=3)
    with contextlib.closing(Terminal(server)) as terminal:
        terminal.wait_for(r"(?s)NAME +STATE +CPU%.*COMPUTE.*cannot be halved.*\nHidden: 4 columns$")
        terminal.resize(11, 140)
        terminal.wait_for(
            r"(?s)PID.*CRASHES.*\np3 .*halve: failures: 1 kernel error\n[^\n]*halved[^\n]*$"
        )
        terminal.wait_for(r"\nhalve .* [\d.]+[um]?s +[\d.]+[um]?s +0\n", lambda: halve(server, x=2))
        for lines, columns, last_lines in [
            (10, 140, r"p3 .*\n\nHidden: 2 failure lines"),
            (8, 140, r"p2 .*\nHidden: 1 program, 3 failure lines"),
            (5, 60, r"halve .*\nHidden: 4 programs, 3 failure lines, 6 columns"),
            (1, 20, r"^Hidden: 5 programs.*"),
        ]:
            terminal.resize(lines, columns)
            terminal.wait_for(last_lines + "$")
        os.write(terminal.ours, b"q")
        assert terminal.top.wait(60) == 0


def statistics(server, name):
    (counted,) = server.must("GET", f"/v2/models/{name}/stats")["model_stats"]
    return counted


def test_each_request_is_charged_its_batchs_time(serve):
    server, _ = serve_notes(serve, "linger=60")
    with contextlib.ExitStack() as stack:
        calls = [
            stack.enter_context(send(server, "append", {"x": 1, "ms": 10}, each, start=True))
            for each in "abcd"
        ]
        assert [each.getresponse().status for each in calls] == [200] * 4
    counted = statistics(server, "notes.append")
    (batch,), times = counted["batch_stats"], counted["inference_stats"]
    assert (counted["inference_count"], counted["execution_count"], batch["batch_size"]) == (
        4,
        1,
        4,
    )
    assert batch["compute_infer"]["count"] == 1 and batch["compute_infer"]["ns"] >= 40 * MS
    assert times["compute_infer"] == {"count": 4, "ns": 4 * batch["compute_infer"]["ns"]}
    for part in ("compute_input", "compute_output"):
        assert times[part]["ns"] == batch[part]["ns"] > 0
    assert times["cache_hit"] == times["cache_miss"] == times["fail"] == {"count": 0, "ns": 0}
    assert statistics(server, "notes.peek")["execution_count"] == 0
    requests = server.program("notes")["requests"]
    assert requests["compute_seconds"] == pytest.approx(times["compute_infer"]["ns"] / 1e9)
    assert requests["queue_seconds"] == pytest.approx(times["queue"]["ns"] / 1e9)
    assert sum(requests["queue_buckets"]) == sum(requests["compute_buckets"][10:]) == 4


def test_a_large_request_is_timed_on_the_work_queue(serve):
    bound = 1 << 16
    server, module = serve_notes(serve, bound=bound)
    module.must("scale", {"xs": [[123456789, 987654321]] * bound})
    times = statistics(server, "notes.scale")["inference_stats"]
    parts = [times[each]["ns"] for each in ("compute_input", "compute_output", "compute_infer")]
    assert min(parts[:2]) > bound and sum(parts) + times["queue"]["ns"] <= times["success"]["ns"]


@pytest.mark.long
def test_a_devices_steps_are_timed_too(serve):
    server = serve(HALVE, COUNTDOWN, "--backend=opencl")
    for name, inputs in [("halve", {"x": 2}), ("countdown", {"start": 3})]:
        computed = 0
        for _ in range(3):
            server.call(name, **inputs)
            times = statistics(server, name)["inference_stats"]
            assert times["compute_infer"]["ns"] > computed
            computed = times["compute_infer"]["ns"]
        assert computed + times["queue"]["ns"] <= times["success"]["ns"]
