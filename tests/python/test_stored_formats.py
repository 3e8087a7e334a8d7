"""Every release's stored files and records still open. scripts/make-fixtures keeps a release's."""

import base64
import json
import platform
import shutil
import struct

import numpy as np
import pytest

import rota
from helpers import command, join_file, split_file
from make_fixtures import FIXTURES, PREFIX, SESSION, records_in
from serving import until

RELEASES = sorted(path.name for path in FIXTURES.iterdir() if path.is_dir())
PROGRAMS = sorted(str(path.relative_to(FIXTURES)) for path in FIXTURES.glob("*/*.rota"))
LATER = 99

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="this machine cannot run x86-64 programs"
)


@pytest.fixture(params=RELEASES)
def release(request):
    return FIXTURES / request.param


def calls_of(release, name):
    return json.loads((release / "calls.json").read_text())[name]


def assert_right(outputs, expected):
    assert outputs.keys() == expected.keys()
    for key, value in expected.items():
        assert np.shape(outputs[key]) == np.shape(value), key
        np.testing.assert_allclose(outputs[key], value, rtol=1e-5, atol=1e-5, err_msg=key)


def assert_goes_on(server, name, release, program=None, **more):
    """The third call is right only if the state of the first two is there."""
    x, expected = calls_of(release, program or name)[2]
    answer = server.call(name, x=x, **more)
    assert_right({key[4:]: answer[key] for key in answer if key.startswith("out.")}, expected)


def copy_directory(stored, home):
    shutil.copytree(stored, home / "state")
    (home / "state").chmod(0o700)
    return home / "state"


def test_there_are_fixtures_of_every_kind():
    assert "0.1.0" in RELEASES
    kinds = {command("inspect", FIXTURES / path).split("kind")[1].split()[0] for path in PROGRAMS}
    assert {kind.rstrip(",") for kind in kinds} == {"function", "stateful", "iterative", "frames"}


@pytest.mark.parametrize("stored", PROGRAMS)
def test_a_stored_program_gives_the_right_outputs(stored):
    path = FIXTURES / stored
    program = rota.load(path)
    dtype = np.float32 if path.stem in ("function", "operations", "sized") else np.int32
    calls = [(dtype(x), expected) for x, expected in calls_of(path.parent, path.stem)]

    def named(outputs):
        return outputs if path.stem != "kernel" else {"y": outputs}

    for x, expected in calls:
        assert_right(named(program(x)), expected)
    if path.stem in ("function", "iterative"):
        stacked = program.map(np.stack([x for x, _ in calls]))
        for row, (_, expected) in enumerate(calls):
            assert_right({key: value[row] for key, value in stacked.items()}, expected)


def test_a_server_goes_on_from_a_stored_directory(release, serve):
    copy_directory(release / "state", serve.home)
    server = serve()
    for name in "stateful", "frames":
        assert server.program(name)["settings"] == {"queue": "77"}
        assert_goes_on(server, name, release)

    assert server.program("kernel")["state"] == "stopped"
    server.must("POST", "/rota/programs/kernel/start")
    assert_goes_on(server, "kernel", release)

    assert server.program("upgraded")["version"] == 2
    assert_goes_on(server, "upgraded", release, "iterative")
    server.must("POST", "/rota/programs/upgraded/rollback")
    assert_goes_on(server, "upgraded", release, "kernel")


@pytest.mark.parametrize("stored", [path for path in PROGRAMS if path.endswith("/sessions.rota")])
def test_a_stored_session_goes_on(stored, serve):
    release = (FIXTURES / stored).parent
    copy_directory(release / "state", serve.home)
    assert_goes_on(serve(), "sessions", release, parameters=SESSION)


def test_a_stored_directory_keeps_new_calls_through_a_kill(release, serve):
    state = copy_directory(release / "state", serve.home)
    before = serve()
    saved = before.must("GET", "/rota/programs/stateful/state")
    before.kill()
    server = serve()
    assert server.must("GET", "/rota/programs/stateful/state") == saved
    assert_goes_on(server, "stateful", release)
    changed = server.must("GET", "/rota/programs/stateful/state")
    server.kill()
    assert serve().must("GET", "/rota/programs/stateful/state") == changed != saved
    assert json.loads((state / "index.json").read_text())["version"] == 2


