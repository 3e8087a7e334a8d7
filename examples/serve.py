"""Serves the three portable examples on loopback, with the scene running by itself.

Usage: python -m examples.serve [--backend B] [--port N] [--rate HZ] DIRECTORY

The programs and the server's state go in DIRECTORY. Ctrl-C stops it.
"""

import contextlib
import ctypes
import dataclasses
import http.client
import json
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode, urlsplit

from examples import portable
from examples.escape import draw
from examples.mlp import classify
from examples.scene import walk

COMMAND = Path(__file__).parent.parent / "build/rota"
PATIENCE_SECONDS = 120
STOP_SECONDS = 10
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_PDEATHSIG = 1


@contextlib.contextmanager
def running(
    command: Sequence[str | Path], stdout: int | IO[str], stderr: IO[str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """A child that ends with the block, or with this process if that is killed."""
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        command,
        stdout=stdout,
        stderr=stderr,
        env={
            name: value
            for name, value in os.environ.items()
            if name != "ROTA_TOKEN" and not name.startswith("ETCD_")
        },
        text=True,
        start_new_session=True,  # so that Ctrl-C reaches it once, from here
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    ) as child:
        try:
            yield child
        finally:
            child.terminate()
            child.send_signal(signal.SIGCONT)  # in case the user has paused it
            try:
                child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()


def connect(address: str) -> contextlib.closing[http.client.HTTPConnection]:
    host = urlsplit(address).netloc
    return contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE_SECONDS))


@dataclasses.dataclass
class Server:
    process: subprocess.Popen[str]
    address: str
    token: str

    def ask(self, method: str, path: str, body: bytes | str | None = None) -> Any:
        """Asks as the owner. A refusal ends the demo."""
        with connect(self.address) as connection:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"})
            reply = connection.getresponse()
            answer = json.load(reply)
        if reply.status != 200:
            raise SystemExit(f"{method} {path}: {answer['error']}")
        return answer

    def upload(self, program: Path, **settings: str) -> None:
        path = f"/rota/programs/{program.stem}?{urlencode(settings)}"
        self.ask("PUT", path, program.read_bytes())


@contextlib.contextmanager
def serving(state: Path, *arguments: str | Path, log: IO[str] | None = None) -> Iterator[Server]:
    command = [COMMAND, "serve", "--state-dir", state, *arguments]
    with running(command, subprocess.PIPE, log) as process:
        assert process.stdout
        if not (greeting := process.stdout.readline()):
            code = process.wait()
            raise SystemExit(Path(log.name).read_text().strip() if log else code)
        yield Server(process, greeting.split()[-1], (state / "token").read_text().strip())


def interrupt(*_: object) -> None:
    for ending in ENDINGS:
        signal.signal(ending, signal.SIG_IGN)  # a second one must not cut the tidying short
    raise KeyboardInterrupt


def run_demo(usage: str, demo: Callable[[Path, str, int, str], int]) -> int:
    parser = portable.make_parser(usage)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--port", type=int, default=8000, help="0 for any free port")
    parser.add_argument("--rate", default="30", help="the scene's frames a second")
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for ending in ENDINGS:
        signal.signal(ending, interrupt)
    try:
        return demo(options.directory, options.backend, options.port, options.rate)
    except KeyboardInterrupt:
        return 0


def main(directory: Path, backend: str, port: int, rate: str) -> int:
    scene, *others = (example.build(directory) for example in (walk, draw, classify))
    with (
        serving(directory / "state", *others, f"--port={port}", f"--backend={backend}") as server,
        contextlib.suppress(KeyboardInterrupt),
    ):
        server.upload(scene, rate=rate, backend=backend)
        print(f"The dashboard is at {server.address}/#scene (Ctrl-C stops it)", flush=True)
        server.process.wait()
    return server.process.returncode


if __name__ == "__main__":
    raise SystemExit(run_demo(__doc__, main))
