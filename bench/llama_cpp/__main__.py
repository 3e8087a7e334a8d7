"""Usage: python -m bench.llama_cpp > tests/python/smollm2_logits.json

Records what llama.cpp's f32 model gives for a prompt, so that the tests need not build it.
"""

import json

import numpy as np

from bench.llama_cpp import PACKAGE, Context
from examples.smollm2 import chat

tokens = chat.prompt_for([("user", "What is the capital of France?")])
logits = Context(32, len(tokens)).read(tokens, 0, len(tokens))
words = np.argsort(-logits)[:, [0, 1, 2, 1000, 40000]]
record = {
    "source": f"SmolLM2-135M-Instruct in f32, run by the llama.cpp in {PACKAGE}",
    "tokens": tokens.tolist(),
    "words": words.tolist(),
    "logits": np.take_along_axis(logits, words, 1).astype(float).round(4).tolist(),
}
print(json.dumps(record))
