"""The element types in which products are computed."""

from __future__ import annotations

from typing import Any

from rota._xla import graph

# XLA's kernels add a product's terms in one running sum, which loses too many digits past this.
MOST_TERMS_IN_XLA = 1024

_SHORT_INTEGERS = {f"{sign}i{bits}" for sign in ("", "u") for bits in (8, 16, 32)}


def working_element(operation: Any) -> str | None:
    """The type in which Rota would compute the product, if there is one."""
    elements = {graph.element(value) for value in (*operation.operands, operation.results[0])}
    if elements <= _SHORT_INTEGERS:
        return "i32"
    real = "f64" if elements & {"f64", "complex<f64>"} else "f32"
    result = graph.element(operation.results[0])
    if result.startswith("complex"):
        return f"complex<{real}>" if operation.name == "stablehlo.dot_general" else None
    return real if result.startswith(("f", "bf")) else None


def is_computable(operation: Any) -> bool:
    """Whether Rota has a type for the product, and it is not empty."""
    values = (*operation.operands, operation.results[0])
    return working_element(operation) is not None and all(0 not in graph.shape(v) for v in values)


def widen(operation: Any) -> None:
    working = str(working_element(operation))
    graph.compute_in(operation, lambda _: working)
