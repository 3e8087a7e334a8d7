"""Follows the axis of the requests through a module that vmap has made.

Each operation that takes a value with that axis must be known to keep the requests apart. If one is
not, nothing is claimed for the whole module. An axis may hold more than the requests, which are
then its outermost factor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph

Axes = Sequence[int | None]

_ELEMENTWISE = {
    f"stablehlo.{name}"
    for name in """abs add and atan2 bitcast_convert cbrt ceil clamp compare complex convert cosine
    count_leading_zeros divide exponential exponential_minus_one floor imag is_finite log
    log_plus_one logistic maximum minimum multiply negate not or popcnt power real reduce_precision
    remainder round_nearest_afz round_nearest_even rsqrt select shift_left shift_right_arithmetic
    shift_right_logical sign sine sqrt subtract tan tanh xor""".split()  # noqa: SIM905
} | {
    f"chlo.{name}"
    for name in """acos acosh asin asinh atan atanh bessel_i1e cosh digamma erf erf_inv erfc lgamma
    next_after sinh square tan""".split()  # noqa: SIM905
}


class _MixedError(Exception):
    """An operation may let one request affect another."""


def _require(condition: bool) -> None:
    if not condition:
        raise _MixedError


def _agreed(axes: Axes) -> int:
    found = {axis for axis in axes if axis is not None}
    _require(len(found) == 1)
    return found.pop()


def _others(value: Any, *taken: Sequence[int]) -> list[int]:
    rank = len(graph.shape(value))
    return [axis for axis in range(rank) if not any(axis in each for each in taken)]


def _place(axis: int, among: Sequence[int]) -> int:
    _require(axis in among)
    return list(among).index(axis)


def _kept(operation: Any, axes: Axes) -> int:
    """For an operation that leaves the axis where it is, if it does not change its length."""
    axis = _agreed(axes)
    values = [value for value, each in zip(operation.operands, axes, strict=True) if each == axis]
    _require(len({graph.shape(value)[axis:][:1] for value in (*values, *operation.results)}) == 1)
    return axis


def _along(worked: Callable[[Any], Sequence[int]]) -> Callable[[Any, Axes], int]:
    """The same, for one that also moves elements along some axes."""

    def rule(operation: Any, axes: Axes) -> int:
        _require(_agreed(axes) not in worked(operation))
        return _kept(operation, axes)

    return rule


def _last(operation: Any, count: int) -> range:
    rank = len(graph.shape(operation.operands[0]))
    return range(rank - count, rank)


def _sorted_axis(operation: Any) -> list[int]:
    rank = len(graph.shape(operation.operands[0]))
    return [operation.attributes["dimension"].value % rank]


def _other_than(name: str, plain: int) -> Callable[[Any], list[int]]:
    return lambda op: [i for i, each in enumerate(graph.integers(op, name)) if each != plain]


def _reshape(operation: Any, axes: Axes) -> int:
    before, after = graph.shape(operation.operands[0]), graph.shape(operation.results[0])
    outside = math.prod(before[: _agreed(axes)])
    found = [i for i, size in enumerate(after) if size > 1 and math.prod(after[:i]) == outside]
    _require(bool(found))
    return found[0]


def _dot(operation: Any, axes: Axes) -> int:
    numbers = stablehlo.DotDimensionNumbers(operation.attributes["dot_dimension_numbers"])
    batches = (numbers.lhs_batching_dimensions, numbers.rhs_batching_dimensions)
    summed = (numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions)
    found, start = [], len(batches[0])
    for value, axis, batch, terms in zip(operation.operands, axes, batches, summed, strict=True):
        free = _others(value, batch, terms)
        if axis is not None:
            found.append(_place(axis, batch) if axis in batch else start + _place(axis, free))
        start += len(free)
    return _agreed(found)


def _convolution(operation: Any, axes: Axes) -> int:
    numbers = stablehlo.ConvDimensionNumbers(operation.attributes["dimension_numbers"])
    _require(list(axes) == [numbers.input_batch_dimension, None])
    _require(operation.attributes["batch_group_count"].value == 1)
    return int(numbers.output_batch_dimension)


def _gather(operation: Any, axes: Axes) -> int:
    numbers = stablehlo.GatherDimensionNumbers(operation.attributes["dimension_numbers"])
    (operand, indices), (axis, index_axis) = operation.operands, axes
    batches = numbers.operand_batching_dims
    picks = [index_axis]
    found = []
    if axis in batches:
        picks.append(numbers.start_indices_batching_dims[_place(axis or 0, batches)])
    elif axis is not None:
        _require(graph.integers(operation, "slice_sizes")[axis] == graph.shape(operand)[axis])
        kept = _others(operand, batches, numbers.collapsed_slice_dims)
        found.append(numbers.offset_dims[_place(axis, kept)])
    places = _others(operation.results[0], numbers.offset_dims)
    counted = _others(indices, [numbers.index_vector_dim])
    return _agreed(found + [places[_place(pick, counted)] for pick in picks if pick is not None])


def _scatter(operation: Any, axes: Axes) -> int:
    numbers = stablehlo.ScatterDimensionNumbers(operation.attributes["scatter_dimension_numbers"])
    _require(len(axes) == 3)
    (operand, indices, updates), (axis, index_axis, update_axis) = operation.operands, axes
    batches, windows = numbers.input_batching_dims, numbers.update_window_dims
    spans = _others(operand, batches, numbers.inserted_window_dims)
    picks, found = [index_axis], [axis]
    if update_axis in windows:
        found.append(spans[_place(update_axis or 0, windows)])
    elif update_axis is not None:
        counted = _others(indices, [numbers.index_vector_dim])
        picks.append(counted[_place(update_axis, _others(updates, windows))])
    paired = numbers.scatter_indices_batching_dims
    result = _agreed(found + [batches[_place(pick, paired)] for pick in picks if pick is not None])
    if result not in batches:
        window = windows[_place(result, spans)]
        _require(graph.shape(updates)[window] == graph.shape(operand)[result])
        _require(result not in numbers.scattered_dims_to_operand_dims)
    return result


def _custom_call(operation: Any, axes: Axes) -> int:
    target = graph.call_target(operation)
    if target == graph.FENCE:
        return _agreed(axes[:1])
    _require(target in ("mhlo.erf", "mhlo.topk"))
    _require(target == "mhlo.erf" or _agreed(axes) not in _last(operation, 1))
    return _kept(operation, axes)


_RULES: dict[str, Callable[[Any, Axes], int]] = {
    "broadcast_in_dim": lambda op, axes: graph.integers(op, "broadcast_dimensions")[_agreed(axes)],
    "transpose": lambda op, axes: _place(_agreed(axes), graph.integers(op, "permutation")),
    "reduce": lambda op, axes: _place(
        _agreed(axes), _others(op.operands[0], graph.integers(op, "dimensions"))
    ),
    "reshape": _reshape,
    "dot_general": _dot,
    "convolution": _convolution,
    "gather": _gather,
    "scatter": _scatter,
    "custom_call": _custom_call,
    **dict.fromkeys(("slice", "concatenate", "dynamic_slice"), _kept),
    "dynamic_update_slice": _along(
        lambda op: [
            axis
            for axis, size in enumerate(graph.shape(op.operands[1]))
            if size != graph.shape(op.operands[0])[axis]
        ]
    ),
    "pad": _along(_other_than("edge_padding_low", 0)),
    "reduce_window": _along(_other_than("window_dimensions", 1)),
    "reverse": _along(lambda op: graph.integers(op, "dimensions")),
    "sort": _along(_sorted_axis),
    "top_k": _along(lambda op: _last(op, 1)),
    "fft": _along(lambda op: _last(op, len(graph.integers(op, "fft_length")))),
}


class _Follower:
    def __init__(self, module: Any, rows: int) -> None:
        self._functions, self._rows = graph.functions(module), rows
        self._called: dict[tuple[str, tuple[int | None, ...]], Axes] = {}

    def follow(self, region: Any, given: Axes, known: dict[Any, int]) -> Axes:
        """Adds the region's values to `known`, and returns the axes of its results."""
        block = region.blocks[0]
        self._note(block.arguments, given, known)
        *body, ending = graph.children(block)
        for operation in body:
            axes = [known.get(value) for value in operation.operands]
            self._note(operation.results, self._results(operation, axes, known), known)
        return [known.get(value) for value in ending.operands]

    def _note(self, values: Any, axes: Axes, known: dict[Any, int]) -> None:
        for value, axis in zip(values, axes, strict=True):
            if axis is not None:
                _require(graph.shape(value)[axis] % self._rows == 0)
                known[value] = axis

    def _results(self, operation: Any, axes: Axes, known: dict[Any, int]) -> Axes:
        if operation.name == "stablehlo.while":
            return self._loop(operation, axes, known)
        if operation.name in graph.BRANCHINGS:
            return _joined(*(self.follow(region, (), known) for region in operation.regions))
        if all(axis is None for axis in axes):
            return [None] * len(operation.results)
        if operation.name in graph.CALLS:
            return self._call(graph.callee(operation), tuple(axes))
        if operation.name == "stablehlo.optimization_barrier":
            return axes
        rule = _kept if operation.name in _ELEMENTWISE else _RULES.get(operation.name.split(".")[1])
        if rule is None:
            raise _MixedError
        return [rule(operation, axes)] * len(operation.results)

    def _loop(self, loop: Any, axes: Axes, known: dict[Any, int]) -> Axes:
        """A condition is a scalar, so it cannot depend on the requests without mixing them."""
        test, body = loop.regions
        while (carried := _joined(axes, self.follow(body, axes, known))) != list(axes):
            axes = carried
        self.follow(test, axes, known)
        return axes

    def _call(self, name: str, axes: tuple[int | None, ...]) -> Axes:
        if (name, axes) not in self._called:
            self._called[name, axes] = self.follow(self._functions[name].regions[0], axes, {})
        return self._called[name, axes]


def _joined(*lists: Axes) -> Axes:
    return [
        None if all(axis is None for axis in axes) else _agreed(axes)
        for axes in zip(*lists, strict=True)
    ]


def find_axes(module: Any, arguments: Axes, rows: int) -> dict[Any, int] | None:
    """The axis of the requests in each value of `main` that depends on them, given those of its
    arguments. None if it is not sure that the requests stay apart, and come out along axis 0."""
    known: dict[Any, int] = {}
    main = graph.functions(module)["main"]
    try:
        results = _Follower(module, rows).follow(main.regions[0], arguments, known)
    except _MixedError:
        return None
    return known if set(results) <= {0, None} else None
