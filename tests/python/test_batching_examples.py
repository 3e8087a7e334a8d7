"""The examples of continuous batching, and the code in docs/batching.md."""

import functools
import os
import re
import shlex
import subprocess
import sys

import jax
import numpy as np
import pytest

import rota
from examples.distilgpt2 import generate
from examples.distilgpt2 import model as gpt2
from examples.solver import solve
from helpers import BUILD, ROOT, assert_same, command


def test_the_solver(tmp_path, capsys):
    solve.main(70, tmp_path / "solver.rota", width=32)
    residual, mean = re.search(r"of (\S+)\n\d+ steps, of (\S+)", capsys.readouterr().out).groups()
    assert float(residual) < 1e-3 and float(mean) > 8


def assert_batching_changes_no_token(program, weights, prompts, limits, room):
    requests = (*gpt2.tokenize(prompts, program.inputs[0].shape[0]), np.int32(limits))
    alone = functools.partial(jax.jit(functools.partial(gpt2.generate, room=room)), weights)
    expected = np.stack([alone(*request) for request in zip(*requests, strict=True)])
    assert_same(program.map(*requests), expected)


def test_distilgpt2_gives_each_prompt_the_tokens_that_jax_gives_it_alone(tmp_path):
    weights, path = gpt2.load_weights(), tmp_path / "distilgpt2.rota"
    gpt2.export(weights, path, batch=(3,), prompt_tokens=12, room=6, check=False)
    assert path.stat().st_size < 1.01 * sum(weight.nbytes for weight in weights.values())
    program = rota.load(path)
    prompts = [*generate.SAMPLE, "", "word " * 30]
    assert_batching_changes_no_token(program, weights, prompts, [6, 2, 4, 1, 99], 6)
    seen = []
    texts = generate.generate(program, prompts[1:3], 3, lambda *step: seen.append(step))
    assert texts[0] == " five, six"
    assert [text for index, text in seen if index == 0] == [" five", " five,", " five, six"]


@pytest.mark.long
def test_distilgpt2_as_a_user_runs_it(tmp_path):
    weights = gpt2.load_weights()
    output = subprocess.check_output(
        [sys.executable, "-m", "examples.distilgpt2.generate"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        text=True,
    )
    assert "One, two, three, four, five, six" in output
    prompts = [
        f"{start} {end}"
        for start in generate.SAMPLE
        for end in ("a", "the", "that", "I", "no", "7")
    ]
    limits = np.random.default_rng(0).integers(1, gpt2.NEW_TOKENS + 1, 2 * len(prompts))
    program = rota.load(tmp_path / "distilgpt2.rota")
    assert_batching_changes_no_token(program, weights, prompts * 2, limits, gpt2.NEW_TOKENS)


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    def blocks(language):
        page = (ROOT / "docs/batching.md").read_text()
        return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))

    monkeypatch.chdir(tmp_path)
    exec(blocks("python"), {})

    for line in blocks("sh").splitlines():
        output, comment = command(*shlex.split(line, comments=True)[1:]), line.split("# ")[1]
        assert output.strip() == comment or not comment.startswith("{")
    assert np.load("results/out.npy").shape == (3,)

    (tmp_path / "main.c").write_text(blocks("c"))
    subprocess.check_call(
        ["cc", "-Wall", "-Werror", "main.c", f"-I{ROOT}/include", f"-L{BUILD}", "-lrota"]
    )
    output = subprocess.check_output("./a.out", env={"LD_LIBRARY_PATH": str(BUILD)}, text=True)
    failed, *solved = sorted(output.splitlines())
    assert solved == ["1e+06: 1000", "4: 2"]
    assert "limit of steps" in failed
