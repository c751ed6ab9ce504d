"""Text to tokens, keys and hashes in TensorFlow ops, as `features/parsing/` does it."""

import unicodedata
from functools import cache

import numpy as np
import tensorflow as tf

from fm_keras.features.encoders.coding import HASH_FACTORS, HASH_PRIME
from fm_keras.features.parsing.bare_forms import BARE_REWRITES, MAY_CHANGE, REAL_NUMBER, SURE_DIGITS
from fm_keras.features.parsing.spelling import INVISIBLE, LAST_CHANGED, plain_character
from fm_keras.features.parsing.values import TOKEN_REWRITES
from fm_keras.layers.base import Tensor

_UNCHANGED = "<unchanged>"


def tokens(text: Tensor) -> Tensor:
    """The text as tokens: stripped, and rewritten by the patterns that the encoder uses."""
    text = tf.strings.strip(text)
    for pattern, replacement in TOKEN_REWRITES:
        text = tf.strings.regex_replace(text, pattern, replacement)
    return text


def bare_forms(keys: Tensor) -> Tensor:
    """The bare form of each key in a vector, as `features/parsing/bare_forms.py` gives it."""
    places = tf.where(tf.strings.regex_full_match(keys, f"(?s).*({MAY_CHANGE}).*"))
    bare = tf.gather_nd(keys, places)
    for pattern, replacement in BARE_REWRITES:
        bare = tf.strings.regex_replace(bare, pattern, replacement)
    is_real = tf.strings.regex_full_match(bare, REAL_NUMBER)
    numbers = tf.strings.to_number(tf.where(is_real, bare, "0"), tf.float64)
    bare = tf.where(is_real, tf.strings.as_string(numbers, SURE_DIGITS, shortest=True), bare)
    return tf.tensor_scatter_nd_update(keys, places, bare)


def hashes(keys: Tensor) -> Tensor:
    """The hash of each key, as a vocabulary with `hash_buckets` computes it."""
    characters = tf.strings.bytes_split(keys)
    values = tf.cast(tf.io.decode_raw(characters.flat_values, tf.uint8, fixed_length=1)[:, 0], tf.int64)
    positions = tf.ragged.range(characters.row_lengths()).flat_values
    terms = (values + 1) * tf.gather(HASH_FACTORS, positions % 256) % HASH_PRIME
    return tf.reduce_sum(characters.with_flat_values(terms), axis=1) % HASH_PRIME


class PlainForms:
    """Normalises Unicode as `Vocabulary.keys` does. TensorFlow has no op for that, so the export carries tables."""

    def __init__(self, lower: bool) -> None:
        self._lower = lower
        self._replacements = _table(_replacements(lower), _UNCHANGED)
        self._accent_ranks = _table(_accent_ranks(), 0)
        self.resources = [self._replacements, self._accent_ranks]

    def __call__(self, text: Tensor) -> Tensor:
        is_ascii = tf.reduce_all(tf.strings.regex_full_match(text, r"[\x00-\x7f]*"))
        return tf.cond(is_ascii, lambda: self._of_ascii(text), lambda: self._of_unicode(text))

    def _of_ascii(self, text: Tensor) -> Tensor:
        return tf.strings.lower(text) if self._lower else tf.identity(text)

    def _of_unicode(self, text: Tensor) -> Tensor:
        characters = tf.strings.unicode_split(text, "UTF-8", errors="strict")
        found = self._replacements.lookup(characters.flat_values)
        replaced = characters.with_flat_values(tf.where(found == _UNCHANGED, characters.flat_values, found))
        characters = tf.strings.unicode_split(tf.strings.reduce_join(replaced, axis=1), "UTF-8")

        # Sort the accents that follow each letter by their rank. Equal ranks keep their order.
        ranks = tf.cast(self._accent_ranks.lookup(characters.flat_values), tf.int64)
        runs = tf.cumsum(tf.cast(ranks == 0, tf.int64)) + characters.value_rowids()
        order = tf.argsort(runs * 256 + ranks, stable=True)
        in_order = characters.with_flat_values(tf.gather(characters.flat_values, order))
        return tokens(tf.strings.reduce_join(in_order, axis=1))


def _table(content: dict[str, str] | dict[str, int], default: str | int) -> tf.lookup.StaticHashTable:
    keys, values = tf.constant(list(content)), tf.constant(list(content.values()))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


@cache
def _replacements(lower: bool) -> dict[str, str]:
    blocks = (block for block in _blocks() if plain_character(block, lower) != block)  # Most have nothing to replace.
    pairs = ((character, plain_character(character, lower)) for character in "".join([INVISIBLE, *blocks]))
    return {character: plain for character, plain in pairs if plain != character}


@cache
def _accent_ranks() -> dict[str, int]:
    return {accent: unicodedata.combining(accent) for accent in filter(unicodedata.combining, "".join(_blocks()))}


def _blocks() -> list[str]:
    """All characters that may have another form, in runs of 256."""
    characters = np.arange(LAST_CHANGED + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return [characters[start : start + 256] for start in range(0, len(characters), 256)]
