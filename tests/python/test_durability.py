"""A call that a lone server has answered stays applied, once. No client's fault hurts another."""

import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from counters import CRASH, FAIL, KINDS, LARGE, Answer, Load, add, counter, is_ready, numbered, read
from disks import PoweredDisk, SmallDisk
from helpers import command
from serving import HALVE, counting, endless, until

GENERATE, PROGRAM = "/v2/models/counter/generate", "/rota/programs/counter"
NO_SNAPSHOTS = "--snapshot=3600"

each_kind = pytest.mark.parametrize("kind", KINDS)
each_size = pytest.mark.parametrize("kind", ["small", "large"])
each_crash = pytest.mark.parametrize("ending", ["kill", "power_cut"])
each_ending = pytest.mark.parametrize("ending", ["stop", "kill", "power_cut"])


class Machine:
    """A server that starts again on the same disk."""

    def __init__(self, serve, disk):
        self.serve, self.disk = serve, disk

    def start(self, *arguments):
        self.arguments = arguments
        self.server = self.serve(*arguments, prefix=self.disk.prefix)
        return self.server

    def end(self, ending):
        (self.server.stop if ending == "stop" else self.server.kill)()
        if ending == "power_cut":
            self.disk.lose_power()

    def restart(self, ending="stop"):
        """With the same command line."""
        self.end(ending)
        return self.start(*self.arguments)


@pytest.fixture
def machine(serve):
    return Machine(serve, PoweredDisk(serve.home / "state"))


@pytest.fixture
def cramped(serve):
    with contextlib.closing(SmallDisk(serve.home / "state")) as disk:
        yield Machine(serve, disk)


def kill_worker(server, name="counter"):
    before = server.program(name)
    os.kill(before["pid"], signal.SIGKILL)
    until(lambda: server.program(name)["crashes"] > before["crashes"])


def send(server, path, body):
    """Returns the connection, without waiting for the reply."""
    connection = server.connect()
    connection.request("POST", path, json.dumps(body), server.owner)
    return contextlib.closing(connection)


def test_a_power_cut_keeps_just_what_was_synced(tmp_path):
    disk = PoweredDisk(tmp_path / "root")
    (disk.root / "old").write_text("from before")
    first = """if True:
        import os
        def write(name, text, syncs):
            with open(name, "a") as file:
                file.write(text)
                file.flush()
                if syncs:
                    os.fdatasync(file)
        write("grown", "synced", True)
        write("grown", " and not", False)
        write("empty", "never synced", False)
        write("replaced", "first", True)
        os.mkdir("folder")
        write("folder/inner", "its folder was never synced", True)
        os.fsync(os.open(".", os.O_RDONLY))
        write("draft", "second", True)
        os.rename("draft", "replaced")
        os.remove("old")
        write("nameless", "its name was never synced", True)"""
    for script in (first, "pass"):  # a second process does not sync what the first left
        subprocess.run([*disk.prefix, sys.executable, "-c", script], cwd=disk.root, check=True)
    disk.lose_power()
    left = {path.name: path.is_dir() or path.read_text() for path in disk.root.rglob("*")}
    assert left == {
        "old": "from before",
        "grown": "synced",
        "empty": "",
        "replaced": "first",
        "folder": True,
    }


@each_kind
@each_crash
def test_answered_calls_survive(machine, tmp_path, kind, ending):
    server = machine.start(counter(tmp_path, **KINDS[kind]), NO_SNAPSHOTS)
    for life in range(3):
        for _ in range(20):
            add(server, 5)
        assert server.ask("POST", GENERATE, {"x": FAIL})[0] == 500
        server = machine.restart(ending)
        assert read(server)[:2] == (100 * (life + 1), 20 * (life + 1))


@each_kind
def test_calls_that_share_syncs_and_meet_snapshots_are_applied_once(machine, tmp_path, kind):
    machine.start(counter(tmp_path, **KINDS[kind]), "--snapshot=0.02")
    with Load(lambda: [machine.server], ["counter"], 8) as load:
        for ending in ("kill", "power_cut", "stop", "power_cut"):
            load.await_answers(200)
            machine.restart(ending)
        load.account()


def test_no_program_waits_for_another_that_is_being_stopped(machine, tmp_path):
    server = machine.start(counter(tmp_path), endless(tmp_path), "--drain=3600", NO_SNAPSHOTS)
    with send(server, "/v2/models/endless/generate", {"until": 2**39}):
        until(lambda: server.program("endless")["active"] == 1)
        with send(server, "/rota/programs/endless/stop", {}):
            until(lambda: server.ask("POST", "/v2/models/endless/generate", {"until": 1})[0] == 503)
            add(server, 3)
            server.must("PUT", PROGRAM, counter(tmp_path, version=2).read_bytes())
            add(server, 4)
            server = machine.restart("power_cut")
    assert (read(server).total, read(server).version) == (7, 2)


