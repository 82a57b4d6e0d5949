"""MiniLM, compiled once for every length, against ONNX Runtime and code for one length.

The system `library` is Gradloom's own code for the fixed shape.
"""

import importlib
from dataclasses import dataclass, replace
from functools import cache

from numpy.random import Generator

from benchmarks import model_files
from benchmarks.row import Array, Function, Spelling, Spellings
from benchmarks.sets.onnx import TextEncoder

MOST_TOKENS = 512


class AnyLength(TextEncoder):
    peers = ("onnxruntime", "library")

    def gradloom(self) -> Spellings:
        import gradloom as gl

        importlib.import_module("onnx")  # Its memory is a library's, as ONNX Runtime's own is.

        @cache
        def compiled() -> Function:
            tokens = gl.Spec((1, gl.Dim("n", max=MOST_TOKENS)), "int64")
            return gl.jit(gl.load_model(self._path)).lower(tokens, tokens, tokens).compile()

        return {"Dim": Spelling(lambda *inputs: tuple(compiled()(*inputs).values()))}

    def library(self) -> Spellings:
        return super().gradloom()


@dataclass(frozen=True)
class Sentences(AnyLength):
    """One at a time. `shape` has their number, and the most tokens of one."""

    fewest_tokens: int

    @property
    def name(self) -> str:
        count, most = self.shape
        return f"{self.title}, {count} sentences of {self.fewest_tokens} to {most} tokens"

    def inputs(self, rng: Generator) -> list[Array]:
        """Three for each sentence."""
        count, most = self.shape
        lengths = rng.integers(self.fewest_tokens, most, count, endpoint=True)
        sentences = (TextEncoder(self.title, self.file, (1, n)) for n in lengths)
        return [array for sentence in sentences for array in sentence.inputs(rng)]

    def gradloom(self) -> Spellings:
        return _in_turn(super().gradloom())

    def onnxruntime(self) -> Spellings:
        return _in_turn(super().onnxruntime())

    def library(self) -> Spellings:
        return {}  # It would compile a hundred times.


def _in_turn(spellings: Spellings) -> Spellings:
    [(name, spelling)] = spellings.items()

    def encode_all(*arrays: Array) -> tuple[Array, ...]:
        return tuple(spelling.function(*arrays[k : k + 3])[0] for k in range(0, len(arrays), 3))

    return {name: replace(spelling, function=encode_all)}


ROWS = [
    Sentences("MiniLM", model_files.minilm, (200, 128), fewest_tokens=5),
    *(AnyLength("MiniLM", model_files.minilm, (1, length)) for length in (5, 24, 60, 128)),
]
