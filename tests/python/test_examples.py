"""The examples."""

import functools
import re
import subprocess
import sys

import numpy as np
import pytest

from examples.minilm import model, onnx_peer, rank
from helpers import BUILD, ROOT, command


def test_the_demo():
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/pendulum/demo.py", BUILD], text=True
    )
    assert "The results match" in output
    angle, speed, torque = map(float, re.search(r"from C(.*) \S+ µs", output)[1].split())
    assert (angle, speed, torque) == pytest.approx((0, 0, -0.2), abs=1e-3)


def test_minilm_from_the_command_matches_onnx_runtime(export, tmp_path):
    ids, mask = model.tokenize([*rank.SAMPLE, "", "word " * 100], 32)
    path = export(functools.partial(model.embed, model.load_weights()), ids, mask, check=True)
    np.savez(tmp_path / "tokens.npz", ids=ids.astype(np.int64), mask=mask.astype(np.int64))
    command("run", path, tmp_path / "tokens.npz", "-o", tmp_path)
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npy"), onnx_peer.embedder(1)(ids, mask), rtol=0, atol=1e-4
    )


def test_minilm_ranks_by_meaning(tmp_path):
    ranked = rank.rank(tmp_path / "minilm.rota", rank.SAMPLE[0], rank.SAMPLE[1:])
    assert [sentence.split()[0] for _, sentence in ranked[:2]] == ["Store", "Sourdough"]
