"""Each rule gives JAX's answer at the true size, whatever the padding holds."""

import equinox
import jax
import jax.numpy as jnp
import pytest
from jax import lax

from padding_check import check
from padding_programs import program
from padding_table import CASES

# These compile slowly, so they are left to the long tests.
SLOW = {"series", "gamma", "solve", "gradients", "least squares"}


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOW])
def test_rule(name):
    case = CASES[name]
    ranges = check(case.fn, case.types, kinds=case.kinds)
    assert all(least < most for least, most in ranges[0].values())


@pytest.mark.long
@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_rule_at_every_size(name, is_batched):
    case = CASES[name]
    check(case.fn, case.types, kinds=case.kinds, is_thorough=True, is_batched=is_batched)


@pytest.mark.parametrize("name", ["scan", "loop for each row", "concatenate", "varying kernel"])
def test_rows_of_different_sizes_share_a_batch(name):
    case = CASES[name]
    check(case.fn, case.types, kinds=case.kinds, is_batched=True)


def test_64_bit_types():
    def fn(x, i):
        far = i * 2**31
        return (
            x[far],
            jnp.argsort(x),
            lax.dynamic_slice(x, far[:1], [1]),
            x.at[far].add(1),
            x.mean(),
        )

    with jax.enable_x64():
        assert check(fn, "f64[n] i64[n]", 12) == [{"n": (1, 12)}]


def test_a_fixed_index_is_clamped_to_each_rows_size():
    def fn(x):
        return x[2], lax.dynamic_slice_in_dim(x, 2, 1, allow_negative_indices=False)

    check(fn, "f32[n,n]", is_batched=True)


def test_padding_sets_off_no_check():
    def guarded(value):
        return equinox.error_if(value, ~(abs(value) < 9), "too large")

    def fn(x):
        return jax.vmap(guarded)(x), lax.map(guarded, x)

    check(fn, "f32[n]", kinds=["mixed", "negative"], is_batched=True)


@pytest.mark.parametrize("seed", range(3))
def test_random_program(seed):
    check(*program(seed), bound=6, is_thorough=True, kinds=("negative", "special"))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3, 100))
def test_more_random_programs(seed):
    check(*program(seed), is_thorough=True, is_batched=seed % 2 == 1)
