"""The library keeps its ABI, and the check of that can fail."""

import re
import shutil
import subprocess
import sys

import pytest

from helpers import BUILD, ROOT

HEADER = """
#include <stdint.h>
#define ROTA_FLAG 4
typedef enum rota_mode { ROTA_SLOW, ROTA_FAST } rota_mode;
typedef struct rota_pair { int32_t first, second; char name[8]; } rota_pair;
typedef void rota_done(int32_t status);
typedef struct rota_opaque rota_opaque;
int64_t rota_add(const rota_pair *pair, rota_mode mode);
void rota_drop(rota_opaque *opaque);
"""
SOURCE = "void rota_add(void) {}\nvoid rota_drop(void) {}\nvoid helper(void) {}\n"
LINKING = "-Wl,-soname,librota.so.0"


def check(*arguments, status=0):
    result = subprocess.run(
        [sys.executable, ROOT / "packaging/abi.py", *arguments], capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def small_library(directory, baseline, changes=()):
    """Builds one with text replaced wherever it is, and returns the arguments that check it."""

    def changed(text):
        for old, new in changes:
            text = text.replace(old, new)
        return text

    (directory / "small.h").write_text(changed(HEADER))
    (directory / "small.c").write_text(changed(SOURCE))
    (directory / "small.map").write_text(changed((ROOT / "cmake/rota.map").read_text()))
    link = ["cc", "-shared", "small.c", "-Wl,--version-script=small.map", changed(LINKING)]
    subprocess.run(link, cwd=directory, check=True)
    return "--library", directory / "a.out", "--headers", directory, "--baseline", baseline


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("abi") / "abi.txt"
    path.touch()
    check(*small_library(path.parent, path), "--update")
    return path


def test_the_library_keeps_the_baseline():
    assert "symbol rota_call@ROTA_0.1: " in (ROOT / "packaging/abi.txt").read_text()
    check()


@pytest.mark.parametrize("compiler", ["clang", "aarch64-linux-gnu-gcc"])
def test_another_compiler_in_another_place_finds_the_same(compiler, tmp_path, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"this machine has no {compiler}")
    ours = tmp_path / "ours.txt"
    ours.touch()
    check("--baseline", ours, "--update")
    monkeypatch.setenv("CC", compiler)
    headers = shutil.copytree(ROOT / "include/rota", tmp_path / "elsewhere")
    assert check("--baseline", ours, "--headers", headers) == ""


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("void rota_drop(void) {}", "", "symbol rota_drop@ROTA_0.1: void(rota_opaque*)"),
        (", rota_mode mode", "", "symbol rota_add@ROTA_0.1: int64(rota_pair const*, rota_mode)"),
        ("int64_t rota_add", "uint64_t rota_add", "symbol rota_add@"),
        ("first, second", "second, first", "type rota_pair: first at 0: int32"),
        ("name[8];", "name[8], more;", "type rota_pair: structure of 16 bytes"),
        ("name[8]", "name[7]", "type rota_pair: name at 8: char[8]"),
        ("ROTA_FAST", "ROTA_NEW, ROTA_FAST", "type rota_mode: ROTA_FAST = 1"),
        ("int32_t status", "float status", "type rota_done: void(int32)"),
        ("ROTA_FLAG 4", "ROTA_FLAG 8", "constant ROTA_FLAG = 4"),
        ("ROTA_0.1", "ROTA_0.2", "symbol rota_add@ROTA_0.1"),
        ("so.0", "so.1", "soname librota.so.0"),
        ("rota_*;", "rota_*; helper;", "no rota_ prefix or no version: helper"),
    ],
)
def test_a_change_fails_and_is_not_recorded(baseline, tmp_path, old, new, lost):
    before = baseline.read_text()
    assert lost in check(*small_library(tmp_path, baseline, [(old, new)]), "--update", status=1)
    assert baseline.read_text() == before


def test_additions_and_new_words_for_the_same_pass(baseline, tmp_path):
    changes = [
        ("ROTA_FAST", "ROTA_FAST, ROTA_NEW"),
        ("void rota_drop(void)", "void rota_new(void) {}\nvoid rota_drop(void)"),
        ("rota_opaque *opaque);", "struct rota_opaque *renamed);\nint rota_new(void);"),
        ("int32_t first", "int first"),
    ]
    assert check(*small_library(tmp_path, baseline, changes)).splitlines() == [
        "added: type rota_mode: ROTA_NEW = 2",
        "added: symbol rota_new@ROTA_0.1: int32()",
    ]


def test_the_static_library_takes_no_name_from_its_host():
    listing = subprocess.check_output(
        ["nm", "-g", "--defined-only", BUILD / "librota.a"], text=True
    )
    symbols = re.findall(r"^\w+ \w (\S+)$", listing, re.M)
    assert "rota_call" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("rota_")] == []
