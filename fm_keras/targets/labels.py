"""The classes behind a column of labels: how each is written, and which of two is the positive one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from fm_keras.features.parsing.values import NO_NUMBER, PLAIN_NUMBER
from fm_keras.io.cells import Cells

YES = ("1", "true", "yes", "y", "t", "是")
NO = ("0", "-1", "false", "no", "n", "f", "否")
NEGATIONS = "not no non never didnot didnt doesnot isnot without un in im ir il dis 未 不 不是 没 没有 无 非".split()
AFFIRMATIONS = ("", "is", "has", "with", "已", "有", "是")
MOST_SPELLINGS = 10_000  # a column with more holds numbers or ids, and these are enough to tell


@dataclass(frozen=True)
class Label:
    """One class, or one spelling of it."""

    value: Any  # as the data has it: a string, a number or a boolean
    weight: float  # of all its rows

    @property
    def text(self) -> str:
        return written(self.value)


class LabelCounts:
    """The spellings in a column of labels, with their weights.

    With `from_files`, words such as `NA` stand for a missing label. In memory they are labels like any other.
    """

    def __init__(self, from_files: bool = False) -> None:
        self._from_files = from_files
        self._weights: dict[Any, float] = {}

    @property
    def is_full(self) -> bool:
        return len(self._weights) >= MOST_SPELLINGS

    def add(self, cells: Cells, row_weights: np.ndarray) -> None:
        if self.is_full:
            return
        weights = np.bincount(cells.index, row_weights, len(cells.distinct))
        present = np.flatnonzero(weights)[:MOST_SPELLINGS]
        for value, weight in zip(cells.distinct.take(present).to_pylist(), weights[present].tolist(), strict=True):
            if not self._is_missing(value):
                self._weights[value] = self._weights.get(value, 0.0) + weight

    def limited_to(self, values: Iterable[Any]) -> "LabelCounts":
        """The counts of exactly these labels, whether they were seen or not."""
        seen = {normalized(label.text): label.weight for label in self.labels()}
        limited = LabelCounts()
        limited._weights = {value: seen.get(normalized(written(value)), 0.0) for value in values}
        return limited

    def spellings(self) -> list[Label]:
        return [Label(value, weight) for value, weight in self._weights.items()]

    def labels(self) -> list[Label]:
        """One label for each class, in its commonest spelling. Case, spaces and a number's form make no new class."""
        spellings = self.spellings()
        return merged(spellings, [normalized(label.text) for label in spellings])

    def _is_missing(self, value: Any) -> bool:
        text = "" if value is None or value != value else written(value)
        return not text or (self._from_files and re.match(NO_NUMBER, text) is not None)


def written(value: Any) -> str:
    """A label as text. A whole number has no decimals, since it may have become a float on the way."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def normalized(text: str) -> str:
    """The text that all spellings of a label share.

    >>> normalized(" Spam"), normalized("+1.0")
    ('spam', '1')
    """
    folded = unicodedata.normalize("NFKC", text).strip().casefold()
    if not is_number(folded):
        return folded
    number = Decimal(folded)
    is_plain_whole = number.is_finite() and number.adjusted() < 40 and number == number.to_integral_value()
    return str(int(number)) if is_plain_whole else repr(float(number))


def is_number(text: str) -> bool:
    return re.match(PLAIN_NUMBER, text) is not None


def yes_or_no(text: str) -> bool | None:
    """True for 1, true and yes; False for 0, -1, false and no; None for any other label."""
    word = normalized(text)
    return word in YES if word in YES + NO else None


def are_yes_and_no(texts: Iterable[str]) -> bool:
    return {yes_or_no(text) for text in texts} == {True, False}


def are_synonyms(texts: Sequence[str]) -> bool:
    """Whether these all say yes, or all say no. Two numbers, or two letters such as F and N, name different things."""
    numbers = sum(is_number(text) for text in texts)
    letters = sum(len(text) == 1 and text.isascii() and text.isalpha() for text in texts)
    return {yes_or_no(text) for text in texts} in ({True}, {False}) and numbers < 2 and letters < 2


def merged(labels: Sequence[Label], keys: Sequence[Any]) -> list[Label]:
    """The labels that share a key as one, spelled as the commonest of them, in sorted order."""
    groups: dict[Any, Label] = {}
    for label, key in sorted(zip(labels, keys, strict=True), key=lambda pair: -pair[0].weight):
        commonest = groups.get(key, replace(label, weight=0.0))
        groups[key] = replace(commonest, weight=commonest.weight + label.weight)
    if all(is_number(label.text) for label in groups.values()):
        return sorted(groups.values(), key=lambda label: Decimal(label.text))
    return sorted(groups.values(), key=lambda label: label.text)


def positions_in(classes: Sequence[str], values: Iterable[Any]) -> np.ndarray:
    """The position of each value among the classes, however it is spelled, or NaN."""
    exact = {name: position for position, name in enumerate(classes)}
    loose = {normalized(name): position for position, name in enumerate(classes)}
    if len(classes) == 2 and are_yes_and_no(classes):
        for position, name in enumerate(classes):
            loose |= dict.fromkeys(YES if yes_or_no(name) else NO, position)

    def position_of(value: Any) -> float:
        if value is None:
            return np.nan
        text = written(value)
        return exact[text] if text in exact else loose.get(normalized(text), np.nan)

    return np.array([position_of(value) for value in values], float)


def positive_by_name(first: str, second: str) -> str | None:
    """The one of two labels that its name shows to be the event, or None if the names do not tell.

    >>> positive_by_name("clicked", "not clicked"), positive_by_name("ham", "spam")
    ('clicked', None)
    """
    for label, other in ((first, second), (second, first)):
        if _negates(other, label):
            return label
        if yes_or_no(other) is False and yes_or_no(label) is not False:
            return label
        if yes_or_no(label) and yes_or_no(other) is None and not is_number(label):  # 1 against 2 is only a code
            return label
    return None


def as_pandas_reads(texts: Sequence[str]) -> np.ndarray:
    """An array of labels from a text file: numbers or booleans if all of them are, and otherwise text."""
    if all(text.lower() in ("true", "false") for text in texts):
        return np.array([text.lower() == "true" for text in texts])
    if all(re.fullmatch(r"[-+]?\d+", text) for text in texts):
        return np.array([int(text) for text in texts])
    if all(is_number(text) for text in texts):
        return np.array([float(text) for text in texts])
    return np.array(texts)


def texts_of(labels: Iterable[Label]) -> pa.Array:
    return pa.array([label.text for label in labels], pa.string())


def _negates(negation: str, label: str) -> bool:
    """Whether the first is the second with a word such as `not` before it, as `no_click` is for `clicked`."""
    for denied in _without_prefix(negation, NEGATIONS):
        for affirmed in _without_prefix(label, AFFIRMATIONS):
            stem, longer = sorted((denied, affirmed), key=len)
            if stem == longer or (len(stem) >= 3 and longer.startswith(stem)):
                return True
    return False


def _without_prefix(label: str, prefixes: Sequence[str]) -> list[str]:
    word = re.sub(r"[\W_]+", "", normalized(label))
    return [word.removeprefix(prefix) for prefix in prefixes if word.startswith(prefix) and word != prefix]
