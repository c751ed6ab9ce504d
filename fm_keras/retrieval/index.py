"""Largest dot products, through Faiss."""

from typing import Any

import numpy as np

from fm_keras.core.errors import InputError, require

KINDS = ("exact", "ivf", "hnsw")
FEWEST_FOR_IVF = 2000


class Index:
    """`depth` is how many lists IVF scans, or how many candidates HNSW keeps."""

    def __init__(self, faiss_index: Any, depth: int | None = None) -> None:
        self._faiss, self._index, self.depth = require("faiss", "recall"), faiss_index, depth

    @staticmethod
    def build(vectors: np.ndarray, kind: str, depth: int | None) -> "Index":
        faiss = require("faiss", "recall")
        if kind not in KINDS:
            raise InputError(f"index must be one of {KINDS}, not {kind!r}.")
        is_ivf = kind == "ivf" and len(vectors) >= FEWEST_FOR_IVF
        layout = f"IVF{int(len(vectors) ** 0.5)},Flat" if is_ivf else "HNSW32" if kind == "hnsw" else "Flat"
        index = faiss.index_factory(vectors.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        if is_ivf:
            index.cp.max_points_per_centroid = 64
            index.train(vectors)
        index.add(vectors)
        return Index(index, depth)

    @staticmethod
    def from_bytes(data: np.ndarray, depth: int | None) -> "Index":
        return Index(require("faiss", "recall").deserialize_index(data), depth)

    def __len__(self) -> int:
        return self._index.ntotal

    @property
    def is_exact(self) -> bool:
        """Whether it scores every item, as an IVF of few items does too."""
        return not (hasattr(self._index, "nlist") or hasattr(self._index, "hnsw"))

    def to_bytes(self) -> np.ndarray:
        return self._faiss.serialize_index(self._index)

    def add(self, vectors: np.ndarray) -> None:
        self._index.add(vectors)

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Products and positions, best first. The position is -1 where fewer than k were found."""
        settings = None
        if hasattr(self._index, "nlist"):
            lists = self._index.nlist
            enough = 4 * k * lists // self._index.ntotal
            settings = self._faiss.SearchParametersIVF(nprobe=max(self.depth or max(lists // 8, 16), enough))
        elif hasattr(self._index, "hnsw"):
            settings = self._faiss.SearchParametersHNSW(efSearch=max(self.depth or 256, 2 * k))
        return self._index.search(queries, k, params=settings)
