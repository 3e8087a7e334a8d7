"""Chooses which weights to quantize, and along which axis, from how the entries read them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from rota._errors import InputError
from rota._jax.flat import port_of, spec_of
from rota._jax.planning import Source
from rota._jax.quantization.formats import Form
from rota._jax.quantization.interpreter import Interpreter, Weight, may_be_quantized
from rota._jax.tracing import Traced
from rota._manifest import Json, Piece, map_objects
from rota._xla.views import View


class Quantized(NamedTuple):
    form: Form
    stored: bytes
    parts: tuple[NDArray[Any], ...]  # views of that


@dataclasses.dataclass
class _Candidate:
    """A constant or a parameter, and what the entries have been seen to do with it."""

    value: NDArray[Any]
    summed_stride: int = 0  # of the axis that a product sums over
    row_stride: int = 0  # of the rows that are looked up in it
    needs_eight_bits: bool = False
    is_scanned: bool = False
    is_settled: bool = False
    quantized: Quantized | None = None

    def note(self, view: View, eqn: Any, place: int) -> None:
        def finest(axes: Sequence[int]) -> int:
            strides = (view.strides[a] for a in axes if view.shape[a] > 1 and view.strides[a])
            return min(strides, default=0)

        name, numbers = eqn.primitive.name, eqn.params.get("dimension_numbers")
        if name == "dot_general":
            self.summed_stride = self.summed_stride or finest(numbers[0][place])
        elif name == "conv_general_dilated" and place == 1:
            self.summed_stride = self.summed_stride or finest(numbers.rhs_spec[1:2])
            self.needs_eight_bits = True
        elif name == "gather" and place == 0:
            whole = [a for a, size in enumerate(eqn.params["slice_sizes"]) if size == view.shape[a]]
            self.row_stride = self.row_stride or finest(whole)
            self.needs_eight_bits = True
        self.is_scanned |= name == "scan"

    def _form(self, wanted: str) -> Form | None:
        shape, stride = self.value.shape, self.summed_stride or self.row_stride
        if not stride or (wanted == "bf16" and self.value.itemsize == 2):
            return None
        axis = next(a for a, dense in enumerate(View.dense(shape).strides) if dense <= stride)
        # The scales of very short blocks would outweigh what is saved.
        if wanted != "bf16" and (shape[axis] < 8 or (axis == 0 and self.is_scanned)):
            return None
        return Form.along(
            "int8" if wanted == "int4" and self.needs_eight_bits else wanted, shape, axis
        )

    def settle(self, wanted: str) -> None:
        if not self.is_settled and (form := self._form(wanted)):
            try:
                stored = form.quantize(self.value)
                self.quantized = Quantized(form, stored, form.parts(stored, self.value.shape))
            except InputError:  # infinities make it a mask, or the like
                pass
        self.is_settled = True


def _unread(key: Hashable, candidate: _Candidate, parts: Sequence[Any], widen: Any) -> Weight:
    return Weight(key, parts, widen, candidate.value.dtype, View.dense(candidate.value.shape))


class Quantizer:
    """For one program. Each weight has one stored form, whichever entries read it."""

    def __init__(
        self, wanted: str, params: Sequence[NDArray[Any]], sources: Sequence[Source]
    ) -> None:
        self.format = wanted
        self.params = params
        self._candidates: dict[Hashable, _Candidate] = {
            index: _Candidate(value)
            for index, value in enumerate(params)
            if may_be_quantized(jax.core.ShapedArray(value.shape, value.dtype))
        }
        self._arrays: dict[Hashable, list[Any]] = {}
        self.originals = {source.name: source.trace_at(source.sizes.example) for source in sources}
        self._survey([traced for traces in self.originals.values() for traced in traces])

    def _constant(self, value: Any, read: Any) -> Any:
        """What NumPy has transposed is the same weight as it was before."""
        array = np.asarray(value)
        is_transposed = array.flags.f_contiguous and not array.flags.c_contiguous
        array = array.T if is_transposed else array
        key = (array.ctypes.data, array.shape, array.strides, array.dtype)
        weight = read(key, self._candidates.setdefault(key, _Candidate(array)))
        if weight is None or not is_transposed:
            return weight or value
        return weight.then(jnp.transpose, weight.view.transposed(range(array.ndim)[::-1]))

    def _survey(self, traces: Sequence[Traced]) -> None:
        def stand_in(key: Hashable, candidate: _Candidate) -> Weight:
            zeros = jnp.zeros(candidate.value.shape, candidate.value.dtype)
            return _unread(key, candidate, [zeros], lambda whole: whole)

        interpreter = Interpreter(
            lambda value: self._constant(value, stand_in),
            lambda weight, *use: self._candidates[weight.key].note(weight.view, *use),
        )

        def run(jaxpr: Any, *args: Any) -> None:
            found = ((index, self._candidates.get(index), x) for index, x in enumerate(args))
            interpreter.run(jaxpr, [stand_in(index, c) if c else x for index, c, x in found])

        for traced in traces:
            jax.make_jaxpr(run, static_argnums=0)(
                traced.jaxpr, *map(spec_of, traced.jaxpr.in_avals)
            )
        for key, candidate in self._candidates.items():
            candidate.settle(self.format)
            if candidate.quantized and not isinstance(key, int) and key not in self._arrays:
                self._arrays[key] = jax.device_put(list(candidate.quantized.parts))

    def param(self, index: int) -> Quantized | None:
        return self._candidates[index].quantized if index in self._candidates else None

    def _parts_of_param(self, index: int) -> Sequence[NDArray[Any]]:
        return quantized.parts if (quantized := self.param(index)) else [self.params[index]]

    @property
    def stored_params(self) -> list[NDArray[Any]]:
        """The arrays that a rewritten trace takes in place of the parameters."""
        return [part for index in range(len(self.params)) for part in self._parts_of_param(index)]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Bytes: of the weights that were quantized, of what they became, and of those left."""
        distinct = {  # a function may make a constant anew for each trace
            key if isinstance(key, int) else (Piece(c.value), c.quantized and c.quantized.form): c
            for key, c in self._candidates.items()
        }.values()
        done = [c for c in distinct if c.quantized]
        before = sum(c.value.nbytes for c in done)
        after = sum(len(c.quantized.stored) for c in done if c.quantized)
        return before, after, sum(c.value.nbytes for c in distinct) - before

    def _rewrite(self, traced: Traced) -> Traced:
        def small(key: Hashable, candidate: _Candidate, parts: Any = None) -> Weight | None:
            if not candidate.quantized:
                return None
            return _unread(
                key, candidate, parts or self._arrays[key], candidate.quantized.form.widen
            )

        def run(*args: Any) -> list[Any]:
            rest, params = iter(args), []
            for index in range(len(self.params)):
                parts = list(itertools.islice(rest, len(self._parts_of_param(index))))
                params.append(
                    small(index, self._candidates[index], parts) if self.param(index) else parts[0]
                )
            interpreter = Interpreter(lambda value: self._constant(value, small))
            return interpreter.run(traced.jaxpr, [*params, *rest])

        avals, count = traced.jaxpr.in_avals, len(self.params)
        specs = [
            jax.ShapeDtypeStruct(
                part.shape, part.dtype, weak_type=avals[index].weak_type and not self.param(index)
            )
            for index in range(count)
            for part in self._parts_of_param(index)
        ]
        jaxpr = jax.make_jaxpr(run)(*specs, *map(spec_of, avals[count:]))
        return dataclasses.replace(traced, jaxpr=jaxpr, params=[port_of("param", s) for s in specs])

    def apply(self, source: Source) -> Source:
        def trace(inputs: Any) -> tuple[Traced, ...]:
            traces = source.trace(inputs) if source.sizes.bounds else self.originals[source.name]
            if source.sizes.bounds:  # a function may make new constants each time
                self._survey(traces)
            return tuple(map(self._rewrite, traces))

        return dataclasses.replace(source, trace=trace)


def allow_rounding(entries: list[Json]) -> list[Json]:
    """Lets each product of f32 activations and small weights round the activations."""

    def allowed(item: Json) -> Json:
        if item.get("op") != "matmul":
            return item
        a, b = (item[side]["type"].partition("[")[0] for side in "ab")
        return {**item, "round_a": True} if a == "f32" and b in ("i8", "u8", "bf16") else item

    return list(map_objects(entries, allowed))
