"""Each rule gives JAX's answer at the true size, whatever the padding holds."""

import pytest

from padding_check import check
from padding_table import CASES


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    case = CASES[name]
    check(case.fn, case.types, kinds=case.kinds)


@pytest.mark.long
@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_rule_at_every_size(name, is_batched):
    case = CASES[name]
    check(case.fn, case.types, kinds=case.kinds, is_thorough=True, is_batched=is_batched)
