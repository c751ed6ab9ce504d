"""What a model predicts: its task, its classes, and how labels become numbers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fm_keras.core.errors import InputError
from fm_keras.core.tasks import TASKS
from fm_keras.core.warnings import warn
from fm_keras.features.parsing.values import NO_NUMBER, is_null, matches, numbers, read_numbers, tokens
from fm_keras.io.cells import Cells
from fm_keras.io.files import Chunk
from fm_keras.io.sparse_rows import SparseRows
from fm_keras.targets.label_cells import LabelCells, amounts, array_cells, optional_cells
from fm_keras.targets.labels import (
    NO,
    YES,
    Label,
    LabelCounts,
    are_synonyms,
    are_yes_and_no,
    merged,
    normalized,
    positions_in,
    positive_by_name,
    texts_of,
    yes_or_no,
)

USUAL_LABELS = ("label", "click", "clicked", "target", "rating", "y")
MISSING_LABEL = "is a missing label (NaN). Fill it in, or drop the row."


@dataclass(frozen=True)
class Target:
    """How labels become numbers, and which columns hold them in a table.

    A label becomes its position in `classes`, which are as the data spelled them. So of two classes, the
    second is the positive one. Without classes, labels are 0 and 1, or words such as yes and no, or rates.
    """

    task: str = "binary"
    classes: Sequence[str] | None = None
    label: str | None = None
    weight: str | None = None
    impressions: str | None = None  # with these, the label counts clicks

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"task must be 'binary' or 'regression', not {self.task!r}.")

    @property
    def has_classes(self) -> bool:
        """Whether the task is classification, and not regression."""
        return TASKS[self.task].predicts_classes

    @property
    def each(self) -> list[Target]:
        """The target of each label, which for a single label is this one alone."""
        return [self]

    @property
    def names(self) -> list[str]:
        """The names of the labels of a multi-label target. The list is empty for a single label."""
        return []

    @property
    def is_multi_label(self) -> bool:
        """Whether there are several labels, such as a click and a purchase."""
        return False

    @property
    def is_funnel(self) -> bool:
        """Whether there are several labels, each of which can only happen where the one before it did."""
        return False

    @property
    def columns(self) -> list[str]:
        """The names of the columns that hold labels, weights and impressions."""
        return [name for name in (self.label, self.weight, self.impressions) if name]

    @property
    def class_names(self) -> list[str]:
        """The names of the negative and the positive class, or of all of several. Regression has none."""
        return list(self.classes or ("0", "1")) if self.has_classes else []

    @property
    def positive(self) -> str | None:
        """The class whose probability is the score."""
        return self.class_names[1] if len(self.class_names) == 2 else None

    def by_name(self, values: Sequence[Any]) -> Any:
        """One value for each label as users get them: a single label's alone, and those of several in a dict."""
        return dict(zip(self.names, values, strict=True)) if self.is_multi_label else values[0]

    def with_columns(self, other: Target) -> Target:
        """This target with the columns that `other` names, where it names any."""
        if other.names and not self.names:
            raise InputError(f"The model predicts one label, not several: {', '.join(other.names)}")
        return replace(
            self,
            label=other.label or self.label,
            weight=other.weight or self.weight,
            impressions=other.impressions or self.impressions,
        )

    def in_columns(self, columns: Target) -> Target:
        """A target with this task and these classes, and exactly the columns of the other."""
        return replace(columns, task=self.task, classes=self.classes)

    def found_in(self, chunk: Chunk, features: Collection[str] = ()) -> Target:
        """This target, with the column that has a usual name for a label if it names none. `features` are no labels."""
        if self.label is not None or isinstance(chunk, SparseRows):
            return self
        found = {chunk.find(name) for name in USUAL_LABELS} - {chunk.find(name) for name in features} - {None}
        return replace(self, label=found.pop()) if len(found) == 1 else self

    def inferred(
        self, counts: LabelCounts, task: str | None, positive: Any = None, allows_several: bool = False
    ) -> Target:
        """This target with the task and the classes that suit the labels. `task` and `positive` are the user's."""
        labels = counts.labels()
        if task == "regression" or (task is None and not self.impressions and _are_amounts(labels)):
            if positive is not None:
                raise InputError(f"{self._subject} holds numbers to predict, so {positive!r} cannot be a class.")
            return replace(self, task="regression")
        if self.impressions or (task == "binary" and _are_rates(labels)):
            return replace(self, task=task or "binary").with_positive(positive)

        labels = _without_synonyms(labels, allows_several)
        texts = [label.text for label in labels]
        if not labels:
            raise InputError(f"{self._subject} is missing in every row, so there is nothing to learn.")
        if len(labels) == 1:
            raise InputError(f"{self._subject} has only one class, {texts[0]}, so there is nothing to learn.")
        if len(labels) == 2:
            rarer = min(reversed(labels), key=lambda label: label.weight)
            by_rule = positive_by_name(*texts) or rarer.text
            positive = by_rule if positive is None else positive
        elif allows_several:
            self._check_several(counts)
        else:
            raise InputError(
                f"{self._subject} has more than two classes ({', '.join(texts[:6])}). "
                "For numbers use the task 'regression'; for several classes the task 'classes', on this label alone."
            )
        return replace(self, task=task or "binary", classes=texts).with_positive(positive)

    def each_inferred(self, counts: Sequence[LabelCounts], task: str | None, positive: Any = None) -> Target:
        """This target with each label's task and classes. Words, or the task `classes`, allow over two classes."""
        are_words = not np.isfinite(read_numbers(texts_of(counts[0].labels()))[0]).any()
        allows_several = task == "classes" or (task is None and are_words)
        return self.inferred(counts[0], "binary" if task == "classes" else task, positive, allows_several)

    def spelled_as(self, cells: LabelCells) -> Target:
        """This target with labels such as No and Yes or -1 and 1 as its classes, if it has no classes yet."""
        if self.classes or not self.has_classes or len(cells.labels.distinct) > 3:  # one may be missing
            return self
        counts = LabelCounts(from_files=False)
        counts.add(cells.labels, np.ones(len(cells.labels)))
        spelling = {yes_or_no(label.text): label.text for label in counts.labels()}
        is_yes_or_no = set(spelling) == {False, True} and len(counts.labels()) == 2
        return replace(self, classes=[spelling[False], spelling[True]]) if is_yes_or_no else self

    def with_positive(self, positive: Any) -> Target:
        """This target with that label, in any of its spellings, as the positive class. None changes nothing."""
        if positive is None:
            return self
        if len(self.class_names) != 2:
            raise InputError(f"The positive class {positive!r} can only be chosen where there are two classes.")
        first, second = self.class_names
        (position,) = positions_in(self.class_names, [positive])
        if np.isnan(position):
            raise InputError(f"The positive class {positive!r} is not a label. Choose {first!r} or {second!r}.")
        return self if position == 1 else replace(self, classes=[second, first])

    def check_positive(self, positive: Any) -> None:
        """Refuse a choice of the positive class that contradicts a trained model's."""
        if self.with_positive(positive).positive != self.positive:
            raise InputError(f"The model scores {self.positive!r}. To score {positive!r}, train a new one.")

    def label_cells(self, chunk: Chunk) -> Cells:
        if isinstance(chunk, SparseRows) and chunk.labels is not None:
            return Cells.of("label", chunk.labels, chunk.locate)
        if isinstance(chunk, SparseRows) or self.label is None:
            advice = "" if isinstance(chunk, SparseRows) else chunk.header_advice()
            message = f"{chunk.source} needs labels: name the label column, with --label or as y. {advice}"
            raise InputError(message.strip())
        return chunk.cells(self.label)

    def cells(self, chunk: Chunk, y: Any = None, weights: Any = None, impressions: Any = None) -> LabelCells:
        """A chunk's labels, weights and impressions: the arrays that are given, and the rest from its columns."""
        labels = self.label_cells(chunk) if y is None else array_cells("y", y)
        if len(labels.index) != len(chunk):
            raise InputError(f"X has {len(chunk)} rows, but y has {len(labels.index)}.")
        return LabelCells(
            labels,
            optional_cells(chunk, self.weight, "sample_weight", weights),
            optional_cells(chunk, self.impressions, "impressions", impressions),
        )

    def read(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Each row's target and weight, as two arrays, from a chunk's own columns."""
        return self.read_cells(self.cells(chunk))

    def array_cells(self, y: Any, weights: Any = None) -> LabelCells:
        """The labels and weights in these arrays, as they were written."""
        first, *others = self._label_cells(y)
        weight_cells = None if weights is None else array_cells("sample_weight", weights, len(first))
        return LabelCells(first, weight_cells, others=tuple(others))

    def is_missing(self, labels: Cells) -> np.ndarray:
        """A mask of the distinct labels that are missing. A class that is named NA is not."""
        is_missing = _is_missing(tokens(labels.distinct))
        if self.has_classes and is_missing.any():
            return is_missing & np.isnan(positions_in(self.class_names, labels.distinct.to_pylist()))
        return is_missing

    def read_cells(
        self, cells: LabelCells, class_weight: Mapping[int, float] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's target and weight, as two arrays. `class_weight` knows a class by its position."""
        weights = cells.row_weights()
        if cells.impressions is None:
            targets = self._targets(cells.labels)[cells.labels.index]
        else:
            shown = amounts(cells.impressions)
            targets, weights = self._click_rates(cells.labels, shown), weights * shown
        if not class_weight:
            return targets, weights
        if len(self.class_names) == 2:
            return weigh_classes(targets, weights, class_weight)
        by_position = np.array([class_weight.get(position, 1.0) for position in range(len(self.class_names))])
        return targets, weights * by_position[targets.astype(int)]

    @property
    def _subject(self) -> str:
        return f"Column {self.label!r}" if self.label else "The label"

    @property
    def _takes_rates(self) -> bool:
        return len(self.class_names) == 2 and are_yes_and_no(self.class_names)

    def _label_cells(self, y: Any) -> list[Cells]:
        """The cells of each label in `y`."""
        return [array_cells("y", y)]

    def _check_several(self, counts: LabelCounts) -> None:
        labels = counts.labels()
        values = read_numbers(texts_of(labels))[0]
        if counts.is_full or (np.isfinite(values).all() and (values % 1 != 0).any()):
            raise InputError(f"{self._subject} holds continuous numbers or ids, not classes. Use fk.FMRegressor.")
        kept = [label.text for label in labels]
        for spelling in counts.spellings():
            if spelling.text not in kept:
                (position,) = positions_in(kept, [spelling.text])
                warn(f"The labels {spelling.text!r} and {kept[int(position)]!r} are read as one class.")

    def _click_rates(self, labels: Cells, shown: np.ndarray) -> np.ndarray:
        clicks = amounts(labels)
        if (clicks > shown).any():
            raise InputError(f"{labels.locate(int((clicks > shown).argmax()))} has more clicks than impressions.")
        rates = np.divide(clicks, shown, out=np.zeros(len(shown)), where=shown > 0)
        return self._positive_share(rates)

    def _positive_share(self, yes_share: np.ndarray) -> np.ndarray:
        scores_no = self._takes_rates and not yes_or_no(self.class_names[1])
        return 1 - yes_share if scores_no else yes_share

    def _targets(self, labels: Cells) -> np.ndarray:
        """A number for each distinct label."""
        if self.has_classes and not self._takes_rates:
            positions = positions_in(self.class_names, labels.distinct.to_pylist())
            if np.isnan(positions).any():
                labels.refuse(self.is_missing(labels), MISSING_LABEL)
                labels.refuse(np.isnan(positions), self._not_a_class())
            return positions
        text = tokens(labels.distinct)
        labels.refuse(_is_missing(text), MISSING_LABEL)
        if not self.has_classes:
            return numbers(labels)
        shares = _yes_shares(text)
        labels.refuse(~((shares >= 0) & (shares <= 1)), self._not_a_class())
        return self._positive_share(shares)

    def _not_a_class(self) -> str:
        if not self.classes:
            return (
                "is not a binary label (0/1, -1/1, yes/no, true/false) or a rate. For named classes, pass "
                "y == the positive one, or use fk.FMClassifier. For ratings use task='regression'."
            )
        if len(self.classes) == 2:
            return f"is neither {self.classes[0]!r} nor {self.classes[1]!r}."
        return f"is not one of the classes {', '.join(self.classes[:20])}."


def weigh_classes(
    targets: np.ndarray, weights: np.ndarray, class_weight: Mapping[int, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The targets and the weights after class weights. A rate stands for both classes together, so it shifts."""
    if not set(class_weight) <= {0, 1} or min(class_weight.values(), default=0) < 0:
        raise InputError(f"class_weight must give weights of 0 or more to the classes 0 and 1, not {class_weight}.")
    positive = targets * class_weight.get(1, 1.0)
    both = positive + (1 - targets) * class_weight.get(0, 1.0)
    return np.divide(positive, both, out=np.zeros(len(both)), where=both > 0), weights * both


def warn_of_unsure_negatives(target: Target, counts: LabelCounts) -> None:
    """For down-sampled rows, warn if the class taken as positive may be the rarer only by that sampling."""
    labels = counts.labels()
    if target.positive is None or len(labels) != 2 or positive_by_name(*target.class_names):
        return
    rarer, commoner = sorted(label.weight for label in labels)
    if rarer > commoner / 2:
        warn(
            f"The negative rate is taken to be that of {target.class_names[0]!r}, the commoner label. "
            "Name the positive class, with --positive or positive=, to be sure."
        )


def _are_amounts(labels: Sequence[Label]) -> bool:
    """Whether these are mostly numbers, and more than the spellings of two classes."""
    if len(labels) <= 2:
        return False
    if {"-1", "0", "1"} <= {normalized(label.text) for label in labels}:
        return True
    values = _yes_shares(texts_of(labels))
    finite = values[np.isfinite(values)]
    return len(finite) > len(values) / 2 and not np.isin(finite, (0, 1)).all()


def _are_rates(labels: Sequence[Label]) -> bool:
    shares = _yes_shares(texts_of(labels))
    return bool(((shares >= 0) & (shares <= 1)).all() and (shares % 1 > 0).any())


def _without_synonyms(labels: list[Label], allows_several: bool) -> list[Label]:
    """The labels with 1, yes and true as one, and their opposites as another, if there are no others."""
    answers = [yes_or_no(label.text) for label in labels]
    if None in answers:
        return labels
    groups = [[label.text for label in labels if yes_or_no(label.text) is answer] for answer in set(answers)]
    must_be_two = len(labels) > 2 and not allows_several
    return merged(labels, answers) if must_be_two or all(map(are_synonyms, groups)) else labels


def _is_missing(text: pa.Array) -> np.ndarray:
    return is_null(text) | matches(text, NO_NUMBER)


def _yes_shares(text: pa.Array) -> np.ndarray:
    """1 for yes, 0 for no, a number as itself, and NaN for the rest."""
    words = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    shares = read_numbers(words)[0].copy()
    shares[pc.is_in(words, pa.array(YES)).to_numpy(zero_copy_only=False)] = 1
    shares[pc.is_in(words, pa.array(NO)).to_numpy(zero_copy_only=False) | (shares == -1)] = 0
    return shares
