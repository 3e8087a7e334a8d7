"""Operations in which an element of the result depends only on those at its own place."""

from __future__ import annotations

from typing import Any

from jax import lax

from rota._jax.padding.operation import Operation, rule
from rota._jax.padding.sizes import Padded

_NAMES = """
    abs acos acosh acospi add add_any and asin asinh asinpi atan atan2 atan2pi atanh atanpi
    bessel_i0e bessel_i1e bitcast_convert_type cbrt ceil clamp clz complex conj convert_element_type
    copy cos cosh cospi digamma div eq eq_to erf erf_inv erfc exp exp2 exp2m1 expm1 floor fma
    fmuladd ge gt imag integer_pow is_finite le le_to lgamma log log1p log2 log2p1 logistic lt lt_to
    max min mul mulhi ne neg nextafter not one_minus_square optimization_barrier or polygamma
    polynomial population_count pow real reduce_precision rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sinpi sqrt square stop_gradient sub tan
    tanh tanpi threefry2x32 xor zeta
"""


@rule(*_NAMES.split())
def _elementwise(op: Operation, *operands: Padded) -> Any:
    return op.bind(*(operand.array for operand in operands))


@rule("random_gamma_grad", needs_true_data=True)
@rule("igamma", "igammac", "igamma_grad_a", "regularized_incomplete_beta", needs_true_data=True)
def _series(op: Operation, *operands: Padded) -> Any:
    return op.bind(*(op.harmless(operand, 1) for operand in operands))


@rule("name", "stage", "sharding_constraint", "layout_constraint", "reshard", "xla_metadata_value")
def _annotation(op: Operation, operand: Padded) -> Any:
    return operand.array


@rule("device_put")
def _device_put(op: Operation, *operands: Padded) -> Any:
    return [operand.array for operand in operands]


@rule("dim_as_value")
def _size(op: Operation) -> Any:
    return lax.convert_element_type(op.sizes.value(op.params["dim"]), op.eqn.outvars[0].aval.dtype)


@rule("dimension_size")
def _size_of(op: Operation, operand: Padded) -> Any:
    size = op.sizes.value(operand.shape[op.params["dimension"]])
    return lax.convert_element_type(size, op.eqn.outvars[0].aval.dtype)
