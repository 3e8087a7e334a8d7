"""The examples."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import rota
from examples.minilm import model, onnx_peer, rank
from examples.policy import drive
from examples.policy import model as policy
from examples.training import fit
from helpers import BUILD, ROOT, assert_same, command


def test_the_demo():
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/pendulum/demo.py", BUILD], text=True
    )
    assert "The results match" in output
    angle, speed, torque = map(float, re.search(r"from C(.*) \S+ µs", output)[1].split())
    assert (angle, speed, torque) == pytest.approx((0, 0, -0.2), abs=1e-3)


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    return tmp_path_factory.mktemp("minilm") / "minilm.rota"


def test_minilm_ranks_by_meaning(minilm):
    ranked = rank.rank(minilm, rank.SAMPLE[0], rank.SAMPLE[1:])
    assert [sentence.split()[0] for _, sentence in ranked[:2]] == ["Store", "Sourdough"]


def test_minilm_matches_onnx_runtime_at_any_length(minilm, tmp_path):
    if not minilm.exists():
        model.export(model.load_weights(), minilm)
    assert minilm.stat().st_size < 1.1 * sum(w.nbytes for w in model.load_weights().values())
    program, peer = rota.load(minilm), onnx_peer.embedder(1)
    for length in (256, 2, 3, 9, 16, 17, 33, 60, 97, 129, 255):
        ids = model.tokenize(" ".join(rank.SAMPLE * 8), length)
        assert len(ids) == length
        (expected,) = peer(ids[None], np.ones_like(ids[None]))
        np.testing.assert_allclose(program(ids), expected, rtol=0, atol=1e-4)
    np.savez(tmp_path / "tokens.npz", ids=ids.astype(np.int64))
    command("run", minilm, tmp_path / "tokens.npz", "-o", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=0, atol=1e-4)


def test_the_policy_drives_each_robot_as_jax_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drive.main()
    soft, stiff = map(float, re.findall(r"is (\S+) from", capsys.readouterr().out))
    assert stiff < 0.05 < soft

    program, step = rota.load("policy.rota"), jax.jit(policy.step)
    params = {**policy.make_params(64), "kp": 9.0}
    program.set_params({"kp": 9})
    observations = np.random.default_rng(0).standard_normal((3, 5, 4), np.float32)
    robots, states = [program.session() for _ in range(5)], []
    for index, robot in enumerate(robots):
        robot["set_goal"]([index, 1])
        states.append({**policy.make_state(64), "goal": np.float32([index, 1])})
    for batch in observations:
        states, forces = zip(*map(step, [params] * 5, states, batch), strict=True)
        assert_same(program["step"].map(batch, sessions=robots), np.stack(forces), 1e-5)
    robots[3]["reset"]()
    assert_same(robots[3].state, policy.reset(params, states[3])[0])
    assert_same(robots[4].state, states[4], 1e-5)
    assert program.params["kp"] == 9


def test_training_and_evaluation_share_their_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit.main()
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < 0.01 * first
    assert load_file("fit.safetensors").keys()

    program, state = rota.load("fit.rota"), fit.make_state()
    rng = np.random.default_rng(2)
    for count in (256, 1, 33, 7):
        x, y = fit.samples(count, rng)
        state, value = fit.train({"rate": 0.02}, state, x, y)
        assert_same(program["train"](x, y), value, 1e-4)
        assert_same(program["evaluate"](x, y), fit.loss(state["layers"], x, y), 1e-4)
    program.load_state("fit.safetensors")
    assert program["evaluate"](*fit.samples(200, rng)) < 0.01 * first
