"""Servers and an etcd on loopback, with each server on a CPU of its own choosing."""

import contextlib
import http.client
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rota
from bench.harness import BUILD
from examples.fleet import running_etcd

CPUS = sorted(os.sched_getaffinity(0))


class Server:
    """It serves one program, on one CPU."""

    def __init__(self, state: Path, cpu: int, program: Path, *flags: object) -> None:
        self.state, self.name = state, program.stem
        self.command = [
            *("taskset", "-c", CPUS[cpu % len(CPUS)], BUILD / "rota", "serve", program),
            *("--port=0", "--state-dir", state, "--backend=process", "--snapshot=1000", *flags),
        ]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            list(map(str, self.command)),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name != "ROTA_TOKEN"},
            text=True,
        )
        assert self.process.stdout
        with self.process.stdout as output:
            address = urlsplit(output.readline().split()[-1]).netloc
        self._address = address
        self._headers = {"Authorization": f"Bearer {(self.state / 'token').read_text().strip()}"}

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, method: str, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, self._headers)
            reply = connection.getresponse()
            answer = json.load(reply)
        if reply.status != 200:
            raise RuntimeError(answer["error"])
        return answer

    def program(self, method: str, action: str = "", body: object = None) -> Any:
        return self.ask(method, f"/rota/programs/{self.name}/{action}".rstrip("/"), body)

    def place(self, mode: str, spec: str = "") -> Any:
        return self.program("PUT", "placement", {"mode": mode, "spec": spec})

    def show(self) -> rota.Show:
        return rota.Show(self.state / "show" / self.name)


@contextlib.contextmanager
def lone(home: Path, program: Path, *flags: object) -> Iterator[Server]:
    server = Server(home / "lone", 0, program, *flags)
    try:
        yield server
    finally:
        server.kill()


@contextlib.contextmanager
def fleet(home: Path, count: int, program: Path, *flags: object) -> Iterator[list[Server]]:
    """etcd and the servers have their default times."""
    names = [f"m{number}" for number in range(count)]
    subprocess.run([BUILD / "rota", "keys", home / "keys", *names], check=True, capture_output=True)
    with contextlib.ExitStack() as running:
        _, url = running.enter_context(running_etcd(home))
        servers = []
        for cpu, name in enumerate(names):
            joining = ["--etcd", url, "--keys", home / "keys", "--machine", name]
            servers.append(Server(home / name, cpu, program, *joining, *flags))
            running.callback(servers[-1].kill)
        yield servers
