"""Reads a StableHLO module, and makes it fit to compile."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jax._src.interpreters.mlir import refine_polymorphic_shapes
from jax.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from rota import _ports
from rota._errors import ExportError
from rota._manifest import Signature
from rota._ports import Port
from rota._xla import caches, graph, polling, rewrite, stencils, substitutes, unrolling, updates
from rota._xla.products import Own
from rota._xla.scalar.scope import Aim


class Prepared(NamedTuple):
    bytecode: bytes
    signature: Signature
    polls: polling.Polls
    own_steps: list[Own]
    warnings: list[str]


def to_bytecode(module: Any) -> bytes:
    bytecode = io.BytesIO()
    module.operation.write_bytecode(bytecode)
    return bytecode.getvalue()


def _parse(source: str | bytes) -> Any:
    try:
        return ir.Module.parse(source)
    except ir.MLIRError as error:
        raise ExportError(f"not valid StableHLO: {error}") from None


def to_text(bytecode: bytes) -> str:
    """MLIR's bytecode as text. It may be StableHLO's portable form, which has its own dialect."""
    with mlir.make_ir_context() as context:
        module = _parse(bytecode)
        if any(each.name.startswith("vhlo.") for each in graph.children(module.body)):
            module = stablehlo.deserialize_portable_artifact(context, bytecode)
        return str(module.operation.get_asm(enable_debug_info=True))


def _with_fixed_shapes(module: Any) -> Any:
    """What jax.export made for symbolic shapes takes those that it is called with."""
    for index, argument in enumerate(
        graph.functions(module)["main"].regions[0].blocks[0].arguments
    ):
        if "?" in str(argument.type):
            raise ExportError(
                f'"arg{index}" is {argument.type}, and shapes must be fixed. '
                "rota.export(exported, *examples) takes those of the examples"
            )
    try:
        return refine_polymorphic_shapes(module)
    except ValueError as error:
        raise ExportError(f"the shapes do not suit what was exported: {error.__cause__}") from None


@contextlib.contextmanager
def parsed(source: str) -> Iterator[tuple[Any, Any]]:
    """The module and its main function."""
    with mlir.make_ir_context(), ir.Location.unknown():
        module = _parse(source)
        functions = graph.functions(module)
        if "main" not in functions:
            public = [
                f
                for f in functions.values()
                if "private" not in str(dict(graph.attributes(f)).get("sym_visibility"))
            ]
            if len(public) != 1:
                raise ExportError(
                    f"expected a function @main or one public function, not {len(public)}"
                )
            public[0].attributes["sym_name"] = ir.StringAttr.get("main")
        for name, value in graph.attributes(module.operation):
            if name in ("mhlo.num_partitions", "mhlo.num_replicas") and value.value > 1:
                raise ExportError(
                    f"Rota cannot run a multi-device program: this one is for {value.value} devices"
                )
        if re.search(r"tensor<(\d+x)*\?x", source):
            module = _with_fixed_shapes(module)
        yield module, graph.functions(module)["main"]


def _port(name: str, type_: Any) -> Port:
    match = re.fullmatch(r"tensor<((?:\d+x)*)([a-z][\w<>]*)>", str(type_))
    element = (match and graph.element_name(match[2])) or ""
    if (
        not match
        or element not in _ports.ELEMENTS
        or _ports.stored_bits(_ports.numpy_dtype(element)) < 8
    ):
        raise ExportError(f'"{name}" is {type_}: expected a tensor of fixed shape and whole bytes')
    return Port(name, _ports.numpy_dtype(element), tuple(map(int, re.findall(r"\d+", match[1]))))


def read_signature(source: str) -> Signature:
    """The ports of a module from any producer."""
    with parsed(source) as (_, main):
        type_ = ir.TypeAttr(main.attributes["function_type"]).value
        inputs = [_port(f"arg{index}", each) for index, each in enumerate(type_.inputs)]
        names = (
            [f"out.{index}" for index in range(len(type_.results))]
            if len(type_.results) != 1
            else ["out"]
        )
        return Signature((), inputs, (), list(map(_port, names, type_.results)))


def drop_prints(module: Any) -> list[str]:
    warnings = []
    for operation in list(graph.operations(module.operation)):
        if operation.name == "stablehlo.custom_call" and re.match(
            r'loc\("[^"]*debug_print:?"', str(operation.location)
        ):
            warnings.append("jax.debug.print is left out of the program")
            for token in operation.results:  # an ordered print passes one along
                token.replace_all_uses_with(operation.operands[0])
            operation.erase()
    return warnings[:1]


def _set_port_attributes(main: Any, state_count: int) -> None:
    """Only the state may be overwritten, each piece by its successor, and no layout is special."""
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]
    types = [str(argument.type) for argument in main.regions[0].blocks[0].arguments]
    tokens = types.count(graph.TOKEN)
    attributes = [
        f"{{tf.aliasing_output = {index} : i32}}" if 0 <= index - tokens < state_count else "{}"
        for index in range(len(types))
    ]
    main.attributes["arg_attrs"] = ir.Attribute.parse(f"[{', '.join(attributes)}]")


def prepare(
    source: str,
    signature: Signature,
    polls: polling.Polls,
    aim: Aim | None,
    pins_updates: bool = False,
) -> Prepared:
    with parsed(source) as (module, main):
        _set_port_attributes(main, len(signature.state))
        warnings = drop_prints(module)
        substitutes.substitute_calls(module)
        unrolling.unroll_short_loops(module)
        updates.fence_updates(module, len(signature.state))
        own_steps = rewrite.take_steps(module, signature, aim)
        substitutes.expand_erfc(module)
        caches.take_steps(module, signature, own_steps)
        stencils.pin_new_values(module)
        if pins_updates:
            updates.pin_new_parts(module)
        polling.add_polls(module, polls)
        return Prepared(to_bytecode(module), signature, polls, own_steps, warnings)
