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
    """Turns raw rows into entries."""

    kinds: ClassVar[dict[str, type["Encoder"]]] = {}
    kind: ClassVar[str]
    fitted_rows: int | None = None  # how many it has been fitted on, if it knows

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Encoder.kinds.setdefault(cls.kind, cls)

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def field_names(self) -> list[str]: ...

    @abstractmethod
    def entries(self, rows: Any) -> Entries:
        """The entries of one in-memory batch of rows."""

    @abstractmethod
    def fields_of(self, ids: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def features(self) -> pd.DataFrame:
        """The `column` and `value` that each feature id stands for."""

    @abstractmethod
    def extended(self, chunks: Iterable[Any]) -> tuple[Self, np.ndarray]:
        """An encoder that also knows the new values in `chunks`, and the new id of every old feature."""

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _from_state(cls, state: dict[str, Any]) -> Self: ...

    @property
    def n_fields(self) -> int:
        return len(self.field_names)

    @property
    def column_names(self) -> list[str]:
        """The fields that the input has. Any others come after them, and are made from these."""
        return self.field_names

    def reserved_ids(self) -> list[int]:
        """Features that training may never see. Their vectors start at zero, so they add no noise."""
        return []

    def rare_ids(self) -> list[int]:
        """The features that stand for any rare or unseen value."""
        return []

    def prior_groups(self) -> PriorGroups:
        """Unless a subclass knows better, each field is one."""
        return PriorGroups(self.field_names, self.fields_of(np.arange(self.n_features)))

    def groups(self) -> list[FeatureGroup]:
        """Its feature groups, in the order of their ids. Unless a subclass knows better, each field is one."""
        fields = self.fields_of(np.arange(self.n_features))
        each = [(name, field, np.flatnonzero(fields == field)) for field, name in enumerate(self.field_names)]
        return [FeatureGroup(*group) for group in each if len(group[2])]

    def histories(self) -> dict[int, int]:
        """For each field that is a history, the field whose features it shares."""
        return {}

    def to_json(self) -> str:
        return self._as_json(self._state())

    def fingerprint(self) -> str:
        return hashlib.sha256(self._as_json(self._coding()).encode()).hexdigest()[:16]

    @staticmethod
    def from_json(text: str) -> "Encoder":
        state = json.loads(text)
        return Encoder.kinds[state.pop("kind")]._from_state(state)

    def _coding(self) -> dict[str, Any]:
        """The part of the state that decides a row's entries, and so the fingerprint."""
        return self._state()

    def _as_json(self, state: dict[str, Any]) -> str:
        return json.dumps({"kind": self.kind, **state}, default=lambda scalar: scalar.item())
