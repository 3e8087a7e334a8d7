"""A server in a cluster: reached by a Service's name, with its state on a shared volume."""

import os
import re
import shutil
import socket
import stat

import pytest
import yaml

from containers import instructions
from helpers import ROOT, command
from serving import HALVE, adder
from try_container import CONTAINER, OBJECTS, POD, PORTS, TOKENS

SERVICE, PAGE = "rota.default.svc.cluster.local:8000", "rebound.example:8000"
OWNERS, USERS = "the-token-of-the-owner", "the-token-of-the-users"
GENERATE, STOP = "/v2/models/halve/generate", "/rota/programs/halve/stop"
PRIVATE = f"rota-{os.geteuid()}"
STRANGER = 12345


def status(server, path, host, token=None, **headers):
    headers |= {"Host": host} | ({"Authorization": f"Bearer {token}"} if token else {})
    if path in (GENERATE, STOP):
        return server.ask("POST", path, {"x": 2}, headers)[0]
    return server.ask("GET", path, headers=headers)[0]


def test_a_server_that_needs_tokens_answers_to_any_name(serve, tmp_path):
    (tmp_path / "owners").write_text(OWNERS)
    (tmp_path / "users").write_text(USERS)
    server = serve(
        HALVE, "--token-file", tmp_path / "owners", "--request-token-file", tmp_path / "users"
    )
    for host in (SERVICE, "rota", "rota.default", PAGE):
        for path in ("/v2/health/live", "/v2/health/ready", "/"):
            assert status(server, path, host) == 200
        for path in ("/metrics", "/rota/programs", GENERATE):
            assert status(server, path, host, USERS, Origin=f"http://{host}") == 200
            assert status(server, path, host, Origin=f"http://{host}") == 401
            assert status(server, path, host, USERS, Origin="http://other.example") == 403
    assert status(server, STOP, SERVICE, USERS) == 401
    assert status(server, STOP, SERVICE, OWNERS) == 200


def test_a_page_that_rebinds_its_name_to_loopback_learns_only_health(serve):
    server = serve(HALVE)
    token = server.owner["Authorization"].split()[1]
    assert status(server, "/v2/health/ready", PAGE) == 200
    assert status(server, "/v2/health/ready", SERVICE, Origin=f"http://{PAGE}") == 403
    for host in (PAGE, "rota.default.svc.cluster.local.example", "evilsvc", "a.svc.example:80"):
        for path in ("/", "/metrics", "/rota/programs", "/v2/models/halve", GENERATE, STOP):
            assert status(server, path, host) == 403
            assert status(server, path, host, "0" * 64, Origin=f"http://{host}") == 403
    assert status(server, "/metrics", SERVICE) == status(server, "/metrics", "a.b.SVC") == 200
    assert status(server, GENERATE, SERVICE) == 403
    assert status(server, GENERATE, SERVICE, token) == 200


@pytest.fixture
def volume(serve):
    """As an emptyDir is."""
    path = serve.home / "state"
    (path / "lost+found").mkdir(parents=True)
    path.chmod(0o777)
    return path


def refusal(volume):
    return command("serve", "--port=0", "--state-dir", volume, status=1)


def all_of(directory):
    return [directory, *directory.rglob("*")]


def test_state_on_a_shared_volume_is_private_and_lasts(serve, volume, tmp_path):
    program = adder(tmp_path, 1)
    server = serve(program)
    assert server.call(program.stem, x=5)["answer"][1] == 5
    assert sorted(os.listdir(volume)) == ["lost+found", PRIVATE]
    assert program.stem in command("ps", "--state-dir", volume)
    assert program.stem in command("ps", env=server.environment)
    server.kill()
    for path in all_of(volume):  # as kubelet does for an fsGroup
        path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))
    server = serve()
    assert server.call(program.stem, x=1)["answer"][1] == 6
    assert [path for path in all_of(volume / PRIVATE) if path.stat().st_mode & 0o77] == []
    server.stop()
    volume.chmod(0o700)
    assert serve().call(program.stem, x=1)["answer"][1] == 7


