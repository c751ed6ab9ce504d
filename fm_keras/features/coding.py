"""The two ways in which a value becomes a code: a vocabulary for tokens, buckets for numbers."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.features.cells import LARGEST, is_null, tokens
from fm_keras.features.spelling import plain_forms

MISSING, RARE, RESERVED = 0, 1, 2

# A token hashes to the sum of (byte + 1) * HASH_FACTORS[position % 256], modulo a prime.
# That takes a few array operations in NumPy and in a TensorFlow graph alike.
HASH_PRIME = 2**31 - 1
HASH_FACTORS = np.array([pow(742_938_285, power + 1, HASH_PRIME) for power in range(256)])
# Arrow builds a hash table of the whole vocabulary for each call. For this many tokens, a kept dict is quicker.
DICT_LOOKUPS = 1000


@dataclass(frozen=True)
class Vocabulary:
    """Code 0 is missing, 1 is rare or unseen, and the rest are known tokens or hash buckets.

    Tokens are kept as they were most often written, and are compared by their `keys`.
    """

    tokens: list[str] = field(default_factory=list)
    hash_buckets: int = 0
    _: KW_ONLY
    ignores: Literal["nothing", "form", "case"] = "nothing"  # `case` means Unicode's forms and the letter case

    @property
    def size(self) -> int:
        return RESERVED + (self.hash_buckets or len(self.tokens))

    def keys(self, text: pa.Array) -> pa.Array:
        """What is left of tokens without the differences that this vocabulary ignores."""
        if self.ignores == "nothing":
            return text
        plain = plain_forms(text, lower=self.ignores == "case")
        return text if plain is text else tokens(plain)

    @cached_property
    def known_keys(self) -> pa.Array:
        return self.keys(pa.array(self.tokens, pa.string()))

    @cached_property
    def _code_of(self) -> dict[str | None, int]:
        return {None: MISSING} | {key: code for code, key in enumerate(self.known_keys.to_pylist(), RESERVED)}

    def codes(self, text: pa.Array) -> np.ndarray:
        keys = self.keys(text)
        if self.hash_buckets:
            positions = _hashes(keys.fill_null("")) % self.hash_buckets
        elif len(keys) <= DICT_LOOKUPS:
            return np.array([self._code_of.get(key, RARE) for key in keys.to_pylist()], np.int32)
        else:
            positions = pc.index_in(keys, self.known_keys).fill_null(RARE - RESERVED).to_numpy()
        return np.where(is_null(keys), MISSING, positions + RESERVED).astype(np.int32)

    def extended(self, candidates: pa.Array, limit: int) -> Vocabulary:
        """With the new tokens appended, so that every old code keeps its meaning."""
        if self.hash_buckets:
            return self
        if self.tokens:
            candidates = candidates.filter(pc.invert(pc.is_in(self.keys(candidates), self.known_keys)))
        return replace(self, tokens=self.tokens + candidates[: max(limit - len(self.tokens), 0)].to_pylist())

    def labels(self) -> list[str]:
        return ["<missing>", "<rare>", *(self.tokens or (f"<hash {i}>" for i in range(self.hash_buckets)))]


@dataclass(frozen=True)
class Buckets:
    """Code 0 is missing. Code i holds the numbers above edge i - 2, up to and with edge i - 1.

    Numbers are compared as float32, which is all that a tf.Example can carry.
    """

    edges: list[float]

    @staticmethod
    def of_quantiles(sample: np.ndarray, count: int) -> Buckets:
        sample = sample[np.abs(sample) <= LARGEST].astype(np.float32)
        if not len(sample):
            return Buckets([])
        distinct = np.unique(sample)
        edges = distinct if len(distinct) <= count else np.quantile(sample, np.arange(1, count) / count, method="lower")
        return Buckets(np.unique(edges[edges < distinct[-1]]).tolist())

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.array(self.edges, np.float32)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        positions = self._edges.searchsorted(numbers.astype(np.float32))
        return np.where(np.isnan(numbers), MISSING, positions + 1).astype(np.int32)

    def labels(self) -> list[str]:
        bounds = ["-inf", *(f"{edge:g}" for edge in self.edges), "inf"]
        return ["<no bucket>", *(f"({low}, {high}]" for low, high in zip(bounds, bounds[1:], strict=False))]


def _hashes(tokens: pa.Array) -> np.ndarray:
    lengths = pc.binary_length(tokens).to_numpy()
    ends = np.cumsum(lengths)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(tokens)], tokens), "")[0].as_buffer()
    positions = np.arange(len(joined)) - np.repeat(ends - lengths, lengths)
    terms = (np.frombuffer(joined, np.uint8) + np.int64(1)) * HASH_FACTORS[positions % 256] % HASH_PRIME
    totals = np.append(0, np.cumsum(terms))
    return (totals[ends] - totals[ends - lengths]) % HASH_PRIME
