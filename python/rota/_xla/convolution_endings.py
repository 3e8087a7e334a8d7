"""What follows a convolution, and its step can do too: a bias, batch norm, a residual and a relu.

Batch norm is applied to the sums, not to the kernel. So the kernel stays as the user gave it, be it
a constant, a parameter or an argument.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota._xla import graph, products
from rota._xla.calls import Calls, Operand
from rota._xla.products import Convolution, Own
from rota._xla.views import View

# All that relu6 and jnp.clip have in them.
_CLIPPING = {"func.return"} | {
    f"stablehlo.{name}"
    for name in ("constant", "broadcast_in_dim", "convert", "maximum", "minimum")
}
_F32 = np.finfo(np.float32)


def _typed(like: Any, shape: Any) -> Any:
    return ir.RankedTensorType.get(list(shape), ir.RankedTensorType(like.type).element_type)


def _inverse(move: Any) -> list[int]:
    return list(np.argsort(graph.integers(move, "permutation")).tolist())


def _open_clipping(value: Any) -> None:
    uses = list(value.uses)
    if len(uses) != 1 or (call := uses[0].owner.operation).name != "func.call":
        return
    module = call
    while module.name != "builtin.module":
        module = module.parent
    function = ir.SymbolTable(module)[graph.callee(call)].operation
    if all(inner.name in _CLIPPING for inner in graph.operations(function)):
        graph.inline(call, function)


def _next(value: Any) -> Any:
    """The only operation that reads the value, if it is in the same block."""
    _open_clipping(value)
    uses = list(value.uses)
    name = uses[0].owner.operation.name if uses else ""
    return graph.sole_user(value, name.removeprefix("stablehlo."))


class ConvolutionEnding:
    """min(max((sum - mean) * scale + bias + addend, 0), ceiling), as far as the module has that.

    Transposes and reshapes in between, such as vmap's, are put off until after the step.
    """

    def __init__(self, operation: Any, convolution: Convolution) -> None:
        self._result = operation.results[0]
        self._convolution = convolution
        self._features = graph.shape(self._result)[convolution.out_axes[-1]]
        self._is_f32 = graph.element(self._result) == "f32"
        self._chain = [operation]
        self._moves: list[Any] = []
        self._vectors: dict[str, Any] = {}
        self._addend: Operand | None = None
        self._options: dict[str, Any] = {}
        while (user := _next(self._chain[-1].results[0])) is not None and self._absorb(user):
            self._chain.append(user)
        if list(self._vectors) == ["bias"] and not self._addend:
            axis, shape = convolution.out_axes[-1], graph.shape(self._result)
            bias = Operand.laid_out(self._vectors.pop("bias"))
            self._addend = Operand(bias.value, bias.view.broadcast(shape, [axis]))

    def _absorb(self, user: Any) -> bool:
        name, value = user.name.removeprefix("stablehlo."), self._chain[-1].results[0]
        if name in ("transpose", "reshape"):
            self._moves.append(user)
            return True
        is_first = user.operands[0] == value
        if name not in ("add", "multiply", "maximum", "minimum") and not (
            name in ("subtract", "divide") and is_first
        ):
            return False
        other = user.operands[int(is_first)]
        if name in ("maximum", "minimum"):
            return self._clip(name, other)
        if self._addend or self._options:
            return False
        with ir.InsertionPoint(user), user.location:
            if self._is_f32 and (vector := self._vector(other)) is not None:
                return self._normalize(name, vector)
            self._addend = self._residual(other) if name == "add" else None
        return self._addend is not None

    def _clip(self, name: str, bound: Any) -> bool:
        if "ceiling" in self._options or graph.element(self._result) not in ("f32", "f64"):
            return False
        if name == "maximum" and graph.is_zero(bound):
            self._options["relu"] = True
            return True
        ceiling = graph.splat(bound) or 0
        if name == "minimum" and self._is_f32 and _F32.tiny <= ceiling <= _F32.max:
            self._options["ceiling"] = ceiling
            return True
        return False

    def _normalize(self, name: str, vector: Any) -> bool:
        vectors = self._vectors
        if name == "subtract" and not vectors:
            vectors["mean"] = vector
        elif name in ("add", "subtract"):
            term = vector if name == "add" else stablehlo.negate(vector)
            vectors["bias"] = stablehlo.add(vectors["bias"], term) if "bias" in vectors else term
        elif "scale" in vectors and "bias" in vectors:
            return False  # a product is not spread over a sum, which an infinity would spoil
        else:
            if "bias" in vectors:
                term = stablehlo.negate(vectors.pop("bias"))
                vectors["mean"] = stablehlo.add(vectors["mean"], term) if vectors else term
            if name == "divide" and "scale" not in vectors:
                ones = ir.DenseElementsAttr.get(np.ones(self._features, np.float32))
                vectors["scale"] = stablehlo.constant(ones)
            scale = vectors.get("scale")
            vectors["scale"] = vector if scale is None else getattr(stablehlo, name)(scale, vector)
        return True

    def _in_own_axes(self, view: View | None) -> View | None:
        for move in reversed(self._moves):
            if view and move.name == "stablehlo.transpose":
                view = view.transposed(_inverse(move))
            elif view:
                view = view.reshaped(graph.shape(move.operands[0]))
        return view

    def _vector(self, value: Any) -> Any:
        """The value as one number for each feature, or None if it varies along another axis."""
        source, view = graph.underlying(value)
        if not (own := self._in_own_axes(view)):
            return None
        *others, axis = self._convolution.out_axes
        if any(own.shape[other] > 1 and own.strides[other] for other in others):
            return None
        stride = own.strides[axis]
        flat = stablehlo.reshape(_typed(source, [math.prod(graph.shape(source))]), source)
        end = own.offset + stride * (self._features - 1) + 1
        part = stablehlo.slice(flat, [own.offset], [end], [stride or 1])
        return stablehlo.broadcast_in_dim(_typed(source, [self._features]), part, [0])

    def _residual(self, value: Any) -> Operand | None:
        """None for what XLA would not store, but compute or repeat as it adds."""
        source, view = graph.underlying(value)
        is_repeated = math.prod(graph.shape(source)) < math.prod(view.shape)
        if not (is_repeated or graph.is_stored(source) or len(list(source.uses)) > 1):
            return None
        own, axes = self._in_own_axes(view), self._convolution.out_axes
        if own and products.has_even_rows(own.transposed(axes)):
            return Operand(source, own)
        if is_repeated:
            return None
        for move in reversed(self._moves):
            if move.name == "stablehlo.transpose":
                value = stablehlo.transpose(value, _inverse(move))
            else:
                value = stablehlo.reshape(move.operands[0].type, value)
        return Operand.laid_out(value, axes[::-1])

    @property
    def add(self) -> View | None:
        return self._addend.view if self._addend else None

    def replace(self, calls: Calls, step: Own, sides: list[Operand]) -> None:
        """Puts the step in the chain's place. Its buffers are `sides`, any addend and "out"."""
        operands = [*sides, *([self._addend] if self._addend else [])]
        groups, *_, features = (view := step.operands["out"][1]).shape
        for key, vector in self._vectors.items():
            step.operands[key] = (len(operands), View.dense((groups, features)))
            operands.append(Operand.laid_out(vector))
        step.operands["out"] = (len(operands), view)
        step.options.update(self._options)

        # The call goes where the chain ends, since only there are all its operands known.
        operation, last = self._chain[0], self._chain[-1]
        for each in (operation, *self._moves):
            if each != last:
                each.move_before(last)
        value = self._result
        for each in self._chain[1:]:
            if each in self._moves:
                value = each.results[0]
            else:
                each.results[0].replace_all_uses_with(value)
        for each in [each for each in self._chain[1:] if each not in self._moves]:
            each.erase()
        calls.put_in_order(step, operands, operation, self._convolution.out_axes)
