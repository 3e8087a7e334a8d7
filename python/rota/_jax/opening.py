"""Opens up the calls, loops and branches that have weights or parameters in them, so that what is
done with those can be seen."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from rota import _ports
from rota._jax import jaxprs, nesting, short_types, stacks, unrolling
from rota._jax.builder import Builder
from rota._jax.jaxprs import is_identity, is_weight
from rota._jax.nesting import Body, Nest

_JAX = os.path.dirname(jax.__file__) + os.sep


def _holds_weights(eqn: Any) -> bool:
    return any(
        any(map(is_weight, jaxpr.constvars))
        or any(
            any(isinstance(atom, core.Literal) and is_weight(atom) for atom in inner.invars)
            or _holds_weights(inner)
            for inner in jaxpr.eqns
        )
        for jaxpr in jaxprs.inner_jaxprs(eqn)
    )


def _is_jaxs_own(jaxpr: Any) -> bool:
    return _JAX in (jaxpr.debug_info.func_src_info or "")


def _is_transposed(value: Any) -> bool:
    """Whether NumPy has done the transposing, where JAX cannot see it."""
    if isinstance(value, jax.Array):
        return False
    flags = np.asarray(value).flags
    return flags.f_contiguous and not flags.c_contiguous


def _is_part_of_a_layer(eqn: Any) -> bool:
    return eqn.primitive.name in (*jaxprs.PRODUCTS, *stacks.UPDATES)


def _may_read_weights(eqn: Any) -> bool:
    return _is_part_of_a_layer(eqn) or eqn.primitive.name in ("gather", "convert_element_type")


def _callee(eqn: Any) -> Any:
    """If the equation is a call that is worth opening, its jaxpr, closed or not."""
    name = eqn.primitive.name
    if name != "jit" and not (name in jaxprs.CALLS and jaxprs.holds(eqn, _may_read_weights)):
        return None
    return jaxprs.callee(eqn)


def _reversed_axes(array: Any) -> Any:
    return lax.transpose(array, range(array.ndim)[::-1])


def _static_slice(array: Any, starts: Sequence[int], sizes: Sequence[int]) -> Any:
    starts = np.clip(starts, 0, np.subtract(array.shape, sizes)).tolist()
    return lax.slice(array, starts, np.add(starts, sizes).tolist())


def _piece(array: Any, axis: int, start: int, size: int | None) -> Any:
    if size is None:
        return lax.index_in_dim(array, start, axis, keepdims=False)
    return lax.slice_in_dim(array, start, start + size, axis=axis)


class Opened(Builder):
    """The jaxpr's equations and results, over its own arguments and `consts`. Until `close`, the
    equations include nests."""

    def __init__(self, closed: Any, params: Sequence[Any], keeps_views: bool) -> None:
        super().__init__(params)
        self._keeps_views = keeps_views
        self._outermost = self.eqns
        self._vars_by_id: dict[int, tuple[Any, Any]] = {}  # with the value, to keep its id its own
        self._is_in_scan = False  # whose slices become weights if it is unrolled
        self.wanted: set[Any] = set()  # fixed, and to be stored however light they are
        self.outvars = self._absorb(closed, closed.jaxpr.invars, None)

    def close(self) -> None:
        self.eqns = nesting.close(self.eqns)

    def put_first(self, fixed: Sequence[Any]) -> None:
        """Has those variables made before all else, outside any loop."""
        first = self.behind(fixed)
        self.eqns = [*first, *nesting.without(self.eqns, set(map(id, first)))]

    def _new_constant(self, aval: Any, value: Any) -> Any:
        if not is_weight(core.Var(aval)):
            return self.add_constant(aval, value)
        nowhere = source_info_util.new_source_info()
        if _counts_from_zero(aval, value):
            return self.emit(_positions, [], nowhere, length=aval.shape[0], dtype=aval.dtype)
        if self._keeps_views and _is_transposed(value):
            base = np.asarray(value).T
            stored = self._new_constant(aval.update(shape=base.shape), base)
            return self.emit(_reversed_axes, [stored], nowhere)
        if _ports.stored_bits(aval.dtype) == 4 and aval.shape[last := aval.ndim - 1] % 2 == 0:
            pairs = short_types.in_nibbles(value, last)
            stored = self.add_constant(aval.update(shape=pairs.shape, dtype=pairs.dtype), pairs)
            return self.emit(
                short_types.from_nibbles, [stored], nowhere, dtype=aval.dtype, axis=last
            )
        return self.add_constant(aval, value)

    def _constant(self, aval: Any, value: Any) -> Any:
        if id(value) not in self._vars_by_id:
            with self.adding_to(self._outermost):
                self._vars_by_id[id(value)] = self._new_constant(aval, value), value
        return self._vars_by_id[id(value)][0]

    def _absorb(
        self, closed: Any, args: Sequence[Any], caller: Any, is_jaxs_own: bool = False
    ) -> list[Any]:
        """`caller` is the source info of the equation that is opened, if one is. JAX traces its own
        functions once for all callers, so they get just that."""
        jaxpr = getattr(closed, "jaxpr", closed)
        names = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            names[var] = self._constant(var.aval, value)

        def renamed(atom: Any) -> Any:
            if isinstance(atom, core.Literal):
                return self._constant(atom.aval, atom.val) if is_weight(atom) else atom
            return names[atom]

        for eqn in jaxpr.eqns:
            inputs = [renamed(atom) for atom in eqn.invars]
            source = jaxprs.within(eqn.source_info, caller) if caller else eqn.source_info
            copy = eqn.replace(invars=inputs, source_info=caller if is_jaxs_own else source)
            names.update(zip(eqn.outvars, self._open(copy), strict=True))
        return [renamed(atom) for atom in jaxpr.outvars]

    def _open(self, eqn: Any) -> list[Any]:
        is_heavy = any(map(self.is_heavy, eqn.invars))
        if is_heavy and is_identity(eqn):
            return list(eqn.invars)
        if (is_heavy or self._is_in_scan) and (slices := self._as_slices(eqn)):
            return slices
        is_layer = self._is_in_scan and jaxprs.holds(eqn, _is_part_of_a_layer)
        is_layer = is_layer or stacks.may_hide_updates(eqn)
        if eqn.effects or not (is_heavy or is_layer or _holds_weights(eqn)):
            return self.add(eqn)
        if (inner := _callee(eqn)) is not None:
            is_jaxs_own = _is_jaxs_own(getattr(inner, "jaxpr", inner))
            return self._absorb(inner, eqn.invars, eqn.source_info, is_jaxs_own)
        pieces = nesting.take_apart(eqn)
        is_folded_whole = is_heavy and all(map(self.is_fixed, eqn.invars))
        if pieces is None or is_folded_whole:
            return self.add(eqn)
        was_in_scan = self._is_in_scan
        self._is_in_scan |= eqn.primitive.name == "scan"
        results = self._nest(eqn, pieces)
        self._is_in_scan = was_in_scan
        return results

    def _as_slices(self, eqn: Any) -> list[Any] | None:
        """A slice is a view, and these other ways to take one are not."""
        name, params, source = eqn.primitive.name, eqn.params, eqn.source_info
        if name not in ("dynamic_slice", "split", "unstack") or jaxprs.is_symbolic(eqn):
            return None
        array, *indices = eqn.invars
        if name == "dynamic_slice":
            if not all(self.is_constant(atom) and not self.is_heavy(atom) for atom in indices):
                return None
            starts, sizes = tuple(int(self.value(atom)) for atom in indices), params["slice_sizes"]
            return [self.emit(_static_slice, [array], source, starts=starts, sizes=sizes)]
        sizes = params.get("sizes") or [None] * len(eqn.outvars)
        ends = np.cumsum([0, *(1 if size is None else size for size in sizes)]).tolist()
        return [
            self.emit(_piece, [array], source, axis=params["axis"], start=start, size=size)
            for start, size in zip(ends, sizes, strict=False)
        ]

    def _body(self, closed: Any, outer: Sequence[Any]) -> Body:
        invars = [core.Var(var.aval) for var in closed.jaxpr.invars[len(outer) :]]
        with self.adding_to([]) as eqns:
            outvars = self._absorb(closed, [*outer, *invars], None)
        return Body(closed.jaxpr, invars, eqns, outvars)

    def _nest(self, eqn: Any, pieces: nesting.Pieces) -> list[Any]:
        outputs = [core.Var(var.aval) for var in eqn.outvars]
        bodies = [self._body(*piece) for piece in pieces.jaxprs]
        nest = Nest(eqn.replace(invars=list(pieces.operands), outvars=outputs), bodies)
        if not unrolling.is_over_layers(self, nest):
            self.eqns.append(nest)
            return outputs
        ((closed, outer),) = pieces.jaxprs
        return unrolling.unroll(
            self, nest, lambda own: self._absorb(closed, [*outer, *own], eqn.source_info)
        )


def _counts_from_zero(aval: Any, value: Any) -> bool:
    """As an iota, it can be known for what it is in a mask of attention."""
    is_like = len(aval.shape) == 1 and aval.dtype in (np.int32, np.int64)
    return is_like and np.array_equal(value, np.arange(aval.shape[0]))


def _positions(length: int, dtype: Any) -> Any:
    return lax.iota(dtype, length)
