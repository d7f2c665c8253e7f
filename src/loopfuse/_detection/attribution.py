"""Which signals keep a step's chance low."""

from loopfuse._detection.measurement import ALL_SIGNALS, directions, shipped_scorer
from loopfuse._detection.scorer import PREFIXES, Inputs

_LEAST_GAIN = 0.03


def holding_down(forest: str, inputs: Inputs, most: int = 3) -> list[str]:
    """The signals of progress without which the chance would be highest, with their values.

    If none matters, then the signals of a loop that are missed most.
    """
    chance, direction = shipped_scorer()[forest], directions()
    table, actual = inputs.reshape(len(PREFIXES), -1), chance(inputs)
    gains: dict[int, list[tuple[float, str]]] = {-1: [], 0: [], 1: []}
    for column, name in enumerate(ALL_SIGNALS[: table.shape[1]]):
        changed = table.copy()
        changed[:, column] = 0 if direction[name] < 0 else table[:, column].clip(min=1)
        if (gain := chance(changed.ravel()) - actual) >= _LEAST_GAIN:
            label = f"{'low ' * (direction[name] > 0)}{name} {table[0, column]:.2g}"
            gains[direction[name]].append((gain, label))
    return [label for _, label in sorted(gains[-1] or gains[1], reverse=True)[:most]]
