"""A ring buffer of vectors in a FAISS index, searched by cosine."""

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
        return self.put(self._added, key, vector)

    def put(self, number: int, key: int, vector: Vector) -> int:
        """Store a vector under its sequence number, counted from 0, and return its slot."""
        slot = number % self._size
        while len(self.keys) <= slot:
            self._index.add(vector[None])
            self.keys.append(key)
        self._rows()[slot] = vector
        self.keys[slot] = key
        self._added = max(self._added, number + 1)
        return slot

    def slot(self, slot: int) -> tuple[int, int, Vector]:
        """A slot's sequence number, key and vector, as ``put`` takes them."""
        number = self._added - 1 - (self._added - 1 - slot) % self._size
        return number, self.keys[slot], self._index.reconstruct(slot)

    def vector(self, key: int) -> Vector:
        return self.slot(self.keys.index(key))[2]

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
