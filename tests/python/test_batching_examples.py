"""The examples of continuous batching, and the code in docs/batching.md."""

import re
import shlex
import subprocess

import numpy as np

from examples.solver import solve
from helpers import BUILD, ROOT, command


def test_the_solver(tmp_path, capsys):
    solve.main(70, tmp_path / "solver.rota", width=32)
    residual, mean = re.search(r"of (\S+)\n\d+ steps, of (\S+)", capsys.readouterr().out).groups()
    assert float(residual) < 1e-3 and float(mean) > 8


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
