"""The two ways in which a value becomes a code: a vocabulary for tokens, buckets for numbers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.entries import offsets
from fm_keras.features.parsing.bare_forms import bare_forms
from fm_keras.features.parsing.spelling import all_bytes, byte_bounds, plain_forms
from fm_keras.features.parsing.values import LARGEST, MAX_EXACT, is_in, is_null, is_numeric, matches, tokens

MISSING, RARE, RESERVED = 0, 1, 2

# A token hashes to the sum of (byte + 1) * HASH_FACTORS[position % 256], modulo a prime.
# That takes a few array operations in NumPy and in a TensorFlow graph alike.
HASH_PRIME = 2**31 - 1
HASH_FACTORS = np.array([pow(742_938_285, power + 1, HASH_PRIME) for power in range(256)])
# Arrow builds a hash table of the whole vocabulary for each call. For this many tokens, a kept dict is quicker.
DICT_LOOKUPS = 1000
SHORT_DIGITS = 15  # any whole number of so many digits survives as float64
UNCLEAR_ID = (
    "may stand for several ids, since a number keeps no leading zeros and a float only 15 digits. "
    "Read the column as text, as with dtype=str, or pass the file's path."
)


@dataclass(frozen=True)
class Vocabulary:
    """Gives each token a code: 0 if it is missing, 1 if it is rare or unseen, and otherwise its own or its hash's.

    Tokens are kept as they were most often written, and are compared by their `keys`.

    Attributes:
        tokens: The known tokens, in the order of their codes.
        hash_buckets: If not 0, the hashing trick maps tokens to this many codes, and none is kept.
        ignores: `form` means Unicode's normal forms, and `case` those and the letter case.
        matches_bare_forms: An unknown token counts as the one known token that has its bare form: `7` as `007`.
        hashes_twins: Some of the hashed training tokens share a bare form, so tokens are hashed as they are.
    """

    tokens: list[str] = field(default_factory=list)
    hash_buckets: int = 0
    _: KW_ONLY
    ignores: Literal["nothing", "form", "case"] = "nothing"
    matches_bare_forms: bool = False
    hashes_twins: bool = False

    @staticmethod
    def empty_for(columns: Iterable[pa.Array], hash_buckets: int = 0) -> Vocabulary:
        """A vocabulary without tokens yet, which tells apart all the tokens of each of these columns.

        Letter case counts only if some tokens of a column differ by nothing else. In a hash, so do leading zeros.
        """
        case_counts = has_twins = False
        for text in columns:
            keys = Vocabulary(ignores="form").keys(text)
            case_counts |= _are_fewer(Vocabulary(ignores="case").keys(text), keys)
            has_twins |= bool(hash_buckets) and _are_fewer(bare_forms(keys), keys)
        ignores: Literal["form", "case"] = "form" if case_counts else "case"
        return Vocabulary([], hash_buckets, ignores=ignores, matches_bare_forms=not has_twins, hashes_twins=has_twins)

    @property
    def size(self) -> int:
        return RESERVED + (self.hash_buckets or len(self.tokens))

    def keys(self, text: pa.Array) -> pa.Array:
        """What is left of tokens without the differences that this vocabulary ignores."""
        plain = text if self.ignores == "nothing" else plain_forms(text, lower=self.ignores == "case")
        keys = text if plain is text else tokens(plain)
        return bare_forms(keys) if self.hash_buckets and self.matches_bare_forms else keys

    @cached_property
    def known_keys(self) -> pa.Array:
        return self.keys(pa.array(self.tokens, pa.string()))

    @cached_property
    def lookup_table(self) -> tuple[pa.Array, np.ndarray]:
        """All keys that have a code, and their codes: the known keys, and the bare forms that fit only one of them."""
        forms, codes, fits = self._other_forms
        known_codes = np.arange(RESERVED, RESERVED + len(self.tokens))
        return pa.concat_arrays([self.known_keys, forms.filter(fits == 1)]), np.append(known_codes, codes[fits == 1])

    def codes(self, text: pa.Array) -> np.ndarray:
        """The int32 code of each token."""
        keys = self.keys(text)
        if self.hash_buckets:
            hashed = RESERVED + _hashes(keys) % self.hash_buckets
            return np.where(is_null(keys), MISSING, hashed).astype(np.int32)
        codes = self._look_up(keys)
        if self.matches_bare_forms and np.count_nonzero(is_rare := codes == RARE):
            unknown = keys if len(keys) == 1 else keys.filter(pa.array(is_rare))
            if (bare := bare_forms(unknown)) is not unknown:
                codes[is_rare] = self._look_up(bare)
        return codes

    def number_codes(self, values: pa.Array) -> np.ndarray | None:
        """The codes of whole numbers, found without spelling them. None if the values need their tokens."""
        if self.hash_buckets or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
            return None
        numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
        known, codes = self._known_numbers
        places = known.searchsorted(numbers)
        is_new = known[places] != numbers
        if not np.count_nonzero(is_new):
            return codes[places]
        is_new &= ~np.isnan(numbers)
        new = numbers[is_new]
        if np.count_nonzero((new != np.floor(new)) | (np.abs(new) >= 10**SHORT_DIGITS)):
            return None
        return np.where(is_new, RARE, codes[places])

    def is_unclear(self, values: pa.Array) -> np.ndarray:
        """A mask of the raw values that may stand for several ids, since they have lost zeros or last digits."""
        if self.hashes_twins and is_numeric(values):
            return ~is_null(values)
        is_unclear = np.zeros(len(values), bool)
        if self.matches_bare_forms and pa.types.is_floating(values.type):
            is_unclear |= np.abs(values.to_numpy(zero_copy_only=False)) >= MAX_EXACT
        if len(self._shared_forms):
            text = tokens(values)
            is_shared = is_in(bare_forms(self.keys(text)), self._shared_forms)
            is_unclear |= is_shared & (is_numeric(values) | (self.codes(text) == RARE))
        return is_unclear

    def extended(self, candidates: pa.Array, limit: int) -> Vocabulary:
        """A vocabulary with the new tokens appended, up to `limit` in all. Every old code keeps its meaning.

        Another spelling of a known token is new only if both are among the candidates.
        """
        if self.hash_buckets:
            return self
        if self.tokens:
            codes = self.codes(candidates)
            is_known = is_in(self.keys(candidates), self.known_keys)
            candidates = candidates.filter(~is_known & ((codes <= RARE) | (np.bincount(codes)[codes] > 1)))
        return replace(self, tokens=self.tokens + candidates[: max(limit - len(self.tokens), 0)].to_pylist())

    def labels(self) -> list[str]:
        return ["<missing>", "<rare>", *(self.tokens or (f"<hash {i}>" for i in range(self.hash_buckets)))]

    def _look_up(self, keys: pa.Array) -> np.ndarray:
        if len(keys) <= DICT_LOOKUPS:
            return np.fromiter(map(self._code_of.get, keys.to_pylist(), repeat(RARE)), np.int32, len(keys))
        known, codes = self.lookup_table
        if len(known) > 4 * len(keys):  # so that the large side is only looked up, and needs no hash table
            is_wanted = is_in(known, keys)
            known, codes = known.filter(is_wanted), codes[is_wanted]
        found = np.append(codes, RARE)[pc.index_in(keys, known).fill_null(-1).to_numpy()]
        return np.where(is_null(keys), MISSING, found).astype(np.int32)

    @cached_property
    def _code_of(self) -> dict[str | None, int]:
        keys, codes = self.lookup_table
        return {None: MISSING} | dict(zip(keys.to_pylist(), codes.tolist(), strict=True))

    @cached_property
    def _known_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys that are short whole numbers, in rising order and with NaN last, and their codes."""
        keys, codes = self.lookup_table
        is_number = matches(keys, rf"^(0|-?[1-9]\d{{0,{SHORT_DIGITS - 1}}})$")
        numbers = np.append(keys.filter(is_number).cast(pa.float64()).to_numpy(), np.nan)
        order = np.argsort(numbers)
        return numbers[order], np.append(codes[is_number], MISSING).astype(np.int32)[order]

    @cached_property
    def _other_forms(self) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """The bare forms that differ from their known key, that key's code, and how many known keys have that form."""
        known = self.known_keys
        bare = bare_forms(known) if self.matches_bare_forms else known
        if bare is known:
            return known[:0], np.zeros(0, int), np.zeros(0, int)
        differs = np.flatnonzero(pc.not_equal(bare, known).fill_null(False))
        groups = pc.dictionary_encode(bare, null_encoding="encode").indices.to_numpy()
        return bare.take(differs), RESERVED + differs, np.bincount(groups)[groups[differs]]

    @cached_property
    def _shared_forms(self) -> pa.Array:
        forms, _, fits = self._other_forms
        return forms.filter(fits > 1)


