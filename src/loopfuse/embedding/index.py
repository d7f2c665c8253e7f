"""A ring buffer of vectors in a FAISS index, searched by cosine."""

from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]


class RollingIndex:
    """Holds up to ``size`` unit vectors; each new one overwrites the oldest."""

    def __init__(self, dimension: int, size: int) -> None:
        import faiss

        self._faiss = faiss
        self._index = faiss.IndexFlatIP(dimension)
        self.dimension = dimension
        self._size = size
        self._added = 0
        self._slots: list[int] = []
        """The slot of each row of the FAISS index, in the order in which they were written."""
        self.keys: list[int] = []
        """The key in each slot."""

    def __contains__(self, key: int) -> bool:
        return key in self.keys

    def add(self, key: int, vector: Vector) -> int:
        """Store a vector, and return its slot."""
        return self.put(self._added, key, vector)

    def put(self, number: int, key: int, vector: Vector) -> int:
        """Store a vector under its sequence number, counted from 0, and return its slot."""
        slot = number % self._size
        if slot < len(self.keys):
            row = self._slots.index(slot)
            self._index.remove_ids(self._faiss.IDSelectorRange(row, row + 1))
            self._index.add(vector[None])
            self._slots.append(self._slots.pop(row))
            self.keys[slot] = key
        while len(self.keys) <= slot:  # Stored slots may be loaded in any order.
            self._index.add(vector[None])
            self._slots.append(len(self.keys))
            self.keys.append(key)
        self._added = max(self._added, number + 1)
        return slot

    def slot(self, slot: int) -> tuple[int, int, Vector]:
        """A slot's sequence number, key and vector, as ``put`` takes them."""
        number = self._added - 1 - (self._added - 1 - slot) % self._size
        return number, self.keys[slot], self._index.reconstruct(self._slots.index(slot))

    def vector(self, key: int) -> Vector:
        return self.slot(self.keys.index(key))[2]

    def search(self, vector: Vector) -> dict[int, float]:
        """The cosine of a unit vector with every stored one, by key, highest first."""
        if not self.keys:
            return {}
        # ``Index.search`` enters an OpenMP region even for one query, which can abort a process
        # that has a second OpenMP runtime, such as torch's. These calls stay on this thread.
        count, pointer = len(self.keys), self._faiss.swig_ptr
        query = np.ascontiguousarray(vector, np.float32).reshape(self.dimension)
        rows, cosines = self._index.reconstruct_n(0, count), np.empty(count, np.float32)
        self._faiss.fvec_inner_products_ny(
            pointer(cosines), pointer(query), pointer(rows), self.dimension, count
        )
        found = zip([self.keys[slot] for slot in self._slots], cosines.tolist(), strict=True)
        return dict(sorted(found, key=itemgetter(1), reverse=True))
