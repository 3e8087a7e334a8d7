"""The arrays of a map. A stack holds one port's value for each request: it is an array with a
leading axis, or a list of arrays where their sizes may differ."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rota import _ports
from rota._errors import InputError
from rota._ports import Port

Stack = NDArray[Any] | list[NDArray[Any]]
Shapes = Sequence[tuple[int, ...]]


def row(stack: Stack, index: int) -> NDArray[Any]:
    """One request's part, as a view."""
    return stack[index] if isinstance(stack, list) else stack[index, ...]


def _dense(port: Port, value: Any) -> NDArray[Any]:
    """`_ports.convert`, which takes microseconds even to find that nothing needs converting."""
    if isinstance(value, np.ndarray) and value.dtype == port.dtype and port._fits(value.shape):
        return np.asarray(value, order="C")
    return _ports.convert(port, value, "input")


def _each_request(function: Callable[[Any], Any], values: Any) -> list[Any]:
    results: list[Any] = []
    try:
        for value in values:
            results.append(function(value))
    except InputError as error:
        raise InputError(f"request {len(results)}: {error}") from None
    return results


def _is_list(value: Any) -> bool:
    is_ragged_array = isinstance(value, np.ndarray) and value.dtype.kind == "O" and value.ndim == 1
    return is_ragged_array or isinstance(value, list | tuple)


def _stack(port: Port, value: Any) -> Stack:
    if port.varies and _is_list(value):
        return _each_request(functools.partial(_dense, port), value)
    try:
        if port.dtype == np.uint32 and port.shape and isinstance(value, list | tuple):
            value = list(map(_ports.as_array, value))  # NumPy cannot stack typed PRNG keys
        array = _ports.as_array(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f'input "{port.name}": expected a stack of {port.type}: {error}') from None
    if array.shape == (0,):  # an empty list has no way to show the other axes
        return np.empty((0, *port.shape), port.dtype)
    if array.ndim == 0 or not port._fits(array.shape[1:]):
        is_numeric = array.dtype.kind not in "OUSMm"
        found = _ports.type_text(array.dtype, array.shape) if is_numeric else type(value).__name__
        raise InputError(
            f'input "{port.name}": expected a stack of {port.type}, with a leading axis for the '
            f"requests, got {found}"
        )
    return _dense(Port(port.name, port.dtype, array.shape), value)


def stack_inputs(ports: Sequence[Port], leaves: Sequence[Any]) -> list[Stack]:
    """Dense arrays of the ports' types, for the same number of requests."""
    stacks = [_stack(port, leaf) for port, leaf in zip(ports, leaves, strict=True)]
    for port, stack in zip(ports, stacks, strict=True):
        if len(stack) != len(stacks[0]):
            raise InputError(
                f'input "{port.name}" is a stack of {len(stack)} requests, '
                f'but "{ports[0].name}" is a stack of {len(stacks[0])}'
            )
    return stacks


def _shapes(stack: Stack) -> list[tuple[int, ...]]:
    if isinstance(stack, list):
        return [array.shape for array in stack]
    return [stack.shape[1:]] * len(stack)


def make_outputs(
    ports: Sequence[Port], inputs: Sequence[Stack], count: int, shapes: Callable[[Any], Shapes]
) -> list[Stack]:
    """Zeros. `shapes` gives a request's output shapes from those of its inputs, or refuses it."""
    arrays = [stack for stack in inputs if not isinstance(stack, list)]
    if len(arrays) == len(inputs):
        common = shapes(tuple(array.shape[1:] for array in arrays))
        pairs = zip(ports, common, strict=True)
        return [np.zeros((count, *shape), port.dtype) for port, shape in pairs]
    each = _each_request(functools.cache(shapes), zip(*map(_shapes, inputs), strict=True))
    return [
        [np.zeros(request[index], port.dtype) for request in each]
        if port.varies
        else np.zeros((count, *port.shape), port.dtype)
        for index, port in enumerate(ports)
    ]
