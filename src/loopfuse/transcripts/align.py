"""Where the replies that were seen last time lie in a list that its owner may have reshaped."""

from itertools import islice

from loopfuse.transcripts.history import History

#: A reply that was seen: its position, and the digests ``said`` and ``context`` of `History`.
Seen = tuple[int, int, int]

#: How many of the latest replies are remembered.
REMEMBERED = 32
_MAX_SLIDE = 256


def align(history: History, seen: tuple[Seen, ...]) -> tuple[tuple[Seen, ...], bool]:
    """The seen replies at their new positions, and whether the latest is still among them."""
    latest = seen[-1][0]
    nearest = min(latest, history.length - 1)
    for position in range(nearest, max(-1, nearest - _MAX_SLIDE), -1):
        if kept := _slid(history, seen, latest - position):
            return kept, True
    return _common(history, seen)


def _slid(history: History, seen: tuple[Seen, ...], shift: int) -> tuple[Seen, ...]:
    """The replies left if the list has only grown and lost ``shift`` messages before them.

    Three are compared. The latest alone would also fit a loop that slid by one round, which the
    last reply that differs from it, or else the oldest, gives away.
    """
    last = len(seen) - 1
    if not _fits(history, seen, last, shift):
        return ()
    oldest = 0
    while shift and history.said(seen[oldest][0] - shift) is None:
        oldest += 1
    if oldest and next(history.replies_before(seen[oldest][0] - shift), None) is not None:
        return ()
    other = last
    while other > oldest and seen[other][1:] == seen[last][1:]:
        other -= 1
    if not (_fits(history, seen, other, shift) and _fits(history, seen, oldest, shift)):
        return ()
    return tuple((n - shift, said, rest) for n, said, rest in seen[oldest:]) if shift else seen


def _fits(history: History, seen: tuple[Seen, ...], index: int, shift: int) -> bool:
    position, said, context = seen[index]
    position -= shift
    if history.said(position) != said:
        return False
    later = [entry[2] for entry in seen[index + 1 :] if entry[1] == said]
    if not later or (now := history.context(position)) == context:
        return True
    # Results get edited. But if this one has become that of a later repeat, the list has slid.
    return now not in later


def _common(history: History, seen: tuple[Seen, ...]) -> tuple[tuple[Seen, ...], bool]:
    """After any other edit: the shortest start of the list that holds most of the seen replies."""
    where: dict[int | None, int] = {}
    for index, (_, said, _) in enumerate(seen):
        where[said] = where.get(said, 0) | 1 << index
    everything = (1 << len(seen)) - 1
    replies = history.replies_before(history.length)
    while chunk := sorted(islice(replies, REMEMBERED)):
        # The longest common subsequence, bit-parallel (Hyyrö, 2004): each zero bit is a match.
        row, matches, end = everything, 0, 0
        for count, position in enumerate(chunk, 1):
            hits = row & where.get(history.said(position), 0)
            row = ((row + hits) | (row - hits)) & everything
            if (now := len(seen) - row.bit_count()) > matches:
                matches, end = now, count
        if matches:
            kept = remember(history, chunk[:end])
            return kept, kept[-1][1] == seen[-1][1]
    return (), False


def remember(history: History, positions: list[int] | range) -> tuple[Seen, ...]:
    """The latest replies among these positions."""
    replies = [(n, said) for n in positions if (said := history.said(n)) is not None]
    return tuple([(n, said, history.context(n)) for n, said in replies[-REMEMBERED:]])