@each_size
def test_durable_false_keeps_state_at_a_stop_and_loses_calls_at_a_power_cut(
    machine, tmp_path, kind
):
    server = machine.start(counter(tmp_path, **KINDS[kind]), "--durable=false", NO_SNAPSHOTS)
    add(server, 100)
    machine.end("stop")
    machine.disk.lose_power()
    server = machine.start(*machine.arguments)
    assert add(server, 1).total == 101
    server = machine.restart("power_cut")
    assert read(server).total == 100

    add(server, 2)
    server.must("PUT", f"{PROGRAM}?durable=true", machine.arguments[0].read_bytes())
    add(server, 3)
    machine.end("power_cut")
    assert read(machine.start()).total == 105


@each_kind
def test_state_is_exact_after_a_workers_death_or_a_failed_call(serve, tmp_path, kind):
    server = serve(counter(tmp_path, **KINDS[kind]), NO_SNAPSHOTS)
    add(server, 100)
    kill_worker(server)
    assert add(server, 1)[:2] == (101, 2)
    for count, x in enumerate((FAIL, CRASH), 3):
        assert server.ask("POST", GENERATE, {"x": x})[0] == 500
        assert add(server, 1)[:2] == (99 + count, count)


@each_kind
@each_crash
def test_a_periodic_program_keeps_its_calls_and_the_runs_before_them(
    machine, tmp_path, kind, ending
):
    server = machine.start(counter(tmp_path, **KINDS[kind]), "--rate=1000", NO_SNAPSHOTS)
    for count in range(1, 4):
        until(lambda server=server: server.program("counter")["runs"] > 100)
        answered = add(server, 5)
        server = machine.restart(ending)
        now = read(server)
        assert now[:2] == (5 * count, count)
        assert now.reads > answered.reads  # a run's input is 0


@each_size
@each_ending
def test_the_inputs_of_runs_are_stored(machine, tmp_path, kind, ending):
    server = machine.start(counter(tmp_path, **KINDS[kind]), "--rate=200", NO_SNAPSHOTS)
    server.must("PUT", f"{PROGRAM}/inputs", {"x": 70})
    until(lambda: latest(server).x == 70)
    reads = latest(server).reads
    server.must("PUT", f"{PROGRAM}/inputs", {"x": 71})
    server = machine.restart(ending)
    after = latest(server)
    assert after.x == 71
    assert after.reads <= reads  # no run has had zeros since


def latest(server):
    until(lambda: server.ask("GET", f"{PROGRAM}/latest")[0] == 200)
    return Answer(*server.must("GET", f"{PROGRAM}/latest")["outputs"][0]["data"])


@each_size
@pytest.mark.parametrize(
    "event", ["stop", "kill", "power_cut", "upgrade", "rollback", "queue", "unload", "worker"]
)
def test_a_numbered_call_is_applied_once(machine, tmp_path, kind, event):
    first, second = (counter(tmp_path, version=each, **KINDS[kind]) for each in (1, 2))
    server = machine.start(first, NO_SNAPSHOTS)
    if event == "rollback":
        server.must("PUT", PROGRAM, second.read_bytes())
    server.must("POST", GENERATE, numbered(1, "till", 1))
    answer = server.must("POST", GENERATE, numbered(10, "till", 2))["answer"]
    add(server, 100)

    if event in ("stop", "kill", "power_cut"):
        server = machine.restart(event)
    elif event == "worker":
        kill_worker(server)
    elif event == "unload":
        for action in ("unload", "load"):
            server.must("POST", f"/v2/repository/models/counter/{action}")
    elif event == "rollback":
        server.must("POST", f"{PROGRAM}/rollback")
    elif event == "upgrade":
        server.must("PUT", PROGRAM, second.read_bytes())
    else:
        server.must("PUT", f"{PROGRAM}?queue=7", first.read_bytes())

    for _ in range(2):
        assert server.must("POST", GENERATE, numbered(10, "till", 2))["answer"] == answer
        assert server.ask("POST", GENERATE, numbered(1, "till", 1))[0] == 400
        assert read(server)[:2] == (111, 3)
        server = machine.restart("power_cut")
    assert add(server, 1000, client_id="till", sequence_number=3).total == 1111