def test_swapping_the_directory_under_a_running_server_gains_nothing(serve, volume, tmp_path):
    server = serve(HALVE)
    moved = (volume / PRIVATE).rename(volume / "moved")
    folders = [volume / PRIVATE / name for name in ("programs", "state", "synced")]
    for each in folders:
        each.mkdir(parents=True)
    server.must("PUT", "/rota/programs/sum", adder(tmp_path, 1).read_bytes())
    assert server.call("sum", x=5)["answer"][1] == 5
    server.stop()
    assert sorted((volume / PRIVATE).rglob("*")) == folders
    assert "sum" in (moved / "index.json").read_text() and any(moved.glob("state/*.db"))


def test_state_that_was_renamed_stops_the_start(serve, volume, tmp_path):
    program = adder(tmp_path, 1)
    server = serve(program)
    assert server.call(program.stem, x=5)["answer"][1] == 5
    server.stop()
    moved = (volume / PRIVATE).rename(volume / ".moved")
    assert f"It is {moved}" in refusal(volume) and not (volume / PRIVATE).exists()
    (volume / PRIVATE).mkdir(0o700)  # another of the user's directories, put in its place
    assert f"It is {moved}" in refusal(volume)
    moved.rename(volume / PRIVATE)
    shutil.copytree(volume / PRIVATE, volume / "backup")
    assert serve().call(program.stem, x=1)["answer"][1] == 6


def test_what_was_planted_on_the_volume_is_not_used(volume, tmp_path):
    private = volume / PRIVATE
    private.symlink_to(tmp_path)
    assert "is a link" in refusal(volume) and not (tmp_path / "lock").exists()
    assert "no server answers" in command("ps", "--state-dir", volume, status=1)
    private.unlink()
    private.mkdir()
    private.chmod(0o777)
    assert "other users can write it" in refusal(volume)
    private.chmod(0o770)
    (private / "programs").symlink_to(tmp_path)
    assert "programs is a link" in refusal(volume)


def test_state_that_others_could_write_is_not_left_behind_in_silence(serve):
    serve(HALVE).stop()
    (serve.home / "state").chmod(0o777)
    assert "other users can write" in refusal(serve.home / "state")


if os.geteuid() == 0:

    def test_another_users_files_are_not_used(serve, volume):
        private = volume / PRIVATE
        private.mkdir(0o700)
        os.chown(private, STRANGER, -1)
        assert "another user's" in refusal(volume)
        private.rmdir()
        with socket.socket(socket.AF_UNIX) as planted:
            planted.bind(str(volume / "control.sock"))
            planted.listen()
            (volume / "index.json").touch()
            for name in ("control.sock", "index.json"):
                os.chown(volume / name, STRANGER, -1)
            assert "no server answers" in command("ps", "--state-dir", volume, status=1)
            serve(HALVE).stop()
        assert stat.S_IMODE(private.stat().st_mode) == 0o700
        os.chown(private / "index.json", STRANGER, -1)
        assert "index.json is another user's" in refusal(volume)


def test_the_containerfile_builds_with_the_packages_that_setup_installs():
    wanted = re.search(
        r"^for_commands=\((.*?)\)", (ROOT / "scripts/setup").read_text(), re.S | re.M
    )
    installed = next(rest for word, rest in instructions() if word == "RUN")
    assert set(wanted[1].split()) <= set(installed.split())


def test_the_manifests_config_and_probes_suit_the_server(serve, tmp_path):
    """scripts/container runs all of the pod."""
    text = OBJECTS["ConfigMap"]["data"]["rota.yaml"]
    config = yaml.safe_load(text)
    assert (PORTS["http"], PORTS["grpc"]) == (config["port"], config["grpc-port"])
    assert config["drain"] < POD["terminationGracePeriodSeconds"]
    for each in CONTAINER["volumeMounts"]:
        text = text.replace(each["mountPath"], each["name"])
        (tmp_path / each["name"]).mkdir()
    for name, token in TOKENS.items():
        (tmp_path / "tokens" / name).write_text(token)
    (tmp_path / "rota.yaml").write_text(text)
    server = serve("--config", tmp_path / "rota.yaml", "--host=127.0.0.1", "--grpc-port=0")
    for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert status(server, CONTAINER[kind]["httpGet"]["path"], SERVICE) == 200
