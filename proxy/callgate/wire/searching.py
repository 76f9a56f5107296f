"""Looks for several strings in one pass, where `in` takes one for each."""

from collections.abc import Callable, Collection

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

_PIECE_BYTES = 2**16  # the library lists every match, so a text that is full of them must not be searched whole


def finder_of(strings: Collection[bytes]) -> Callable[[bytes], bool]:
    """Whether a text holds any of them."""
    if not all(strings):
        return lambda _: True
    # Only for a leftmost match does the library search with vector instructions, and a DFA of long strings is huge.
    matches = BytesAhoCorasick(strings, MatchKind.LeftmostFirst, Implementation.ContiguousNFA).find_matches_as_indexes
    span = _PIECE_BYTES + max(map(len, strings))

    def is_in(text: bytes) -> bool:
        if len(text) <= span:
            return bool(matches(text))
        return any(matches(text[start : start + span]) for start in range(0, len(text), _PIECE_BYTES))

    return is_in