def test_the_command_numbers_a_call_and_a_new_queue_on_the_command_line_keeps_it(serve, tmp_path):
    for queue in (8, 16):
        server = serve(counter(tmp_path), "--queue", queue)
        call = ["call", "counter", 5, "--client=till", "--sequence=1", "--state-dir", server.state]
        assert json.loads(command(*call))["answer"][:2] == [5, 1]
        assert read(server).total == 5
        assert server.program("counter")["settings"]["queue"] == str(queue)
        server.stop()


@each_size
def test_a_repeat_is_not_answered_from_what_a_killed_server_never_synced(machine, tmp_path, kind):
    server = machine.start(counter(tmp_path, **KINDS[kind]), NO_SNAPSHOTS)
    add(server, 1)
    machine.disk.kill_at_next_sync()
    with pytest.raises(ConnectionError):
        server.ask("POST", GENERATE, numbered(10, "till", 1))
    server = machine.restart("kill")
    assert add(server, 10, client_id="till", sequence_number=1).total == 11
    assert read(machine.restart("power_cut")).total == 11


@each_size
@pytest.mark.parametrize("action", ["reset", "restore"])
def test_a_reset_or_a_restore_survives_with_the_calls_after_it(machine, tmp_path, kind, action):
    server = machine.start(counter(tmp_path, **KINDS[kind]), NO_SNAPSHOTS)
    add(server, 100)
    snapshot = server.must("GET", f"{PROGRAM}/state")
    add(server, 10)
    total = put_back(server, action, snapshot, 100)
    add(server, 1)
    assert read(machine.restart("power_cut")).total == total + 1


def put_back(server, action, snapshot, saved_total):
    """Returns the total that this leaves."""
    if action == "reset":
        server.must("POST", f"{PROGRAM}/reset")
        return 0
    server.must("PUT", f"{PROGRAM}/state", snapshot)
    return saved_total


@pytest.mark.parametrize("in_place", [False, True])
def test_small_state_survives_exactly_though_its_kernel_is_not_deterministic(
    machine, tmp_path, in_place
):
    server = machine.start(counter(tmp_path, in_place=in_place, is_noisy=True), NO_SNAPSHOTS)
    noise = add(server, 1).noise
    kill_worker(server)
    assert read(server).noise == noise
    noise = add(server, 1).noise
    assert read(machine.restart("power_cut")).noise == noise


@pytest.mark.parametrize("action", ["reset", "restore"])
@pytest.mark.parametrize("victim", ["server", "worker"])
def test_large_state_that_cannot_be_replayed_is_refused(machine, tmp_path, victim, action):
    program = counter(tmp_path, padding=LARGE, in_place=True, is_noisy=True)
    server = machine.start(program, HALVE, NO_SNAPSHOTS)
    add(server, 100)
    snapshot = server.must("GET", f"{PROGRAM}/state")
    for _ in range(3):
        add(server, 1)
    if victim == "worker":
        kill_worker(server)
        assert server.ask("POST", GENERATE, {"x": 1})[0] == 503
        until(lambda: "its stored state" in server.program("counter")["reason"])  # tried as well
    else:
        server = machine.restart("kill")

    for _ in range(2):
        status, refusal = server.ask("POST", GENERATE, {"x": 1})
        assert status == 503 and re.search("restore.*reset|reset.*restore", refusal["error"])
        assert not is_ready(server, "counter")
        assert server.call("halve", x=8)["half"] == 4
        server = machine.restart()
    total = put_back(server, action, snapshot, 100)
    assert add(server, 1).total == total + 1


@each_ending
@pytest.mark.parametrize("action", ["upload", "rollback", "stop"])
def test_the_same_command_line_undoes_nothing(machine, tmp_path, action, ending):
    named, other = counter(tmp_path), counter(tmp_path, version=2)
    if action == "rollback":
        machine.start(other).stop()
    server = machine.start(named)
    add(server, 5)
    if action == "upload":
        server.must("PUT", PROGRAM, other.read_bytes())
    else:
        server.must("POST", f"{PROGRAM}/{action}")
    version = server.program("counter")["version"]
    server = machine.restart(ending)
    assert server.program("counter")["version"] == version
    if action == "stop":
        assert server.program("counter")["state"] == "stopped"
        server.must("POST", f"{PROGRAM}/start")
    assert (read(server).total, read(server).version) == (5, 1 if action == "stop" else 2)


def test_a_named_file_and_reset_take_effect_when_the_file_changes(machine, tmp_path):
    named = counter(tmp_path)
    add(machine.start(named), 5)
    shutil.copy(counter(tmp_path, version=2), named)
    answer = read(machine.restart())
    assert (answer.total, answer.version) == (5, 2)

    machine.end("stop")
    shutil.copy(counter(tmp_path, version=3), named)
    assert add(machine.start(named, "--reset"), 7).total == 7
    for ending in ("stop", "power_cut"):
        assert read(machine.restart(ending)).total == 7


