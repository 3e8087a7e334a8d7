"""The page on sizes, and the padding rules through export and the runtime."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import rota
from padding_check import assert_same, check, make_data, parse
from padding_programs import program
from padding_table import CASES
from pages import blocks, section
from rota._jax import padding

PAGE = "docs/sizes.md"


def examples(title):
    return [re.findall(r"\| `(.*?)` (?=\|)", row) for row in section(PAGE, title).split("\n| ")[2:]]


def function(text):
    return eval(
        f"lambda x: (lambda n: {text})(x.shape[0])", {"jax": jax, "jnp": jnp, "lax": lax, "np": np}
    )


def test_the_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(PAGE, "python")), {})


@pytest.mark.parametrize("text", [text for (text,) in examples("What works")])
def test_what_the_page_says_works(text):
    assert check(function(text), "f32[n,3]", 12, kinds=["negative"])[0]["n"][0] <= 3


@pytest.mark.parametrize(("text", "cause"), examples("What is refused"))
def test_what_the_page_says_is_refused(text, cause, tmp_path):
    options = {"shapes": ["n, _"], "sizes": {"n": 40}, "path": tmp_path / "f.rota"}
    with pytest.raises(rota.ExportError, match=re.escape(cause)):
        rota.export(function(text), np.ones((8, 3), np.float32), **options)


def run_exported(fn, types, kinds, path, **options):
    """Large sizes go first, so that later calls find their leavings in the padding."""
    rng, specs = np.random.default_rng(1), parse(types)
    names = padding.names_in([dim for _, shape in specs for dim in shape])

    def data(sizes, kind):
        return [make_data(rng, t, padding.substitute(s, sizes), kind) for t, s in specs]

    shapes = [", ".join(shape) or None for _, shape in specs]
    rungs = {name: (7 - index,) for index, name in enumerate(names)}
    examples = data(dict.fromkeys(names, 5), "positive")
    rota.export(fn, *examples, shapes=shapes, sizes=rungs, path=path, **options)
    exported, reference = rota.load(path), jax.jit(fn)
    for point in itertools.product(*((most, 4, 3) for (most,) in rungs.values())):
        for kind in kinds:
            args = data(dict(zip(names, point, strict=True)), kind)
            results = map(jax.tree.leaves, (exported(*args), reference(*args)))
            for got, want in zip(*results, strict=True):
                assert np.shape(got) == want.shape
                assert_same(np.asarray(got), want, f"{kind} data at {point}")


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_rule_in_the_runtime(name, tmp_path):
    case = CASES[name]
    run_exported(case.fn, case.types, case.kinds, tmp_path / "f.rota", batch=(3,))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(200, 230))
def test_random_program_in_the_runtime(seed, tmp_path):
    run_exported(*program(seed), ("special", "negative"), tmp_path / "f.rota")
