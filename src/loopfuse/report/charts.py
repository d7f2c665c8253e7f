"""The geometry of the page's charts. The templates turn it into SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

SHADES = 10


@dataclass(frozen=True, slots=True)
class Axis:
    """Maps values from ``low`` to ``high`` onto positions from ``start`` to ``end``."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low or 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, most: int, least_gap: float = 0) -> list[float]:
        """Round values along the axis."""
        rough = max((self.high - self.low) / most, least_gap, 1e-9)
        power = 10 ** math.floor(math.log10(rough))
        gap = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
        first, last = math.ceil(self.low / gap), math.floor(self.high / gap + 1e-9)
        return [round(n * gap, 9) for n in range(first, last + 1)]


def polyline(points: Iterable[tuple[float, float]], x: Axis, y: Axis) -> str:
    return " ".join(f"{x(a):g},{y(b):g}" for a, b in points)


def heat_paths(matrix: NDArray[np.float64], floor: float) -> dict[int, str]:
    """One SVG path for each shade. An element for each cell would make a large page slow."""
    shades = ((matrix - floor) / (1 - floor) * SHADES).clip(0, SHADES - 1).astype(int)
    paths: dict[int, str] = {}
    for y, row in enumerate(shades.tolist()):
        x = 0
        for shade, cells in groupby(row):
            width = len(list(cells))
            paths[shade] = paths.get(shade, "") + f"M{x} {y}h{width}"
            x += width
    return paths


def heat_values(matrix: NDArray[np.float64]) -> str:
    """The cells under the diagonal in hundredths, row by row, for the page's read-out."""
    cells = (100 * matrix[np.tril_indices(len(matrix), -1)]).round().astype(int)
    return ",".join(map(str, cells.tolist()))