def test_an_upload_with_other_state_does_not_keep_the_server_from_starting(machine, tmp_path):
    server = machine.start(counter(tmp_path))
    wider = counter(tmp_path, version=2, padding=1)
    server.must("PUT", f"{PROGRAM}?reset=true", wider.read_bytes())
    add(server, 5)
    answer = read(machine.restart())
    assert (answer.total, answer.version) == (5, 2)


@pytest.mark.parametrize("fault", ["damaged", "missing", "other_state"])
def test_one_named_file_does_not_keep_the_others_from_starting(machine, tmp_path, fault):
    bad = counter(tmp_path, "bad")
    server = machine.start(bad, counter(tmp_path))
    add(server, 5)
    add(server, 6, "bad")
    if fault == "missing":
        bad.unlink()
    else:
        bad.write_bytes(b"junk") if fault == "damaged" else counter(tmp_path, "bad", padding=1)
    assert read(machine.restart()).total == 5
    counter(tmp_path, "bad")
    assert read(machine.restart(), "bad").total == 6


def call_until_refused(cramped):
    """Returns how many calls were answered first, out of the room that the files already had."""
    for answered in range(20_000):
        cramped.disk.fill()
        status, reply = cramped.server.ask("POST", GENERATE, numbered(1, os.urandom(8).hex(), 1))
        if status != 200:
            assert status == 503 and "space" in reply["error"], reply
            return answered
    pytest.fail("a full disk took every call")


def storage_metric(server):
    metrics = server.must("GET", "/metrics").decode()
    return re.search(r'^rota_program_storage_ok\{program="counter"\} (\d)$', metrics, re.M)[1]


@each_kind
def test_a_full_disk_refuses_calls_says_why_and_heals(cramped, tmp_path, kind):
    server = cramped.start(counter(tmp_path, **KINDS[kind]), HALVE)
    add(server, 100)
    assert storage_metric(server) == "1"
    total = 100 + call_until_refused(cramped)
    for _ in range(5):
        assert server.ask("POST", GENERATE, numbered(1000, "till", 1))[0] == 503
    status, health = server.ask("GET", "/v2/health/ready")
    assert status != 200 and "disk" in health["error"]
    status, health = server.ask("GET", "/v2/models/counter/ready")
    assert status != 200 and "space" in health["error"]
    assert "space" in command("ps", "--server", server.url)
    assert server.program("counter")["failures"]["causes"] == {"storage": 6}
    assert storage_metric(server) == "0"
    assert server.call("halve", x=8)["half"] == 4

    cramped.disk.make_room()
    until(lambda: is_ready(server))
    assert storage_metric(server) == "1"
    assert read(server).total == total
    assert add(server, 1000, client_id="till", sequence_number=1).total == total + 1000
    assert read(cramped.restart("kill")).total == total + 1000


@each_size
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_server_ends_and_starts_on_a_full_disk_with_its_state(cramped, tmp_path, kind, ending):
    add(cramped.start(counter(tmp_path, **KINDS[kind]), HALVE), 100)
    total = 100 + call_until_refused(cramped)
    cramped.end(ending)
    cramped.disk.fill()
    server = cramped.start(*cramped.arguments)
    assert server.call("halve", x=8)["half"] == 4
    cramped.disk.make_room()
    until(lambda: is_ready(server))
    assert read(server).total == total


@each_size
def test_stop_and_delete_work_on_a_full_disk(cramped, tmp_path, kind):
    server = cramped.start(*(counter(tmp_path, name, **KINDS[kind]) for name in ("counter", "old")))
    add(server, 100)
    total = 100 + call_until_refused(cramped)
    cramped.disk.fill()
    assert server.must("POST", f"{PROGRAM}/stop")["state"] == "stopped"
    cramped.disk.fill()
    server.must("DELETE", "/rota/programs/old")
    cramped.end("kill")
    cramped.disk.make_room()
    server = cramped.start()
    assert server.ask("GET", "/rota/programs/old")[0] == 404
    assert server.program("counter")["state"] == "stopped"
    server.must("POST", f"{PROGRAM}/start")
    assert read(server).total == total


