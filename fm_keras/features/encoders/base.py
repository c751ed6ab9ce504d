"""What a model needs from its encoder, whichever kind of input it takes."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from fm_keras.core.entries import Entries
from fm_keras.features.encoders.groups import FeatureGroup, PriorGroups


class Encoder(ABC):
    """The interface of all encoders, which turn raw rows into entries of a field, a feature id and a value."""

    kinds: ClassVar[dict[str, type["Encoder"]]] = {}
    kind: ClassVar[str]
    fitted_rows: int | None = None  # how many it has been fitted on, if it knows

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Encoder.kinds.setdefault(cls.kind, cls)

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The number of features, each of which has its own weights in a model."""

    @property
    @abstractmethod
    def field_names(self) -> list[str]:
        """The name of each field, in the order of their numbers."""

    @abstractmethod
    def entries(self, rows: Any) -> Entries:
        """Encode one batch of rows that is in memory.

        Args:
            rows: Rows of the kind that the encoder was made for.

        Returns:
            The field, the feature id and the value of each entry of each row.
        """

    @abstractmethod
    def fields_of(self, ids: np.ndarray) -> np.ndarray:
        """Find the field that each of some features belongs to.

        Args:
            ids: Feature ids.

        Returns:
            For each id, its field's position in `field_names`.
        """

    @abstractmethod
    def features(self) -> pd.DataFrame:
        """Say what each feature stands for.

        Returns:
            A frame with a row for each feature id, which gives its `column` and its `value`.
        """

    @abstractmethod
    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        """Add the values that are new in further training data. This encoder stays as it is.

        Args:
            chunks: The new rows, as `Files.chunks` yields them.

        Returns:
            The larger encoder, and an array with the new id of every old feature.
        """

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _from_state(cls, state: dict[str, Any]) -> Self: ...

    @property
    def n_fields(self) -> int:
        """The number of fields."""
        return len(self.field_names)

    @property
    def column_names(self) -> list[str]:
        """The names of the fields that the input has. Any other fields follow these, and are made from them."""
        return self.field_names

    def reserved_ids(self) -> list[int]:
        """List the features that training may never see, such as those for missing values.

        Returns:
            Their ids. Their vectors start at zero, so that they add no noise.
        """
        return []

    def rare_ids(self) -> list[int]:
        """List the features that stand for any rare or unseen value.

        Returns:
            Their ids, one for each field that has a vocabulary.
        """
        return []

    def prior_groups(self) -> PriorGroups:
        """Divide the features into the sets that share the strength of their prior.

        Returns:
            The names of the sets, which `Penalty.prior_scales` takes, and the set of each feature.
        """
        return PriorGroups(self.field_names, self.fields_of(np.arange(self.n_features)))

    def groups(self) -> list[FeatureGroup]:
        """Divide the features into feature groups, such as a column's values or its quantile buckets.

        Returns:
            The groups in the order of their ids. For sparse rows, each field is one.
        """
        fields = self.fields_of(np.arange(self.n_features))
        each = [(name, field, np.flatnonzero(fields == field)) for field, name in enumerate(self.field_names)]
        return [FeatureGroup(*group) for group in each if len(group[2])]

    def histories(self) -> dict[int, int]:
        """Find the fields that list earlier values of another field.

        Returns:
            For the number of each such field, the number of the field whose features it shares.
        """
        return {}

    def to_json(self) -> str:
        """Write the fitted encoder as a saved model holds it.

        Returns:
            JSON text, which `from_json` reads.
        """
        return self._as_json(self._state())

    def fingerprint(self) -> str:
        """Take a hash of all that decides a row's entries.

        Returns:
            16 hexadecimal digits, which two encoders share only if they encode alike.
        """
        return hashlib.sha256(self._as_json(self._coding()).encode()).hexdigest()[:16]

    @staticmethod
    def from_json(text: str) -> "Encoder":
        """Read a fitted encoder.

        Args:
            text: What `to_json` wrote.

        Returns:
            An encoder of the kind that was written.
        """
        state = json.loads(text)
        return Encoder.kinds[state.pop("kind")]._from_state(state)

    def _coding(self) -> dict[str, Any]:
        """The part of the state that decides a row's entries, and so the fingerprint."""
        return self._state()

    def _as_json(self, state: dict[str, Any]) -> str:
        return json.dumps({"kind": self.kind, **state}, default=lambda scalar: scalar.item())
