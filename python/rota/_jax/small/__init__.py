"""Keeps weights of fewer than 32 bits small.

However the function unpacks and scales them, each dot or gather that reads them is given one form:
views of stored arrays, widened and scaled in equations that hoisting leaves in the call. The
compiler finds that form again, and makes one step of it.
"""

from rota._jax.small.walk import rewrite

__all__ = ["rewrite"]
