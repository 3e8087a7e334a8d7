"""Serving directories, and watching them."""

import os
import shutil
import threading

import numpy as np
import pytest
import tritonclient.http as triton

from helpers import command
from serving import COUNTDOWN, HALVE, adder, until

WATCH = ("--watch", "--watch-interval=0.01")


@pytest.fixture(scope="module")
def adders(tmp_path_factory):
    """By the signature in their answers."""
    home = tmp_path_factory.mktemp("adders")
    return {version: adder(home, version).read_bytes() for version in (1, 2, 3)}


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def put(path, contents=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(HALVE.read_bytes() if contents is None else contents)
    return path


def index(server):
    return {each["name"]: each for each in server.must("POST", "/v2/repository/index")}


def versions(server):
    ready = server.must("POST", "/v2/repository/index", {"ready": True})
    return {each["name"]: each["version"] for each in ready}


def add(server, name="sum"):
    """Adds 1. The version that answered, the total, and the file's signature."""
    reply = server.call(name, x=1)
    return reply["model_version"], *reply["answer"][1:]


def let_it_poll(server, models):
    """Two programs that come in turn take four polls, so all earlier changes have been seen."""
    for _ in range(2):
        name = f"marker{len(list(models.glob('marker*')))}"
        put(models / f"{name}.rota")
        until(lambda name=name: name in versions(server))


def test_both_layouts_and_files_are_served_side_by_side(serve, models, adders):
    put(models / "flat.rota")
    put(models / "LOUD.ROTA")
    put(models / "bare/model.rota")
    put(models / "renamed/4/other.rota")
    put(models / "sum/9/model.rota", adders[1])
    put(models / "sum/10/model.rota", adders[2])
    server = serve(f"{models}/", COUNTDOWN, "--queue=7")
    ones = dict.fromkeys(("flat", "LOUD", "bare", "countdown"), "1")
    assert versions(server) == ones | {"renamed": "4", "sum": "10"}
    assert server.program("sum")["settings"] == {"queue": "7"}
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    x = triton.InferInput("x", [1], "INT64").set_data_from_numpy(np.int64([5]))
    assert client.infer("sum", [x], model_version="10").as_numpy("answer").tolist() == [5, 5, 2]
    assert client.get_model_metadata("sum")["versions"] == ["10"]
    assert not client.is_model_ready("sum", "9")


@pytest.mark.parametrize(
    ("place", "path", "served"),
    [
        (".", "halve/3/model.rota", {"halve": "3"}),
        (".", "halve/3/", {"halve": "3"}),
        (".", "halve/", {"halve": "5"}),
        ("halve", ".", {"halve": "5"}),
        ("halve/3", "model.rota", {"model": "1"}),
        (".", "halve/best/model.rota", {"model": "1"}),
    ],
)
def test_a_part_of_the_layout_is_named_by_its_folder(serve, models, place, path, served):
    for version in (3, 5, "best"):
        put(models / f"halve/{version}/model.rota")
    assert versions(serve(path, cwd=models / place)) == served


def test_a_file_that_is_stored_as_model_keeps_that_name(serve, models, adders):
    path = put(models / "runs/7/model.rota", adders[1])
    server = serve("model.rota", cwd=path.parent)
    assert add(server, "model") == ("1", 1, 1)
    server.stop()
    server = serve(put(models / "runs/8/model.rota", adders[2]))
    assert add(server, "model") == ("2", 2, 2) and list(index(server)) == ["model"]


def test_what_is_passed_over_is_logged_once(serve, models):
    put(models / "..2030_01_01/mounted.rota")
    (models / "..data").symlink_to("..2030_01_01")
    (models / "mounted.rota").symlink_to("..data/mounted.rota")
    (models / "dangling.rota").symlink_to("nowhere")
    (models / "lost+found").mkdir()
    put(models / "halve/1/model.rota")
    put(models / "halve/config.pbtxt", b"max_batch_size: 8")
    put(models / "halve/2/model.onnx")
    put(models / "resnet/1/model.onnx")
    for name in (".a.rota.Xy12Z", "a.rota~", "stats.rota", "halve.rota", "halve/007/model.rota"):
        put(models / name)
    put(models / "countdown.rota")
    put(models / os.fsdecode(b"\xff\n.rota"))
    server = serve(models, COUNTDOWN, *WATCH)
    assert versions(server) == {"mounted": "1", "halve": "1", "countdown": "1"}
    assert server.call("countdown", start=1)["total"] == 1
    let_it_poll(server, models)
    log = server.log.read_text()
    for line in (
        "..data: it is hidden",
        ".a.rota.Xy12Z: it is hidden",
        "a.rota~: its name does not end in .rota",
        "lost+found: it is the file system's own",
        "dangling.rota: cannot open",
        "halve/config.pbtxt: it is not read",
        "halve/2: it has no model.rota",
        "halve/007: a version's name is a whole number",
        "resnet: it has no VERSION/model.rota",
        "stats.rota: a program's name has",
        f'halve.rota: \\"halve\\" comes from {models}/halve instead',
        f'countdown.rota: \\"countdown\\" comes from {COUNTDOWN} instead',
    ):
        assert log.count(f'skipped text="{models}/{line}') == 1, (line, log)


def test_the_repository_calls_see_the_directory_as_it_is_now(serve, models, adders):
    server = serve(models, "--queue=9")
    client = triton.InferenceServerClient(f"127.0.0.1:{server.port}")
    assert client.get_model_repository_index() == [] and client.is_server_ready()
    put(models / "sum/2/model.rota", adders[1])
    assert index(server)["sum"]["state"] == "UNAVAILABLE" and versions(server) == {}
    client.load_model("sum", headers=server.owner)
    assert add(server) == ("2", 1, 1) and server.program("sum")["settings"] == {"queue": "9"}
    client.unload_model("sum", headers=server.owner)
    put(models / "sum/5/model.rota", adders[2])
    assert index(server)["sum"]["state"] == "UNAVAILABLE"
    client.load_model("sum", headers=server.owner)
    assert add(server) == ("5", 2, 2)
    put(models / "sum/6/model.rota", adders[3][:-1])
    with pytest.raises(triton.InferenceServerException, match=r"6/model\.rota: truncated"):
        client.load_model("sum", headers=server.owner)
    assert add(server) == ("5", 3, 2)
    with pytest.raises(triton.InferenceServerException, match='no program is named "other"'):
        client.load_model("other", headers=server.owner)


def test_a_number_never_stands_for_another_file_than_its_folders(serve, models, adders):
    put(models / "sum/2/model.rota", adders[1])
    serve(models).stop()
    put(models / "sum/3/model.rota", adders[2])
    server = serve(models)
    assert add(server) == ("3", 1, 2)
    server.must("POST", "/rota/programs/sum/rollback")
    assert add(server) == ("2", 2, 1)
    server.stop()
    server = serve(models)
    server.must("POST", "/v2/repository/models/sum/load", {"parameters": {"queue": "5"}})
    assert add(server) == ("2", 3, 1)
    server.must("PUT", "/rota/programs/sum", adders[3])
    assert add(server) == ("4", 4, 3)
    server.kill()
    assert add(serve(models)) == ("4", 5, 3)


def test_a_damaged_version_gives_way_at_a_first_start(serve, models, adders):
    put(models / "sum/1/model.rota", adders[1])
    put(models / "sum/2/model.rota", adders[2][:100])
    server = serve(models)
    assert add(server) == ("1", 1, 1) and "2/model.rota: truncated" in server.log.read_text()


def test_new_versions_lose_no_request_and_no_state(serve, models, adders):
    put(models / "sum/1/model.rota", adders[1])
    server, answers, is_done = serve(models, *WATCH), [], threading.Event()

    def ask():
        while not is_done.is_set():
            answers.append(add(server))

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        for version in (2, 3):
            put(models / f"sum/{version}/model.rota", adders[version])
            until(lambda version=version: answers and answers[-1][2] == version)
        shutil.rmtree(models / "sum/3")
        until(lambda: answers[-1][2] == 2)
        assert asker.is_alive()
    finally:
        is_done.set()
        asker.join()
    assert [total for _, total, _ in answers] == list(range(1, len(answers) + 1))
    assert all(version == str(signature) for version, _, signature in answers)
    shutil.copytree(models / "sum/2", models / "sum/7")
    until(lambda: versions(server)["sum"] == "7")


@pytest.mark.parametrize("path", ["sum.rota", "sum/1/model.rota", "sum/2/model.rota"])
def test_a_half_written_file_waits_until_it_is_whole(serve, models, adders, path):
    put(models / path.replace("2", "1"), adders[1])
    server = serve(models, *WATCH)
    half = len(adders[2]) // 2
    unfinished = {"truncated": adders[2][:half], "checksum": adders[2][:half].ljust(2 * half, b"?")}
    for cause, contents in unfinished.items():
        put(models / path, contents)
        until(lambda cause=cause: cause in server.log.read_text())
        let_it_poll(server, models)
        assert add(server)[2] == 1 and server.log.read_text().count(cause) == 1
    put(models / path, adders[2])
    until(lambda: add(server)[2] == 2)


def test_a_half_written_new_program_leaves_the_server_ready(serve, models):
    server = serve(models, *WATCH)
    put(models / "halve.rota", HALVE.read_bytes()[:-1])
    until(lambda: "truncated" in index(server)["halve"]["reason"])
    server.must("GET", "/v2/health/ready")
    put(models / "halve.rota")
    until(lambda: versions(server) == {"halve": "1"})


def test_a_file_that_failed_at_the_start_can_be_taken_away(serve, models):
    put(models / "broken.rota", b"")
    server = serve(models, *WATCH)
    assert server.ask("GET", "/v2/health/ready")[0] == 400
    (models / "broken.rota").unlink()
    until(lambda: server.ask("GET", "/v2/health/ready")[0] == 200)


def test_polls_do_not_undo_what_the_owner_did(serve, models, adders):
    names = ("stopped", "unloaded", "back")
    for name in names:
        put(models / f"{name}/1/model.rota", adders[1])
    server = serve(models, *WATCH)
    server.must("POST", "/rota/programs/stopped/stop")
    server.must("POST", "/v2/repository/models/unloaded/unload")
    for name in names:
        put(models / f"{name}/2/model.rota", adders[2])
    until(lambda: versions(server)["back"] == "2" and server.program("stopped")["version"] == 2)
    server.must("POST", "/rota/programs/back/rollback")
    (models / "back/2/model.rota").touch()
    let_it_poll(server, models)
    assert add(server, "back") == ("1", 1, 1) and server.program("stopped")["state"] == "stopped"
    assert index(server)["unloaded"]["reason"] == "unloaded"
    put(models / "back/3/model.rota", adders[3])
    until(lambda: add(server, "back")[::2] == ("3", 3))


def test_a_directory_that_comes_and_goes_loses_nothing(serve, models, adders, tmp_path):
    put(models / "sum/1/model.rota", adders[1])
    put(models / "sum/2/model.rota", adders[2])
    other = put(tmp_path / "other/sum.rota", adders[3]).parent
    server = serve(models, other, "--reset", *WATCH)
    assert add(server) == ("2", 1, 2)
    away = models.rename(tmp_path / "away")
    let_it_poll(server, other)
    models.mkdir()
    let_it_poll(server, other)
    (models / "sum/2").mkdir(parents=True)
    put(models / "sum/1/model.rota", adders[1])
    let_it_poll(server, other)
    assert add(server) == ("2", 2, 2)
    shutil.copytree(away, models, dirs_exist_ok=True)
    let_it_poll(server, other)
    assert add(server) == ("2", 3, 2) and "cannot read the directory" in server.log.read_text()
    shutil.rmtree(models / "sum/2")
    until(lambda: versions(server)["sum"] == "1")
    assert add(server) == ("1", 4, 1)


def test_only_a_new_build_is_reset_as_folders_go_and_come_back(serve, models, adders):
    def becomes(version):
        until(lambda: versions(server)["sum"] == str(version))

    put(models / "sum/3/model.rota", adders[3])
    server = serve(models, "--reset", *WATCH)
    assert add(server) == ("3", 1, 3)
    server.must("PUT", "/rota/programs/sum", adders[2])
    shutil.rmtree(models / "sum")
    for version in (1, 2, 3):  # as a slow copy brings them
        put(models / f"sum/{version}/model.rota", adders[version])
        becomes(version)
        assert add(server) == (str(version), version + 1, version)
    put(models / "sum/4/model.rota", adders[1])
    becomes(4)
    assert add(server) == ("4", 1, 1)
    until(lambda: "4/model.rota: the state was reset" in server.log.read_text())
    assert "3/model.rota: the state was carried over" in server.log.read_text()


def test_a_rollback_does_not_claim_the_number_of_an_overwritten_folder(serve, models, adders):
    put(models / "sum/2/model.rota", adders[1])
    server = serve(models, *WATCH)
    put(models / "sum/2/model.rota", adders[2])
    until(lambda: add(server)[::2] == ("2", 2))
    for expected in (("3", 1), ("2", 2)):
        server.must("POST", "/rota/programs/sum/rollback")
        assert add(server)[::2] == expected


def test_a_version_that_needs_a_reset_gets_its_number_after_one(serve, models, adders):
    put(models / "sum/1/model.rota", adders[1])
    server = serve(models, *WATCH)
    path = put(models / "sum/8/model.rota")
    until(lambda: "load-failed" in server.log.read_text())
    assert add(server) == ("1", 1, 1)
    server.must("PUT", "/rota/programs/sum?reset=true", path.read_bytes())
    until(lambda: versions(server).get("sum") == "8")


def test_a_mounted_file_is_followed_through_its_links(serve, models, adders):
    (models / "sum.rota").symlink_to("..data/sum.rota")
    (models / "..data").symlink_to(put(models / "..1/sum.rota", adders[1]).parent)
    server = serve(models / "sum.rota", *WATCH)
    (models / "..next").symlink_to(put(models / "..2/sum.rota", adders[2]).parent)
    (models / "..next").rename(models / "..data")
    until(lambda: add(server)[::2] == ("2", 2))


def test_a_mistyped_directory_stops_the_start(tmp_path):
    state = ("--port=0", "--state-dir", tmp_path / "state")
    assert "modles: cannot open" in command("serve", tmp_path / "modles/", *state, status=3)
    assert "needs a directory" in command("serve", "--watch", *state, status=2)
