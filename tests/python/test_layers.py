"""scripts/check-layers, on small trees under the real table of layers."""

import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

HEADERS = [
    *("include/rota/rota.h", "include/rota/pool.h", "include/rota/resident.h"),
    *("src/base/error.h", "src/pool/slot.h", "src/resident/child.h", "src/server/server.h"),
]


def check(root):
    script = [sys.executable, ROOT / "scripts/check-layers", root]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == bool(result.stderr)
    return result.stderr


def test_the_source_keeps_to_its_layers():
    assert check(ROOT) == ""


@pytest.mark.parametrize(
    ("file", "included", "complaint"),
    [
        ("src/ops/fft/a.c", '"pool/slot.h"', ""),
        ("src/server/a.c", '"base/error.h"', ""),
        ("src/server/a.c", "<rota/resident.h>", ""),
        ("src/base/a.c", "<stdio.h>", ""),
        ("src/base/a.c", "<rota/pool.h>", "src/pool, which is above src/base"),
        ("src/fleet/a.h", '"server/server.h"', "src/server, which is above src/fleet"),
        ("src/fleet/a.h", '"../server/server.h"', "src/server, which is above src/fleet"),
        ("src/server/a.c", "<resident/child.h>", "the inside of src/resident"),
        ("src/base/a.c", "<rota/rota.h>", "a.c:2: include/rota/rota.h belongs to no layer"),
        ("include/rota/base.h", '"pool.h"', "src/pool, which is above src/base"),
        ("include/rota/show.h", '"base/error.h"', "not installed"),
        ("include/rota/new.h", "<stdio.h>", "new.h: it belongs to no layer"),
        ("src/new/a.c", "<stdio.h>", "a.c: it belongs to no layer"),
    ],
)
def test_what_is_allowed_and_what_is_not(tmp_path, file, included, complaint):
    for name in (*HEADERS, file, "docs/architecture.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(ROOT / "docs/architecture.md", tmp_path / "docs")
    (tmp_path / file).write_text(f"\n#include {included}\n")
    output = check(tmp_path)
    assert complaint in output if complaint else output == ""
