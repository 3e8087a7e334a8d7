"""Inputs of any size: a trace with symbolic shapes, and from it a jaxpr for each rung."""

from rota._jax.padding import rules as rules  # registers them
from rota._jax.padding.dims import names_in, substitute
from rota._jax.padding.interpreter import pad
from rota._jax.padding.pieces import Piece, trace
from rota._jax.padding.refusal import Refused

__all__ = ["Piece", "Refused", "names_in", "pad", "substitute", "trace"]
