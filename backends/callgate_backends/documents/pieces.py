"""A text is cut where its own content says, so that an edit changes the pieces around it and no others."""

import re
from collections.abc import Iterable, Sequence
from zlib import crc32

PAGE_CHARS = 20_000
_SHORTEST, _LONGEST = 2000, 8000
_LOOKED_AT = 32  # characters before a possible cut

# The ends of paragraphs, of sentences and of words. A page ends where a piece does.
_ENDS = [re.compile(pattern) for pattern in (r"\n\s*\n|\n", r"[.!?]\s+|[。\uff01\uff1f]+", r"\s+")]


def cut(text: str) -> list[str]:
    pieces, start = [], 0
    while start < len(text):
        stop = _end_of_piece(text, start)
        pieces.append(text[start:stop])
        start = stop
    return pieces


def _end_of_piece(text: str, start: int) -> int:
    if len(text) - start <= _LONGEST:
        return len(text)
    for ends in _ENDS:
        if places := [found.end() for found in ends.finditer(text, start + _SHORTEST, start + _LONGEST)]:
            # Windows that overlap tend to share their least, so the cuts fall into step again after an edit.
            return min(reversed(places), key=lambda place: crc32(text[place - _LOOKED_AT : place].encode()))
    return start + _LONGEST


def pages_of(lengths: Iterable[int]) -> Sequence[slice]:
    """Which pieces each page has. An empty text has one page."""
    pages, room = [slice(0, 0)], PAGE_CHARS
    for index, length in enumerate(lengths):
        if length > room:
            pages.append(slice(index, index))
            room = PAGE_CHARS
        pages[-1] = slice(pages[-1].start, index + 1)
        room -= length
    return pages
