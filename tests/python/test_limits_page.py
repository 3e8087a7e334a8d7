"""docs/limits.md says what the source does."""

import re

import pytest

from helpers import ROOT
from limits import definitions, limit

PAGE = (ROOT / "docs/limits.md").read_text()
ROWS = [
    line.strip("| ").split(" | ")
    for line in PAGE.splitlines()
    if line.startswith("| ") and not line.startswith("| What")
]
UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}

# Export checks these before it compiles.
COPIES = {
    "MOST_ROWS": "ROTA_MAX_BATCH",
    "MOST_SIZES": "ROTA_MAX_BATCH_SIZES",
    "MOST_VARIANTS": "ROTA_MAX_ENTRIES",
    "MOST_NAMES": "ROTA_MAX_SIZES",
    "MOST_PARTS": "ROTA_MAX_PARTS",
    "_MAX_LENGTH": "ROTA_FFT_MAX_LENGTH",
    "MOST_POOLED_TAPS": "ROTA_MAX_LINE_TAPS",
    "MOST_HEAD_WIDTH": "ROTA_MAX_HEAD_WIDTH",
    "_MOST_CPUS": "ROTA_MAX_CPUS",
}


def numbers_in(cell):
    for digits, power, unit in re.findall(r"(\d[\d,]*)(?:\^(\d+))?(?: ([KMGT])iB)?", cell):
        yield int(digits.replace(",", "")) ** int(power or 1) * UNITS[unit]


def values_of(setter):
    """Times are in seconds. An option of `rota serve` has a default and a highest value."""
    if setter.startswith("--"):
        source = (ROOT / "src/cli/server/serve.c").read_text()
        usual, unit, most = re.search(
            rf'_of\(given, "{setter[2:]}", "(\d+)(\w?)", [^,]+, ([^,]+),', source
        ).groups()
        return {int(usual) * UNITS[unit], float.fromhex(most) if "x" in most else float(most)}
    if re.fullmatch("[a-z_]+=?", setter):  # a setting, whose numbers have constants of their own
        return set()
    return {limit(setter) / (10**9 if setter.endswith("_NS") else 1)}


@pytest.mark.parametrize("row", ROWS, ids=[row[0] for row in ROWS])
def test_a_row_has_the_numbers_of_the_source(row):
    _, stated, _, setters = row
    values = [values_of(each) for each in re.findall("`(.*?)`", setters)]
    assert values and set(numbers_in(stated)) == set().union(*values)


def test_every_public_limit_has_a_row():
    headers = "".join(path.read_text() for path in (ROOT / "include/rota").glob("*.h"))
    public = set(re.findall(r"#define (ROTA_MAX_\w+)", headers))
    layers = ("net", "http", "grpc", "inference", "server", "server/grpc", "service", "store")
    sources = "".join(path.read_text() for each in layers for path in ROOT.glob(f"src/{each}/*.h"))
    servers = set(re.findall(r"#define (MAX_\w+) [^M]", sources))
    assert public and servers and (public | servers) <= definitions().keys()
    assert (public | servers) - set(re.findall(r"\w+", PAGE)) == set()


@pytest.mark.parametrize(("copy", "original"), COPIES.items())
def test_python_has_the_limits_of_c(copy, original):
    assert limit(copy) == limit(original)
