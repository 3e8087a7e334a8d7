"""`quantize=`: a trace is rewritten to read small weights, as a user might have written it."""

from rota._jax.quantization.formats import FORMATS
from rota._jax.quantization.quantizer import Quantizer, allow_rounding
from rota._jax.quantization.report import report

__all__ = ["FORMATS", "Quantizer", "allow_rounding", "report"]
