"""Builds the Containerfile with no engine, and runs the pod of the Kubernetes example in it.

scripts/container runs this, as root, with a directory to work in.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from containers import ROOT, build_image
from serving import HALVE, adder, until

MANIFEST = list(yaml.safe_load_all((ROOT / "packaging/kubernetes.yaml").read_text()))
OBJECTS = {each["kind"]: each for each in MANIFEST}
POD = OBJECTS["StatefulSet"]["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
PORTS = {each["name"]: each["containerPort"] for each in CONTAINER["ports"]}
TOKENS = {"owner": "the-token-of-the-owner", "client": "the-token-of-the-client"}
SERVICE = f"{OBJECTS['Service']['metadata']['name']}.default.svc.cluster.local"

GRPC_CLIENT = """
import sys, numpy as np, tritonclient.grpc as triton
port, name, token = sys.argv[1:]
client = triton.InferenceServerClient(
    f"127.0.0.1:{port}", channel_args=[("grpc.default_authority", name)]
)
x = triton.InferInput("x", [1], "INT32").set_data_from_numpy(np.int32([42]))
assert client.is_server_ready()
reply = client.infer("halve", [x], headers={"authorization": f"Bearer {token}"})
assert reply.as_numpy("half") == 21
"""


class Pod:
    """Its first process, as the host sees it."""

    def __init__(self, engine):
        line = engine.stdout.readline()
        assert line.startswith("Serving"), line
        self.pid = int(Path(f"/proc/{engine.pid}/task/{engine.pid}/children").read_text())
        self.on_its_network = ["nsenter", f"--target={self.pid}", "--net"]

    def ask(self, path, body=None, token=None, port="http"):
        curl = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", "-H", f"Host: {SERVICE}"]
        curl += ["-H", f"Authorization: Bearer {token}"] if token else []
        curl += ["-d", json.dumps(body)] if body else []
        url = f"http://127.0.0.1:{PORTS[port]}{path}"
        said = subprocess.check_output([*self.on_its_network, *curl, url], text=True)
        return int(said[-3:]), said[:-3]

    def add(self):
        status, said = self.ask("/v2/models/sum/generate", {"x": 1}, TOKENS["client"])
        assert status == 200, said
        reply = json.loads(said)
        return reply["model_version"], reply["answer"][1]

    def execute(self, image, *arguments):
        user, group = image.user.split(":")
        inside = ["--mount", "--pid", "--root", "--wd", f"--setuid={user}", f"--setgid={group}"]
        command = [*self.on_its_network, *inside, *arguments]
        return subprocess.check_output(command, env=image.environment, text=True)


@contextmanager
def running(image, arguments, mounts, profile):
    command = image.entrypoint + arguments
    with image.start(command, mounts, profile, stdout=subprocess.PIPE, text=True) as engine:
        try:
            yield (pod := Pod(engine))
            os.kill(pod.pid, signal.SIGTERM)
            assert engine.wait(POD["terminationGracePeriodSeconds"]) == 0
        finally:
            engine.kill()


def project(volume, files, mode):
    """As kubelet lays out a ConfigMap or a Secret."""
    (volume / "..1").mkdir(parents=True)
    (volume / "..data").symlink_to("..1")
    for name, text in files.items():
        (volume / "..1" / name).write_text(text)
        (volume / "..1" / name).chmod(mode)
        shutil.chown(volume / "..1" / name, group=POD["securityContext"]["fsGroup"])
        (volume / name).symlink_to(f"..data/{name}")


def give_to_group(volume):
    """As kubelet does for an fsGroup."""
    for path in [volume, *volume.rglob("*")]:
        shutil.chown(path, group=POD["securityContext"]["fsGroup"])
        path.chmod(path.stat().st_mode | (0o2770 if path.is_dir() else 0o660))


def make_volumes(home):
    shutil.rmtree(home, ignore_errors=True)
    for name in ("state/lost+found", "models/lost+found", "models/sum/1", "empty"):
        (home / name).mkdir(parents=True)
    (home / "empty").chmod(0o777)
    shutil.copy(HALVE, home / "models")
    shutil.copy(adder(home, 1), home / "models/sum/1/model.rota")
    (secret,) = (each["secret"] for each in POD["volumes"] if "secret" in each)
    project(home / "config", OBJECTS["ConfigMap"]["data"], 0o644)
    project(home / "tokens", TOKENS, secret["defaultMode"])
    return [
        (home / each["name"], each["mountPath"], each.get("readOnly", False))
        for each in CONTAINER["volumeMounts"]
    ]


def check_service(image, pod):
    first = pod.execute(image, "cat", "/proc/1/status")
    for line in ("Name:\trota", f"Uid:\t{image.user.split(':')[0]}", "Seccomp:\t2"):
        assert line in first
    for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert pod.ask(**CONTAINER[kind]["httpGet"])[0] == 200
    assert pod.ask("/metrics")[0] == 401
    assert 'rota_program_ready{program="sum"} 1' in pod.ask("/metrics", None, TOKENS["client"])[1]
    client = [sys.executable, "-c", GRPC_CLIENT, str(PORTS["grpc"]), SERVICE, TOKENS["client"]]
    subprocess.check_call([*pod.on_its_network, *client], env={})
    print(pod.execute(image, "rota", "ps"))
    described = json.loads(pod.ask("/rota/programs/sum", None, TOKENS["client"])[1])
    print("The sandbox:", described["sandbox"])
    assert "seccomp" in described["sandbox"]


def main(home):
    image, profile = build_image(home), home / "usr/share/containers/seccomp.json"
    assert image.user == "{runAsUser}:{runAsGroup}".format(**POD["securityContext"])
    volumes = home / "volumes"
    mounts = make_volumes(volumes)
    give_to_group(volumes / "state")
    with running(image, CONTAINER["args"], mounts, profile) as pod:
        check_service(image, pod)
        assert pod.add() == ("1", 1)
        shutil.copytree(adder(volumes, 2).parent, volumes / "models/sum/2")
        until(lambda: pod.ask("/v2/models/sum/versions/2", None, TOKENS["client"])[0] == 200)
        pod.execute(image, *CONTAINER["lifecycle"]["preStop"]["exec"]["command"])
    give_to_group(volumes / "state")
    with running(image, CONTAINER["args"], mounts, profile) as pod:
        assert pod.add() == ("2", 2)

    image.environment["ROTA_TOKEN"] = TOKENS["client"]
    programs = (volumes / "models", "/models", True)
    mounts = [programs, (volumes / "empty", image.environment["ROTA_STATE_DIR"], False)]
    with running(image, image.command, mounts, profile) as pod:
        check_service(image, pod)
        assert pod.add() == ("2", 1)
    print("The pod, and the image's own command, both work.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
