"""The manual's pages, and a shell that follows one as a reader would."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

from helpers import COMMAND, ROOT
from serving import until

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PORTS = ("8000", "8001", "8002", "8003", "2379", "2380")
PATIENCE_SECONDS = 120
END = "<end of output>"


def read(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return [code for name, code in FENCED.findall(read(page)) if name == language]


def section(page, title):
    return read(page).split(f"\n## {title}\n")[1].partition("\n## ")[0]


def matches(shown, output):
    """Runs of spaces count as one, and "..." stands for anything."""
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
    return re.fullmatch(pattern, " ".join(output.split())) is not None


def exchanges(transcript):
    """Each command after a `$`, with what is shown under it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE)


class Shell:
    """One bash in `home`, which is laid out as a checkout. The pages' ports become free ones."""

    def __init__(self, home):
        self.home, self.errors = home, home / "errors"
        for name in ("build", "examples", "include"):
            (home / name).symlink_to(ROOT / name)
        with contextlib.ExitStack() as probes:
            bound = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in PORTS]
            self.ports = {
                usual: str(probe.getsockname()[1])
                for usual, probe in zip(PORTS, bound, strict=True)
            }
        path = [COMMAND.parent, Path(sys.executable).parent, *os.get_exec_path()]
        environment = {
            name: value
            for name, value in os.environ.items()
            if not re.search("^(ROTA|XDG|ETCD)_|_PROXY$", name.upper())
        } | {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "checkout": str(ROOT),
        }
        with self.errors.open("a") as errors:
            self.process = subprocess.Popen(
                "bash",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                cwd=home,
                env=environment,
                start_new_session=True,
            )

    def with_ports(self, text):
        text = re.sub(r"rota serve (?!.*--port)", "rota serve --port 8000 ", text)
        return re.sub(rf"\b({'|'.join(PORTS)})\b", lambda usual: self.ports[usual[0]], text)

    def logs(self):
        return "\n".join(path.read_text() for path in [self.errors, *self.home.glob("*.log")])

    def read_line(self):
        assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], self.logs()
        line = self.process.stdout.readline().decode()
        assert line, self.logs()
        return line

    def run(self, line):
        """Its exit status and its output."""
        self.process.stdin.write(f"{{ {line}\n}} </dev/null; echo '{END}' $?\n".encode())
        output = ""
        while END not in output:
            output += self.read_line()
        output, _, status = output.partition(END)
        return int(status), output

    def start(self, line, line_count):
        """Starts a job, and gives its first lines of output."""
        self.process.stdin.write(f"{line}\n".encode())
        return "".join(self.read_line() for _ in range(line_count))

    def replay(self, transcript):
        """Every command must succeed, and print what is shown."""
        assert exchanges(transcript), transcript
        for line, shown in exchanges(self.with_ports(transcript)):
            if line.startswith("rota fleet"):  # a reader asks until it has formed
                until(lambda line=line, shown=shown: matches(shown, self.run(line)[1]))
            elif line.endswith("&"):
                output = self.start(line, shown.count("\n"))
                assert matches(shown, output), (line, output, self.logs())
            else:
                status, output = self.run(line)
                assert status == 0 and matches(shown, output), (line, output, self.logs())

    def follow(self, page):
        """Saves the files that the page says to save, and replays its transcripts."""
        text = read(page)
        for block in FENCED.finditer(text):
            if name := re.search(r"[Ss]ave\s+this\s+as\s+`(\S+)`:\s+\Z", text[: block.start()]):
                (self.home / name[1]).write_text(block[2])
            elif block[1] == "console":
                self.replay(block[2])

    def close(self):
        with self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
