"""Updates a stack of caches, one for each layer, where it lies.

A model takes out a layer's cache, updates that, and puts it back by `.at[layer].set`, by
`jnp.stack`, or as a result of `scan`. Each of those copies whole caches. Here the update is made in
the stack itself, and the layer is read from that.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from rota._jax import jaxprs
from rota._jax.builder import Builder
from rota._jax.nesting import Nest

UPDATES = ("dynamic_update_slice", "scatter")
_JOINS = {"concatenate": "dimension", "stack": "axis"}
_RESHAPES = ("squeeze", "reshape", "broadcast_in_dim")


def layer_of(stack: Any, index: int) -> Any:
    return lax.index_in_dim(stack, index, keepdims=False)


def _update_in_stack(stack: Any, part: Any, *starts: Any, index: int) -> Any:
    first = np.array(index, starts[0].dtype)
    starts, part = (first, *starts), lax.expand_dims(part, [0])
    return lax.dynamic_update_slice(stack, part, starts, allow_negative_indices=False)


def _scatter_in_stack(stack: Any, indices: Any, part: Any, index: int, params: Any) -> Any:
    options = dict(params)
    numbers = options["dimension_numbers"]

    def shifted(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis + 1 for axis in axes)

    options["dimension_numbers"] = numbers._replace(
        inserted_window_dims=(0, *shifted(numbers.inserted_window_dims)),
        scatter_dims_to_operand_dims=(0, *shifted(numbers.scatter_dims_to_operand_dims)),
        operand_batching_dims=shifted(numbers.operand_batching_dims),
    )
    first = lax.full((*indices.shape[:-1], 1), index, indices.dtype)
    indices = lax.concatenate([first, indices], indices.ndim - 1)
    return jaxprs.bind(lax.scatter_p, [stack, indices, part], options)


def may_hide_updates(eqn: Any) -> bool:
    """Whether it is a call that should be opened, as are some of JAX's own for slices."""

    def touches_part(inner: Any) -> bool:
        is_partial = inner.primitive.name in (*UPDATES, "dynamic_slice")
        return is_partial and _may_be_stack(inner.invars[0])

    return eqn.primitive.name == "jit" and jaxprs.holds(eqn, touches_part)


@dataclasses.dataclass(eq=False)
class _Stack:
    """A layer's *version* is how many updates it has had."""

    var: Any  # in the new equations, the stack with all updates so far
    versions: list[int]
    updates: list[Any] = dataclasses.field(default_factory=list)  # not yet known to be put back


@dataclasses.dataclass(frozen=True)
class _Layer:
    stack: _Stack
    index: int
    version: int


def _shape(atom: Any) -> tuple[Any, ...]:
    return tuple(getattr(atom.aval, "shape", ()))


def _may_be_stack(atom: Any) -> bool:
    is_fixed_in_shape = jaxprs.variables([atom]) and not jaxprs.has_symbolic_shape(atom)
    return bool(is_fixed_in_shape and len(_shape(atom)) > 1 and jaxprs.is_weight(atom))


