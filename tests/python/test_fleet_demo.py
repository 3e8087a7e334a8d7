"""`scripts/demo fleet`, less its setting up."""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import rota

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "examples.fleet", "--port=0", "--rate=2", "--backend=process"]


class Demo:
    def __init__(self, process):
        self.process = process
        self.guide = self.read_to("Ctrl-C")
        self.urls = re.findall(r"(http://\S+)/#scene", self.guide)
        self.pids = [int(pid) for pid in re.findall(r"\(pid (\d+)\)", self.guide)]
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        self.children = {int(pid): os.pidfd_open(int(pid)) for pid in children}
        assert len(self.children) == 4 and len(self.urls) == 3

    def read_to(self, words):
        text = ""
        while words not in text:
            line = self.process.stdout.readline()
            assert line, text
            text += line
        return text

    def kill(self, pid):
        signal.pidfd_send_signal(self.children[pid], signal.SIGKILL)

    def children_end_within(self, seconds):
        return all(select.select([each], [], [], seconds)[0] for each in self.children.values())


@contextlib.contextmanager
def demo_in(directory):
    with subprocess.Popen(
        [*COMMAND, directory], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            demo = Demo(process)
            yield demo
            for each in demo.children.values():
                os.close(each)
        finally:
            process.terminate()


def frame_by(directory, name, renderers):
    with rota.Show(directory / "fleet" / name / "show/scene") as show:
        frame = show.read(timeout=60)
        for _ in range(120):
            if set(frame.renderers) == renderers:
                return frame
            frame = show.read(after=frame.sequence, timeout=60)
    raise AssertionError(frame)


def test_each_machine_shows_the_scene_and_the_demo_outlives_one(tmp_path_factory):
    directory = tmp_path_factory.mktemp("d")
    with demo_in(directory) as demo:
        frames = [frame_by(directory, name, {0, 1, 2}) for name in "abc"]
        demo.kill(demo.pids[0])
        demo.read_to("a has ended; running: b, c, etcd")
        frames += [frame_by(directory, name, {1, 2}) for name in "bc"]

        token = re.search(r"token: (\S+)", demo.guide)[1]
        request = urllib.request.Request(
            f"{demo.urls[2]}/rota/programs/scene/placement",
            b'{"mode": "pin", "spec": "b"}',
            {"Authorization": f"Bearer {token}"},
            method="PUT",
        )
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        frames.append(frame_by(directory, "c", {1}))

        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(60) == 0 and demo.children_end_within(0)

    alone = rota.load(directory / "fleet/scene.rota", backend="process")
    with alone:
        last = max(frame.number for frame in frames)
        pictures = [alone(np.zeros(4, np.float32)) for _ in range(last)]
    for frame in frames:
        np.testing.assert_array_equal(frame.outputs["picture"], pictures[frame.number - 1])


@pytest.mark.long
def test_it_runs_again_however_it_ended(tmp_path_factory):
    directory = tmp_path_factory.mktemp("d")
    with demo_in(directory) as demo:
        second = subprocess.run([*COMMAND, directory], cwd=ROOT, capture_output=True, text=True)
        assert second.returncode == 1 and "another demo is using" in second.stderr
        for pid in demo.children:
            demo.kill(pid)
        assert demo.process.wait(60) == 1
    with demo_in(directory) as demo:
        demo.process.kill()
        assert demo.children_end_within(60)
    with demo_in(directory) as demo:
        assert frame_by(directory, "c", {0, 1, 2}).mode == "split"
        demo.process.terminate()
        assert demo.process.wait(60) == 0 and demo.children_end_within(0)
