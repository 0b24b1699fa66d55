"""Cut the same cells out of many lines. Lines that differ only in their digits need just one match."""

import re
from collections.abc import Callable
from operator import getitem, itemgetter

_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_FEWEST_LINES_PER_MASK = 8


def columns(pattern: re.Pattern[str], lines: list[str], any_digit: bool) -> Callable[[int], list[str]] | None:
    """Gives a group of every line, counted from 0. None unless all lines match.

    `any_digit` if the pattern does not tell one digit from another.
    """
    masks = "\n".join(lines).encode().translate(_ZEROS).split(b"\n") if any_digit else []
    samples = dict(zip(masks, lines, strict=False))
    by_mask = 0 < len(samples) <= len(lines) / _FEWEST_LINES_PER_MASK
    tried = list(samples.values()) if by_mask else lines
    matches = list(filter(None, map(pattern.match, tried)))
    if len(matches) < len(tried):
        return None

    def column(at: int) -> list[str]:
        if not by_mask:
            return list(map(itemgetter(at + 1), matches))
        spans = [found.span(at + 1) for found in matches]
        if len(set(spans)) == 1:
            cut = slice(*spans[0])
            return [line[cut] for line in lines]
        cuts = {mask: slice(*span) for mask, span in zip(samples, spans, strict=True)}
        return list(map(getitem, lines, map(cuts.__getitem__, masks)))

    return column
