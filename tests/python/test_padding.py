"""Each rule gives JAX's answer at the true size, whatever the padding holds."""

import pytest

from padding_check import check
from padding_programs import program
from padding_table import CASES


@pytest.mark.parametrize("name", CASES)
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


@pytest.mark.parametrize("seed", range(6))
def test_random_program(seed):
    check(*program(seed), bound=6, is_thorough=True, kinds=("negative", "special"))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6, 200))
def test_more_random_programs(seed):
    check(*program(seed), is_thorough=True, is_batched=seed % 2 == 1)
