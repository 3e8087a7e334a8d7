"""A server of the test's own, and programs for it."""

import http.client
import json
import os
import signal
import subprocess
import time
from urllib.parse import urlsplit

from helpers import BUILD, COMMAND, build

HALVE = BUILD / "tests/c/halve.rota"
COUNTDOWN = BUILD / "tests/c/countdown.rota"
UNRULY = BUILD / "tests/c/unruly.rota"


def has_grpc(arguments):
    return any(str(each).startswith("--grpc-port") for each in arguments)


class Server:
    """`rota serve` on a free port of loopback, with all of its files under `home`."""

    def __init__(self, home, *arguments, prefix=(), command=COMMAND, **options):
        self.state, self.log = home / "state", home / "log"
        self.environment = {**os.environ, "XDG_RUNTIME_DIR": str(home), "HOME": str(home)}
        self.environment.pop("ROTA_TOKEN", None)
        serve = [*prefix, command, "serve", "--port=0", "--state-dir", self.state]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*serve, *map(str, arguments)],
                stdout=subprocess.PIPE,
                stderr=log,
                env=self.environment,
                text=True,
                **options,
            )
        with self.process.stdout as output:
            line = output.readline()
            self.grpc = output.readline().split()[-1] if line and has_grpc(arguments) else None
        assert line.startswith("Serving on "), (self.process.wait(), self.log.read_text())
        self.url = line.split()[-1]
        self.port = urlsplit(self.url).port
        made = [path.read_text().strip() for path in self.state.glob("**/token")]
        self.owner = {"Authorization": f"Bearer {made[0]}"} if made else {}

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, method, path, body=None, headers=None):
        """The status and the body, parsed if it is JSON. It asks as the owner, by default."""
        connection = self.connect()
        try:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, self.owner if headers is None else headers)
            reply = connection.getresponse()
            contents = reply.read()
        finally:
            connection.close()
        is_json = reply.getheader("Content-Type") == "application/json"
        return reply.status, json.loads(contents) if is_json else contents

    def must(self, method, path, body=None):
        status, answer = self.ask(method, path, body)
        assert status == 200, answer
        return answer

    def call(self, name, **inputs):
        return self.must("POST", f"/v2/models/{name}/generate", inputs)

    def program(self, name):
        return self.must("GET", f"/rota/programs/{name}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """A sanitizer's complaint, a leak too, shows in the exit code."""
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGTERM)
            assert self.process.wait(60) == 0, self.log.read_text()


def adder(directory, version):
    """A stateful program that adds `x` to its total, and signs its answer. A negative fails."""
    source = f"""
        #include <stdint.h>
        const char *add(const rota_kernel_frame *frame) {{
            int64_t x = *(const int64_t *)frame->args[0].data;
            int64_t *answer = frame->args[1].data, *total = frame->args[2].data;
            if (x < 0)
                return "negative";
            answer[0] = x, answer[1] = *total += x, answer[2] = {version};
            return 0;
        }}"""
    step = {"op": "kernel", "kernel": "add", "inputs": ["x"], "outputs": ["answer", "total"]}
    description = {
        "inputs": [{"name": "x", "type": "i64[]"}],
        "outputs": [{"name": "answer", "type": "i64[3]"}],
        "state": [{"name": "total", "type": "i64[]"}],
        "steps": [step],
    }
    return build(directory / f"adder{version}", source, description)


def counting(directory, name, limit, source):
    """An iterative program of the kernels `begin`, which takes the input `limit`, and `step`."""
    begin = {"op": "kernel", "kernel": "begin", "inputs": [limit], "outputs": ["progress"]}
    step = {"op": "kernel", "kernel": "step", "outputs": ["progress", "count", "done"]}
    outputs = [{"name": "count", "type": "i64[]"}, {"name": "done", "type": "bool[]"}]
    description = {
        "batch": [1, 4],
        "max_steps": 2**40,
        "member": [{"name": "progress", "type": "i64[2]"}],
        "entries": [
            {"name": "begin", "inputs": [{"name": limit, "type": "i64[]"}], "steps": [begin]},
            {"name": "step", "outputs": outputs, "steps": [step]},
        ],
    }
    return build(directory / name, source, description).rename(directory / f"{name}.rota")


def endless(directory):
    """An iterative program that counts its steps up to `until`."""
    source = """
        #include <stdint.h>
        const char *begin(const rota_kernel_frame *frame) {
            int64_t *progress = frame->args[1].data;
            progress[0] = 0, progress[1] = *(const int64_t *)frame->args[0].data;
            return 0;
        }
        const char *step(const rota_kernel_frame *frame) {
            int64_t *progress = frame->args[0].data, *count = frame->args[1].data;
            for (size_t row = 0; row < frame->args[2].size; row++, progress += 2)
                ((char *)frame->args[2].data)[row] = (count[row] = ++progress[0]) >= progress[1];
            return 0;
        }"""
    return counting(directory, "endless", "until", source)


def until(is_so):
    """Asks a server again and again, each round trip being the wait."""
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