def put(etcd, key, value):
    """Returns the revision."""
    pair = {"key": key, "value": json.dumps(value)}
    encoded = {field: base64.b64encode(text.encode()).decode() for field, text in pair.items()}
    return int(etcd.post("/v3/kv/put", encoded)["header"]["revision"])


def restore_fleet(release, fleet):
    """Records name each other by revision, so each goes back at its own."""
    records = json.loads((release / "fleet/etcd.json").read_text())
    revision = 1
    for record in sorted(records["lasting"], key=lambda record: record["revision"]):
        while revision < record["revision"] - 1:
            revision = put(fleet.etcd, "/elsewhere", {})
        revision = put(fleet.etcd, record["key"], record["value"])
        assert revision == record["revision"]
    for name in "ab":
        copy_directory(release / "fleet" / name, fleet.home / name)
    return records


def test_a_fleet_takes_up_its_stored_placements(release, fleet):
    records = restore_fleet(release, fleet)
    # Reports end with their leases, but a member meets them during an upgrade of the fleet.
    for report in records["reports"]:
        key, number = report["key"].rsplit("/", 1)
        put(fleet.etcd, f"{key}/{10 + int(number)}", report["value"])
    b, a = fleet.start(1), fleet.start(0)
    assert {each["name"]: each["number"] for each in b.fleet()["machines"]} == {"a": 0, "b": 1}

    for name, role in ("stateful", "mirror"), ("frames", "follower"):
        until(lambda name=name, role=role: (a.role(name), b.role(name)) == (role, "owner"))
        assert_goes_on(a, name, release)
    assert a.placement("stateful")["mode"] == "pin"
    assert a.placement("frames")["renderers"] == [1, 1, 1, 0]
    assert "damaged" not in a.log.read_text() + b.log.read_text()


def test_a_later_program_file_is_refused(release, tmp_path):
    contents = bytearray((release / "function.rota").read_bytes())
    struct.pack_into("<I", contents, 8, LATER)
    (tmp_path / "later.rota").write_bytes(contents)
    with pytest.raises(rota.Error, match=r"version 99 is newer than this Rota .*: upgrade Rota"):
        rota.load(tmp_path / "later.rota")


def contents_of(directory):
    return {path: path.read_bytes() for path in directory.glob("*/*")}


def test_a_later_state_directory_is_refused_and_left_alone(release, tmp_path):
    state = copy_directory(release / "state", tmp_path)
    index = json.dumps({"version": LATER, "programs": {}})
    (state / "index.json").write_text(index)
    before = contents_of(state)
    said = command("serve", "--port=0", "--state-dir", state, status=1)
    assert "index.json: version 99 is newer than this Rota reads" in said and "upgrade Rota" in said
    assert contents_of(state) == before and (state / "index.json").read_text() == index


def test_a_later_snapshot_is_refused_and_left_alone(serve):
    release = FIXTURES / "0.1.0"  # later ones keep so small a state in the journal
    state = copy_directory(release / "state", serve.home)
    record = json.loads((state / "index.json").read_text())["programs"]["stateful"]
    snapshot = state / "state" / record["state"]
    manifest, data = split_file(snapshot)
    later = join_file({**manifest, "snapshot": LATER}, data)
    snapshot.write_bytes(later)
    server = serve()
    program = server.program("stateful")
    assert program["state"] == "failed"
    assert "version 99 is newer than this Rota reads (1): upgrade Rota" in program["reason"]
    assert_goes_on(server, "frames", release)
    server.stop()
    assert snapshot.read_bytes() == later


def test_a_later_record_keeps_a_server_out_of_the_fleet(release, fleet):
    records = restore_fleet(release, fleet)
    assert all(type(each["value"]["version"]) is int for kind in records.values() for each in kind)
    later = {"version": LATER, "shape": "unknown"}
    put(fleet.etcd, PREFIX + "plans/stateful", later)
    a = fleet.start(0)
    until(lambda: "plans/stateful is from a newer Rota: upgrade" in json.dumps(a.fleet()))
    a.stop()
    assert later in [each["value"] for each in records_in(fleet.etcd)]
