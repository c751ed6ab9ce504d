"""The users, or the items, that a recommender knows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fm_keras.core.entries import Entries
from fm_keras.features.table_encoder import TableEncoder
from fm_keras.io.table import Table
from fm_keras.retrieval.ids import IdMap, refuse_repeats


@dataclass(frozen=True)
class Entities:
    """Users or items, with their side features.

    Attributes:
        sides: Each one's side features, which may be none, in the order of their numbers.
        encoder: The encoder of the side features, if a table had any.
    """

    id_map: IdMap
    sides: Entries
    encoder: TableEncoder | None = None

    @staticmethod
    def listed_in(table: Table | None, id_column: str, log: Table, ignore: list[str]) -> Entities:
        """The entities in a table of side features, if there is one. Ids are compared as it and the log need."""
        id_map = IdMap.empty_for(one.cells(id_column) for one in (table, log) if one is not None)
        encoder = None
        if table is not None and (unused := other_than_sides(table, id_column, ignore)) != table.names:
            encoder = TableEncoder(ignore=unused, dense_transform="number").fit_chunks([table])
        return Entities(id_map, _no_sides(0), encoder).with_sides(table, id_column)

    def __len__(self) -> int:
        return len(self.id_map)

    @property
    def n_features(self) -> int:
        return self.encoder.n_features if self.encoder else 0

    def with_ids(self, table: Table, id_column: str) -> tuple[Entities, np.ndarray]:
        """A copy that has the column's new ids too, and the number of each row's id."""
        id_map, numbers = self.id_map.extended(table, id_column)
        sides = Entries.stack([self.sides, _no_sides(len(id_map) - len(self))])
        return replace(self, id_map=id_map, sides=sides), numbers

    def with_sides(self, table: Table | None, id_column: str) -> Entities:
        """A copy that has the table's ids too, each with the side features in its row."""
        if table is None:
            return self
        grown, numbers = self.with_ids(table, id_column)
        refuse_repeats(table.cells(id_column), numbers)
        if self.encoder is None:
            return grown
        rows = np.arange(len(grown))
        rows[numbers] = len(grown) + np.arange(len(numbers))
        return replace(grown, sides=Entries.stack([grown.sides, self.encoder.entries(table)]).take(rows))

    def with_values_of(self, table: Table | None) -> tuple[Entities, np.ndarray]:
        """A copy whose encoder knows the table's new values, and the new id of every old feature."""
        if table is None or self.encoder is None:
            return self, np.arange(self.n_features)
        encoder, new_ids = self.encoder.extended([table])
        return replace(self, encoder=encoder, sides=self.sides.with_ids(new_ids[self.sides.ids])), new_ids


def other_than_sides(table: Table, id_column: str, ignore: list[str]) -> list[str]:
    """The names of a table's columns that are no side features, in its own order."""
    unused = {table.find(name) for name in (id_column, *ignore)}
    return [name for name in table.names if name in unused]


def _no_sides(count: int) -> Entries:
    return Entries(np.zeros(count + 1), [], [])
