"""What a kernel's step says of the lines that it came from."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping, Sequence

from rota._manifest import Json, Source
from rota._xla import sources
from rota._xla.scalar import tape
from rota._xla.scalar.emitter import Kernel
from rota._xla.scalar.operators import OPERATORS
from rota._xla.scalar.terms import Buffer, Store, Term, in_order, reachable

# XLA's names for those that `sources.likelihood` sets apart.
_AS_IN_XLA = {
    "div": "divide", "exp": "exponential", "log1p": "log", "pow": "power", "fmod": "remainder",
    "sin": "sine", "cos": "cosine", "mul": "multiply", "sub": "subtract",
}  # fmt: skip


def _sources(terms: Iterable[Term]) -> dict[Term, Source]:
    by_site: dict[int, Source | None] = {}  # the terms of an operation share one
    found = {}
    for term in terms:
        if term.op in OPERATORS and term.site:
            if id(term.site) not in by_site:
                by_site[id(term.site)] = sources.at(term.site, term.op)
            if source := by_site[id(term.site)]:
                found[term] = source
    return found


def _shares(found: Mapping[Term, Source]) -> dict[Source, int]:
    """The cost of each source's terms. Each line's likeliest comes first, and then the others."""
    costs: dict[Source, float] = collections.defaultdict(float)
    for term, source in found.items():
        operator = OPERATORS[term.op]
        costs[source] += operator.cost * (term.lanes if operator.by_lane else 1)
    kinds = dict.fromkeys((source, _AS_IN_XLA.get(t.op, t.op)) for t, source in found.items())
    firsts: dict[tuple[str, int], Source] = {}
    for source, _ in sorted(kinds, key=lambda pair: -sources.likelihood(*pair)):
        firsts.setdefault((source.file, source.line), source)
    return {source: math.ceil(costs[source]) for source in (*firsts.values(), *costs)}


def _written_constants(stores: Sequence[Store], failing: set[Term]) -> Json:
    """Without a tape, the step says what the user's own constants may put in its results."""
    users = (t for t in reachable(stores) - failing if t.type.kind == "f")
    passing = (t for t in users if t.op not in ("max", "min", "splat"))
    given = [each for term in passing for each in term.operands]
    given += [store.operands[0] for store in stores]
    kinds = {"nan" if math.isnan(t.value) else "inf" for t in given if tape.is_not_finite(t)}
    return {f"{kind}_constant": True for kind in sorted(kinds)}


def describe(kernel: Kernel, read: Sequence[Buffer], written: Sequence[Buffer]) -> Json:
    """Keys for its step, whose operands are those."""
    script = tape.Script(
        kernel.schedule, kernel.stages, kernel.goes_on, kernel.copies, kernel.buffers
    )
    items = script.items(script.stages)
    found = _sources(in_order(t for t in items if isinstance(t, Term)))
    shares = _shares(found)
    keys: Json = {"source": list(shares), "shares": list(shares.values())} if shares else {}
    if shares and (written_tape := tape.write(script, read, written, found, shares)):
        return keys | {"tape": written_tape}
    stores = [each for each in items if isinstance(each, Store)]
    return keys | _written_constants(stores, tape.failing_terms(found))