class _Finder:
    """Follows layers out of their stacks and back, through one list of equations."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._layers: dict[Any, _Layer] = {}  # with or without a leading axis of one
        self._stacks: dict[Any, list[_Layer]] = {}
        self.updates: dict[int, _Layer] = {}  # by the equation's id: what it makes
        self.results: dict[int, _Stack] = {}  # the equations that give a stack as it then is

    def _layers_in(self, atom: Any) -> list[_Layer] | None:
        if not _may_be_stack(atom) or self._builder.is_heavy(atom):
            return None
        if atom not in self._stacks:
            stack = _Stack(atom, [0] * _shape(atom)[0])
            self._stacks[atom] = [_Layer(stack, index, 0) for index in range(len(stack.versions))]
        return self._stacks[atom]

    def _layer(self, atom: Any) -> _Layer | None:
        return self._layers.get(atom) if jaxprs.variables([atom]) else None

    def _index(self, atom: Any, count: int) -> int | None:
        """Of a layer, if it is constant and in range."""
        is_known = self._builder.is_constant(atom) and not self._builder.is_heavy(atom)
        if not is_known or jaxprs.has_symbolic_shape(atom) or np.prod(_shape(atom)) != 1:
            return None
        if any(map(jaxprs.is_symbolic, self._builder.behind([atom]))):
            return None
        index = int(np.reshape(self._builder.value(atom), ()))
        return index if 0 <= index < count else None

    def _take_out(self, eqn: Any) -> None:
        name, (stack, *starts) = eqn.primitive.name, eqn.invars
        shape = _shape(stack)[1:] if name == "unstack" else (1, *_shape(stack)[1:])
        are_layers = all(_shape(var) == shape for var in eqn.outvars)
        if not are_layers or jaxprs.is_symbolic(eqn) or not (layers := self._layers_in(stack)):
            return
        if name in ("unstack", "split"):
            if eqn.params["axis"] == 0 and len(eqn.outvars) == len(layers):
                self._layers.update(zip(eqn.outvars, layers, strict=True))
            return
        index = self._index(starts[0], len(layers)) if starts else eqn.params["start_indices"][0]
        if index is not None:
            self._layers[eqn.outvars[0]] = layers[index]

    def _reshape(self, eqn: Any) -> None:
        layer = self._layer(eqn.invars[0])
        if layer is None or (eqn.primitive.name == "reshape" and eqn.params["dimensions"]):
            return
        whole = _shape(layer.stack.var)[1:]
        order = list(eqn.params.get("broadcast_dimensions", ()))
        if _shape(eqn.outvars[0]) in (whole, (1, *whole)) and order == sorted(order):
            self._layers[eqn.outvars[0]] = layer

    def _update(self, eqn: Any, layer: _Layer) -> None:
        stack = layer.stack
        indices = eqn.invars[1:2] if eqn.primitive.name == "scatter" else eqn.invars[2:]
        if (
            stack.versions[layer.index] == layer.version
            and _shape(eqn.invars[0]) == _shape(stack.var)[1:]
            and all(np.iinfo(atom.aval.dtype).max >= len(stack.versions) for atom in indices)
        ):
            stack.versions[layer.index] += 1
            made = self._layers[eqn.outvars[0]] = _Layer(stack, layer.index, layer.version + 1)
            stack.updates.append((id(eqn), made))

    def _put_back(self, eqn: Any) -> None:
        if eqn.primitive.name == "scatter":
            (target, start, part), numbers = eqn.invars, eqn.params["dimension_numbers"]
            axes = {*numbers.scatter_dims_to_operand_dims, *numbers.inserted_window_dims}
            if axes != {0} or numbers.operand_batching_dims:
                return
        else:
            target, part, start = (*eqn.invars, None)[:3]  # a scalar has no start
        layer = self._layer(part)
        old = layer and _shape(target) == _shape(layer.stack.var) and self._layers_in(target)
        if old and (index := self._index(start, len(old))) is not None:
            self._join(eqn, [*old[:index], layer, *old[index + 1 :]])

    def _join(self, eqn: Any, layers: Sequence[_Layer | None]) -> None:
        stack = layers[0] and layers[0].stack
        if not stack or _shape(eqn.outvars[0]) != _shape(stack.var):
            return
        now = [_Layer(stack, *pair) for pair in enumerate(stack.versions)]
        if list(layers) == now:
            self._stacks[eqn.outvars[0]] = now
            self.results[id(eqn)] = stack
            self.updates.update(stack.updates)
            stack.updates.clear()

    def visit(self, eqn: Any) -> None:
        name = eqn.primitive.name
        if name in ("slice", "dynamic_slice", "unstack", "split"):
            self._take_out(eqn)
        elif name in _RESHAPES:
            self._reshape(eqn)
        elif name in UPDATES and (layer := self._layer(eqn.invars[0])):
            self._update(eqn, layer)
        elif name in UPDATES:
            self._put_back(eqn)
        elif name in _JOINS and eqn.params[_JOINS[name]] == 0:
            self._join(eqn, list(map(self._layer, eqn.invars)))


def _update_in_place(builder: Builder, eqn: Any, layer: _Layer) -> None:
    stack, source, index = layer.stack, eqn.source_info, layer.index
    operands = [stack.var, *eqn.invars[1:]]
    if eqn.primitive.name == "scatter":
        params = tuple(eqn.params.items())
        stack.var = builder.emit(_scatter_in_stack, operands, source, index=index, params=params)
    else:
        stack.var = builder.emit(_update_in_stack, operands, source, index=index)
    builder.giving(eqn.outvars[0], builder.emit(layer_of, [stack.var], source, index=index))


def update_in_place(builder: Builder, items: list[Any]) -> None:
    """Rewrites the builder's equations and nests. What it leaves unused is dropped later."""
    finder = _Finder(builder)
    for item in items:
        if isinstance(item, Nest):
            for body in item.bodies:
                update_in_place(builder, body.eqns)
        else:
            finder.visit(item)
    if not finder.updates:
        return
    with builder.adding_to([]) as eqns:
        for item in items:
            if id(item) in finder.updates:
                _update_in_place(builder, item, finder.updates[id(item)])
            elif id(item) in finder.results:
                stack = finder.results[id(item)].var
                builder.giving(item.outvars[0], builder.emit(jnp.copy, [stack], item.source_info))
            else:
                eqns.append(item)
    items[:] = eqns
