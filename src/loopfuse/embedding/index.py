"""A small rolling FAISS index: the newest vectors, by key."""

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
        self.keys: list[int] = []
        """The key in each slot."""

    def __contains__(self, key: int) -> bool:
        return key in self.keys

    def add(self, key: int, vector: Vector) -> int:
        """Store a vector, and return its slot."""
        slot = self._added % self._size
        self.put(self._added, key, vector)
        return slot

    def put(self, turn: int, key: int, vector: Vector) -> None:
        """Store the vector that was added as number ``turn``, counted from 0."""
        slot = turn % self._size
        while len(self.keys) <= slot:
            self._index.add(vector[None])
            self.keys.append(key)
        self._rows()[slot] = vector
        self.keys[slot] = key
        self._added = max(self._added, turn + 1)

    def slot(self, slot: int) -> tuple[int, int, Vector]:
        """What ``put`` needs to fill this slot in another index."""
        turn = self._added - 1 - (self._added - 1 - slot) % self._size
        return turn, self.keys[slot], self._index.reconstruct(slot)

    def vector(self, key: int) -> Vector:
        vector: Vector = self._index.reconstruct(self.keys.index(key))
        return vector

    def search(self, vector: Vector) -> dict[int, float]:
        """The cosine of a unit vector with every stored one, by key, highest first."""
        if not self.keys:
            return {}
        cosines, slots = self._index.search(vector[None], len(self.keys))
        keys = [self.keys[slot] for slot in slots[0].tolist()]
        return dict(zip(keys, cosines[0].tolist(), strict=True))

    def _rows(self) -> Vector:
        # A view of FAISS's own storage: overwriting a row spares a removal that shifts them all.
        flat: Vector = self._faiss.rev_swig_ptr(
            self._index.get_xb(), len(self.keys) * self.dimension
        )
        return flat.reshape(len(self.keys), -1)