@dataclass(frozen=True)
class Buckets:
    """Bins for numbers. Code 0 is missing, and code i is above edge i - 2, up to and with edge i - 1.

    Numbers are compared as float32, which is all that a tf.Example can carry.
    """

    edges: list[float]

    @staticmethod
    def of_quantiles(sample: np.ndarray, count: int) -> Buckets:
        """Up to `count` buckets that hold equally many of the sample's numbers, or one for each distinct number."""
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
        return np.array([*self.edges, np.inf], np.float32)  # only NaN sorts after the last

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.array([*range(1, self.size), MISSING], np.int32)

    def codes(self, numbers: np.ndarray) -> np.ndarray:
        return self._codes[self._edges.searchsorted(numbers.astype(np.float32))]

    def labels(self) -> list[str]:
        bounds = ["-inf", *(f"{edge:g}" for edge in self.edges), "inf"]
        return ["<no bucket>", *(f"({low}, {high}]" for low, high in zip(bounds, bounds[1:], strict=False))]


def _are_fewer(coarser_keys: pa.Array, keys: pa.Array) -> bool:
    return not coarser_keys.equals(keys) and len(coarser_keys.unique()) < len(keys.unique())


def _hashes(tokens: pa.Array) -> np.ndarray:
    bounds = byte_bounds(tokens)
    positions = np.arange(bounds[0], bounds[-1], dtype=bounds.dtype) - np.repeat(bounds[:-1], np.diff(bounds))
    terms = HASH_FACTORS[positions & 255]
    terms *= np.frombuffer(all_bytes(tokens), np.uint8) + np.int16(1)
    if len(terms) >= 2**24:  # a token's sum of fewer fits in 63 bits, even if the running total wraps around
        terms %= HASH_PRIME
    return np.diff(offsets(terms)[bounds - bounds[0]]) % HASH_PRIME
