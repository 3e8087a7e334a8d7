"""Ranks sentences by how close they are in meaning to a query.

Usage: python -m examples.minilm.rank [QUERY SENTENCE...]

The first run downloads the model (90 MB) and exports it to minilm.rota.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import rota
from examples.minilm import model

SAMPLE = (
    "How do I keep bread from going stale?",
    "The train to the coast leaves at seven.",
    "Store a loaf in a cloth bag to keep it fresh for days.",
    "Interest rates rose again this quarter.",
    "Sourdough needs a long, cool rise.",
)


def rank(path: Path, query: str, sentences: Sequence[str]) -> list[tuple[float, str]]:
    if not path.exists():
        model.export(model.load_weights(), path)
    program = rota.load(path)
    vectors = np.stack([program(model.tokenize(text)) for text in (query, *sentences)])
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), sentences, strict=True), reverse=True)


if __name__ == "__main__":
    question, *candidates = sys.argv[1:] or SAMPLE
    print(question)
    for score, sentence in rank(Path("minilm.rota"), question, candidates):
        print(f"{score:7.3f}  {sentence}")
