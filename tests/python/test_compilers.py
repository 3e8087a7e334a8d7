"""The pool of compilers, and the bar that shows its progress."""

import functools
import io
import os
import pty
import re
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import jax.numpy as jnp
import pytest

import rota
from rota._xla import capacity, child

# Answers with its process id. "meet" waits until another is at work too.
SERVER = """
import os, time
from rota._xla import child

def work(what, fifo=None, mode=None):
    if what == "meet":
        open(fifo, mode).close()
    elif what == "hang":
        time.sleep(1000)
    elif what == "die":
        os._exit(3)
    return os.getpid()

child.serve(work)
"""


@pytest.fixture
def children(tmp_path, monkeypatch):
    (tmp_path / "answering.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(child, "START_SECONDS", 0.01)
    made = child.Children("the server", "answering", {})
    yield made
    made.close()


def children_of(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(word) for path in lists for word in path.read_text().split()}


def ask_all(children, requests, most):
    answers = {}

    def take(index, _, answer):
        if isinstance(answer, Exception):
            raise answer
        answers[index] = answer

    children.ask_all([functools.partial(tuple, each) for each in requests], take, most)
    return [answers[index] for index in range(len(requests))]


def test_they_work_at_once_up_to_the_limit_and_one_is_kept(children, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    pids = ask_all(children, [("meet", fifo, "r"), ("meet", fifo, "w"), *[("go",)] * 20], 2)
    assert len(set(pids)) == 2
    assert children_of(os.getpid()) & set(pids) == {children.ask(("go",))}


def test_a_failure_ends_those_that_are_at_work(children):
    before = children_of(os.getpid())
    with pytest.raises(rota.ExportError, match="the server ended with status 3"):
        ask_all(children, [("hang",), ("die",)], 2)
    assert children_of(os.getpid()) == before
    assert children.ask(("go",)) not in before


def test_their_number_is_bounded_by_cpus_and_memory(tmp_path, monkeypatch):
    files = {
        "proc/meminfo": "MemTotal: 9999999 kB\nMemAvailable:    8388608 kB\n",
        "proc/self/cgroup": "0::/a/b\n",
        "sys/fs/cgroup/a/b/memory.max": "max\n",
        "sys/fs/cgroup/a/memory.max": f"{4 << 30}\n",
        "sys/fs/cgroup/a/memory.stat": f"anon {1 << 30}\nfile {3 << 30}\n",
    }
    assert capacity.free_memory(tmp_path) is None
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert capacity.free_memory(tmp_path) == 3 << 30
    for cpus, memory, expected in [(64, 3 << 30, 3), (2, 3 << 30, 2), (64, 5, 1), (64, None, 16)]:
        monkeypatch.setattr(capacity._native, "cpu_count", lambda cpus=cpus: cpus)
        monkeypatch.setattr(capacity, "free_memory", lambda memory=memory: memory)
        assert capacity.compilers() == expected


def test_what_is_no_terminal_gets_no_bar(export, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    export(jnp.sin, 1.0, batch=(2,), check=True)
    assert sys.stderr.getvalue() == ""


def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_no_children(tmp_path):
    source = """
        import sys, jax.numpy as jnp, rota
        try:
            rota.export(jnp.sin, 1.0, batch=range(1, 65), path=sys.argv[1])
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            sys.stdin.read()
    """
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-c", textwrap.dedent(source), tmp_path / "f.rota"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": theirs}
    with subprocess.Popen(arguments, **pipes) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        while not re.search(rb"\rcompiling \[[#.]{30}\] 1/64", shown):
            assert select.select([terminal], [], [], 120)[0]
            shown += terminal.read(4096)
        assert children_of(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"interrupted\n"
        assert not children_of(process.pid)
    assert not list(tmp_path.iterdir())
