"""Splits the scene across three servers on loopback, which have an etcd of their own.

Usage: python -m examples.fleet [--backend B] [--port N] [--rate HZ] DIRECTORY

The servers listen on port N and the two after it. All their files go in DIRECTORY/fleet, which
each run makes afresh. Ctrl-C stops everything.
"""

import contextlib
import fcntl
import json
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from examples import portable
from examples.serve import COMMAND, PATIENCE_SECONDS, Server, connect, run_demo, running, serving

NAMES = ("a", "b", "c")
SCENE = Path(__file__).parent / "scene"
UNPACKED_TOOLS = COMMAND.parent / "tools/usr/bin"
POLL_SECONDS = 0.05
LOCK_SECONDS = 3  # for an earlier run that is just ending


def wait_until(is_so: Callable[[], bool], failure: str, seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise SystemExit(failure)
        time.sleep(POLL_SECONDS)


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def fresh_home(directory: Path) -> Iterator[Path]:
    home = directory / "fleet"
    with (directory / "fleet.lock").open("w") as lock:
        failure = f"another demo is using {home}: stop it first"
        wait_until(lambda: try_lock(lock), failure, LOCK_SECONDS)
        if home.exists():
            shutil.rmtree(home)
        home.mkdir(mode=0o700)
        yield home


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def running_etcd(home: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Gives the process and its URL, once it is healthy."""
    program = shutil.which("etcd", path=os.pathsep.join([str(UNPACKED_TOOLS), *os.get_exec_path()]))
    if program is None:
        raise SystemExit("there is no etcd: run scripts/setup fleet, or put one on the PATH")
    url, log = f"http://127.0.0.1:{free_port()}", home / "etcd.log"
    command = [
        *(program, f"--data-dir={home / 'etcd'}", "--listen-peer-urls=http://127.0.0.1:0"),
        *(f"--listen-client-urls={url}", f"--advertise-client-urls={url}"),
    ]
    with log.open("w") as output, running(command, output, output) as etcd:

        def is_healthy() -> bool:
            if etcd.poll() is not None:
                raise SystemExit(f"etcd has ended: see {log}")
            with contextlib.suppress(OSError), connect(url) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == 200
            return False

        wait_until(is_healthy, f"etcd does not answer: see {log}")
        yield etcd, url


@contextlib.contextmanager
def joined(home: Path, name: str, port: int, etcd_url: str, token: str) -> Iterator[Server]:
    """Gives a server once it is a member, since numbers go by the order of joining."""
    state = home / name
    state.mkdir(mode=0o700)
    (state / "token").touch(mode=0o600)
    (state / "token").write_text(f"{token}\n")
    joining = (f"--etcd={etcd_url}", f"--keys={home / 'keys'}", f"--machine={name}")
    with (
        (home / f"{name}.log").open("w") as log,
        serving(state, f"--port={port}", *joining, log=log) as server,
    ):
        failure = f"{name} cannot join the fleet: see {log.name}"
        wait_until(lambda: server.ask("GET", "/rota/fleet")["etcd"]["connected"], failure)
        yield server


def build_scene(home: Path, backend: str) -> Path:
    """The back end goes in the program: as a setting it would not reach those that fetch it."""
    source = shutil.copytree(SCENE, home / "scene", ignore=shutil.ignore_patterns("*py*"))
    description = json.loads((source / "program.json").read_text())
    if backend != "auto":
        description["backends"] = backend.split(",")
    (source / "program.json").write_text(json.dumps(description))
    return portable.build(source, home / "scene.rota")


def split_scene(servers: list[Server], scene: Path, rate: str) -> None:
    path = "/rota/programs/scene/placement"

    def is_formed() -> bool:
        fleets = (server.ask("GET", "/rota/fleet") for server in servers)
        reached = [machine["reachable"] for fleet in fleets for machine in fleet["machines"]]
        return sum(reached) == len(servers) ** 2

    def is_split() -> bool:
        placement = servers[0].ask("GET", path)
        return len(set(placement["renderers"])) == len(servers) and not placement["changing"]

    wait_until(is_formed, "the servers do not reach one another")
    servers[0].upload(scene, rate=rate)
    servers[0].ask("PUT", path, json.dumps({"mode": "split"}))
    # One that is slow to load the scene is left out at first.
    wait_until(is_split, f"not every server takes part: see the logs in {scene.parent}")


def print_guide(servers: list[Server], home: Path) -> None:
    rota = shlex.quote(os.path.relpath(COMMAND))
    state = f"--state-dir {shlex.quote(str(home / NAMES[0]))}"
    print("\nThe scene is split across three servers. Their dashboards are at:")
    for name, server in zip(NAMES, servers, strict=True):
        print(f"  {name}  {server.address}/#scene  (pid {server.process.pid})")
    print(f"To change the placement, a dashboard asks for this token: {servers[0].token}")
    print("\nIn another terminal, try:")
    print(f"  {rota} fleet {state}")
    print(f"  {rota} place scene pin b {state}")
    print(f"  {rota} place scene split auto {state}")
    print(f"  kill -9 {servers[-1].process.pid}    # the others take over the parts of {NAMES[-1]}")
    print("\nCtrl-C stops everything.", flush=True)


def outlive(children: dict[str, subprocess.Popen[str]]) -> None:
    """Tells of each child that ends, until none is left."""
    while children:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        for name in [name for name, child in children.items() if child.poll() is not None]:
            del children[name]
            print(f"{name} has ended; running: {', '.join(children) or 'nothing'}", flush=True)


def main(directory: Path, backend: str, port: int, rate: str) -> int:
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(fresh_home(directory))
        print(f"Starting etcd and three servers, with their files and logs in {home}", flush=True)
        os.environ["XDG_RUNTIME_DIR"] = str(home.resolve())
        os.environ.setdefault("ROTA_CACHE", str(directory.resolve() / "cache"))
        scene = build_scene(home, backend)
        subprocess.run([COMMAND, "keys", home / "keys", *NAMES], check=True, stdout=subprocess.PIPE)
        etcd, url = stack.enter_context(running_etcd(home))
        token = secrets.token_hex(16)  # one opens all three
        servers = [
            stack.enter_context(joined(home, name, port and port + number, url, token))
            for number, name in enumerate(NAMES)
        ]
        split_scene(servers, scene, rate)
        print_guide(servers, home)
        processes = (server.process for server in servers)
        outlive({**dict(zip(NAMES, processes, strict=True)), "etcd": etcd})
    return 1


if __name__ == "__main__":
    raise SystemExit(run_demo(__doc__, main))