def test_a_full_disk_takes_changes_while_something_else_wants_its_room(cramped, tmp_path):
    server, done = cramped.start(counter(tmp_path), HALVE), threading.Event()

    def take_all_room():
        while not done.is_set():
            cramped.disk.fill()

    cramped.disk.fill()
    with concurrent.futures.ThreadPoolExecutor() as others:
        taking = others.submit(take_all_room)
        try:
            for action in ["stop", "start"] * 15 + ["stop"]:
                server.must("POST", f"/rota/programs/halve/{action}")
        finally:
            done.set()
        taking.result()
    cramped.end("kill")
    cramped.disk.make_room()
    assert cramped.start().program("halve")["state"] == "stopped"


def test_requests_that_crash_the_kernel_fail_alone(serve, tmp_path):
    server = serve(counter(tmp_path))
    with Load(lambda: [server], ["counter"], 2) as load:
        for _ in range(6):
            assert server.ask("POST", GENERATE, {"x": CRASH})[0] == 500
        load.account()
        with load.paused():
            for _ in range(12):
                assert server.ask("POST", GENERATE, {"x": CRASH})[0] == 500
                assert is_ready(server)
        load.await_answers(10)
        load.account()


def walker(directory):
    """An iterative program that takes `steps` steps of a millisecond, or crashes if that is 0."""
    source = """
        #include <stdint.h>
        #include <time.h>
        const char *begin(const rota_kernel_frame *frame) {
            int64_t *progress = frame->args[1].data;
            progress[0] = 0, progress[1] = *(const int64_t *)frame->args[0].data + 1;
            return 0;
        }
        const char *step(const rota_kernel_frame *frame) {
            int64_t *progress = frame->args[0].data, *count = frame->args[1].data;
            for (size_t row = 0; row < frame->args[2].size; row++, progress += 2) {
                if (progress[1] == 1)
                    __builtin_trap();
                count[row] = ++progress[0];
                ((char *)frame->args[2].data)[row] = count[row] + 1 >= progress[1];
            }
            struct timespec first, now;
            clock_gettime(CLOCK_MONOTONIC, &first);
            do
                clock_gettime(CLOCK_MONOTONIC, &now);
            while (now.tv_nsec / 1000000 == first.tv_nsec / 1000000);
            return 0;
        }"""
    return counting(directory, "walker", "steps", source)


def next_count(stream):
    event, _ = stream.readline(), stream.readline()
    return json.loads(event.removeprefix(b"data: ")).get("count", event)


def test_a_row_that_crashes_ends_no_other_stream_of_its_batch(serve, tmp_path):
    server, route = serve(walker(tmp_path)), "/v2/models/walker/generate_stream"
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(send(server, route, {"steps": 2**39})) for _ in range(2)]
        streams = [connection.getresponse() for connection in connections]
        assert [next_count(stream) for stream in streams] == [1, 1]
        assert server.ask("POST", route, {"steps": 0})[0] == 500
        last = server.program("walker")["steps"] + 50
        for stream in streams:
            assert [next_count(stream) for _ in range(2, last)] == list(range(2, last))


def test_a_step_whose_client_hangs_up_is_left_to_finish(serve, tmp_path):
    server = serve(counter(tmp_path))
    pid = server.program("counter")["pid"]
    with send(server, GENERATE, numbered(-1500, "till", 1)):
        until(lambda: any(map(server.program("counter").get, ("active", "steps"))))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        repeat = pool.submit(add, server, -1500, client_id="till", sequence_number=1)
        while not concurrent.futures.wait([repeat], 0.02).done:
            assert is_ready(server)
    assert repeat.result()[:2] == read(server)[:2] == (1, 1)
    assert (server.program("counter")["pid"], server.program("counter")["crashes"]) == (pid, 0)


def test_a_request_is_answered_at_its_deadline_while_its_step_runs_on(serve, tmp_path):
    server = serve(counter(tmp_path), "--timeout=3600")
    pid = server.program("counter")["pid"]
    for x in (-3_600_000, 1):  # one in its step, and one behind that
        status, reply = server.ask("POST", GENERATE, {"x": x, "parameters": {"timeout": 200_000}})
        assert status == 503 and "deadline" in reply["error"]
    assert (server.program("counter")["pid"], server.program("counter")["crashes"]) == (pid, 0)
    server.kill()


@pytest.mark.parametrize("kind", ["small", "large_in_place"])
def test_an_abandoned_step_ends_at_the_programs_timeout_and_leaves_no_trace(serve, tmp_path, kind):
    server = serve(counter(tmp_path, **KINDS[kind]), "--timeout=0.5")
    add(server, 100)
    abandoned = {"x": -3_600_000, "parameters": {"timeout": 200_000}}
    assert server.ask("POST", GENERATE, abandoned)[0] == 503
    assert add(server, 1)[:2] == (101, 2)
