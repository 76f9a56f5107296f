"""What changed between two texts, line by line. `templates/difference.html` shows it.

The search has a budget of steps. Past it, what is left counts as removed and added: longer than need be, never wrong.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from typing import Literal, NamedTuple

CONTEXT_LINES = 3
MAX_SHOWN_LINES = 5000
MAX_SHOWN_CHARS = 1_000_000  # past this the longest lines are cut, so that none can push another off the page
BUDGET = 3_000_000

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_ENDINGS = {"\r\n": "CRLF", "\n": "LF", "": "no line end"}

Kind = Literal["same", "removed", "added"]


@dataclass(frozen=True, slots=True)
class Line:
    kind: Kind
    old_number: int | None
    new_number: int | None
    text: str  # without its ending
    ending: str  # a name from _ENDINGS


Hunk = list[Line]


@dataclass(frozen=True)
class Difference:
    hunks: list[Hunk]
    removed: int
    added: int
    not_shown: int  # changed lines past the limit
    line_limit: int  # how many characters of a line are shown

    @property
    def is_whole(self) -> bool:
        return not self.not_shown and all(len(line.text) <= self.line_limit for hunk in self.hunks for line in hunk)

    @property
    def endings_differ(self) -> bool:
        """Then two lines may look alike and not be."""
        return len({line.ending for hunk in self.hunks for line in hunk if line.kind != "same"}) > 1


class Region(NamedTuple):
    old: range
    new: range


def lines_of(text: str) -> list[str]:
    """With their endings. Unlike `str.splitlines`, only a line feed ends a line."""
    return _LINE.findall(text)


def difference(old: Sequence[str], new: Sequence[str], max_lines: int = MAX_SHOWN_LINES) -> Difference:
    """Of two results of `lines_of`. On large texts it takes a second or so: call it in a thread."""
    changes = changed_regions(old, new)
    hunks: list[Hunk] = []
    for starts_hunk, line in islice(_lines(old, new, changes), max_lines):
        if starts_hunk:
            hunks.append([])
        hunks[-1].append(line)
    removed, added = sum(len(change.old) for change in changes), sum(len(change.new) for change in changes)
    shown = sum(line.kind != "same" for hunk in hunks for line in hunk)
    lengths = sorted(len(line.text) for hunk in hunks for line in hunk)
    return Difference(hunks, removed, added, removed + added - shown, line_limit(lengths))


def line_limit(rising_lengths: list[int]) -> int:
    left = MAX_SHOWN_CHARS
    for done, length in enumerate(rising_lengths):
        if length > (share := left // (len(rising_lengths) - done)):
            return share
        left -= length
    return MAX_SHOWN_CHARS


def changed_regions(old: Sequence[str], new: Sequence[str], budget: float = BUDGET) -> list[Region]:
    """Splits each region at lines that both sides share, until none are left."""
    changes = []
    pending = [Region(range(len(old)), range(len(new)))]
    while pending:
        region = _trimmed(old, new, pending.pop())
        shared: list[tuple[int, int]] = []
        if region.old and region.new and budget > 0:
            left, right = old[region.old.start : region.old.stop], new[region.new.start : region.new.stop]
            budget -= 4 * (len(left) + len(right))
            shared = _shared_unique_lines(left, right)
            if not shared and (steps := len(left) * len(right)) < budget:
                budget -= steps
                match = SequenceMatcher(None, left, right, autojunk=False).find_longest_match()
                shared = [(match.a, match.b)] if match.size else []
        if shared:
            pending += _between(region, shared)
        elif region.old or region.new:
            changes.append(region)
    return sorted(changes, key=lambda change: (change.old.start, change.new.start))


def _trimmed(old: Sequence[str], new: Sequence[str], region: Region) -> Region:
    most, head, tail = min(len(region.old), len(region.new)), 0, 0
    while head < most and old[region.old[head]] == new[region.new[head]]:
        head += 1
    while head + tail < most and old[region.old[-1 - tail]] == new[region.new[-1 - tail]]:
        tail += 1
    return Region(*(range(side.start + head, side.stop - tail) for side in region))


def _shared_unique_lines(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """The places of the most lines that stand once on each side and in the same order, by patience sorting."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: index for index, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    tops: list[int] = []
    links: dict[int, tuple[int, int]] = {}  # a place in `new`: its place in `old`, and the one before it in `new`
    for index, line in enumerate(old):
        if (place := places.get(line)) is not None:
            pile = bisect_left(tops, place)
            links[place] = index, tops[pile - 1] if pile else -1
            tops[pile : pile + 1] = [place]
    shared, place = [], tops[-1] if tops else -1
    while place >= 0:
        shared.append((links[place][0], place))
        place = links[place][1]
    return shared[::-1]


def _between(region: Region, shared: list[tuple[int, int]]) -> Iterator[Region]:
    old_start = new_start = 0
    for old_stop, new_stop in [*shared, (len(region.old), len(region.new))]:
        if old_start < old_stop or new_start < new_stop:
            yield Region(region.old[old_start:old_stop], region.new[new_start:new_stop])
        old_start, new_start = old_stop + 1, new_stop + 1


def _lines(old: Sequence[str], new: Sequence[str], changes: list[Region]) -> Iterator[tuple[bool, Line]]:
    """Each line to show, and whether it starts a hunk."""
    done = -1  # the old lines before this one are shown or skipped
    for number, change in enumerate(changes):
        following = changes[number + 1].old.start if number + 1 < len(changes) else len(old)
        before = range(max(done, change.old.start - CONTEXT_LINES, 0), change.old.start)
        after = range(change.old.stop, min(following, change.old.stop + CONTEXT_LINES))
        parts = (
            (_line("same", old[i], i, i - change.old.start + change.new.start) for i in before),
            (_line("removed", old[i], i, None) for i in change.old),
            (_line("added", new[i], None, i) for i in change.new),
            (_line("same", old[i], i, i - change.old.stop + change.new.stop) for i in after),
        )
        starts_hunk, done = before.start > done, after.stop
        for part in parts:
            for line in part:
                yield starts_hunk, line
                starts_hunk = False


def _line(kind: Kind, whole: str, old: int | None, new: int | None) -> Line:
    ending = next(ending for ending in _ENDINGS if whole.endswith(ending))
    old_number, new_number = (None if index is None else index + 1 for index in (old, new))
    return Line(kind, old_number, new_number, whole.removesuffix(ending), _ENDINGS[ending])
