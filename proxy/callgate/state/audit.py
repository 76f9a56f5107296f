"""Reads the activity log: for people, for export, and to check its chains."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any, Literal

from sqlalchemy import ColumnElement, func, select

from callgate.state.chain import FIRST_PREVIOUS, hash_of, log_time
from callgate.state.store import Store
from callgate.state.tables import activity, activity_heads

OUTCOMES = (
    *("started", "ok", "failed", "cancelled", "denied", "invalid"),
    *("approval_required", "proposed", "rate_limited", "replayed"),
)
PAGE_ROWS = 2000

_COLUMNS = activity.columns.keys()
_OUTCOME, _DECISION = _COLUMNS.index("outcome"), _COLUMNS.index("decision_id")
_Row = tuple[Any, ...]  # previous, seq, the line, hash


@dataclass(frozen=True)
class Break:
    seq: int
    kind: Literal["altered", "missing", "reordered", "added"]
    message: str


@dataclass(frozen=True)
class Verdict:
    """`entries` and `head` describe the chain as far as it holds."""

    site: str
    entries: int
    head: str
    first_break: Break | None


def logged_sites(store: Store) -> list[str]:
    """Those with a head or with entries: someone may have removed either."""
    with store.read() as connection:
        sites = set(connection.scalars(select(activity_heads.c.site)))
        next_site = select(func.min(activity.c.site))  # one seek for each site, where DISTINCT reads every entry
        site = connection.scalar(next_site)
        while site is not None:
            sites.add(site)
            site = connection.scalar(next_site.where(activity.c.site > site))
    return sorted(map(str, sites))


def export(store: Store, site: str) -> Iterator[dict[str, Any]]:
    """Every entry as it is stored, oldest first."""
    for row in _rows(store, site):
        yield dict(zip(_COLUMNS, row, strict=True))


def latest(
    store: Store, sites: list[str], limit: int, equal_to: Mapping[str, str], since: float | None = None
) -> list[dict[str, Any]]:
    """The last events whose fields are `equal_to` these, oldest first. A change is one event, with its last outcome."""
    outcome = equal_to.get("outcome")
    conditions = [activity.c[name] == value for name, value in equal_to.items() if name != "outcome"]
    if outcome not in (None, "started"):  # whether a start stands alone shows only beside the other entries
        conditions.append(activity.c.outcome == outcome)
    if since is not None:
        conditions.append(activity.c.time >= log_time(since))
    by_site = [_events(_rows(store, site, *conditions, newest_first=True, page=limit * 2)) for site in sites]
    events = heapq.merge(*by_site, key=itemgetter(_COLUMNS.index("time")), reverse=True)
    wanted = islice((row for row in events if outcome in (None, row[_OUTCOME])), limit)
    return [dict(zip(_COLUMNS[1:-1], row[1:-1], strict=True)) for row in wanted][::-1]


def verify(store: Store, site: str) -> Verdict:
    with store.read() as connection:
        head = connection.execute(select(*activity_heads.c["seq", "hash"]).where(activity_heads.c.site == site)).first()
        last_stored = connection.scalar(select(func.max(activity.c.seq)).where(activity.c.site == site)) or 0
    head_seq, head_hash = head or (0, FIRST_PREVIOUS)
    count, last_hash, found = 0, FIRST_PREVIOUS, None
    for row in _rows(store, site, activity.c.seq <= last_stored):  # others may be appending
        if row[1] != count + 1 or row[0] != last_hash or not _matches_hash(row):
            found = _diagnose(store, site, row, count + 1, last_hash)
        elif count == head_seq:
            found = Break(count + 1, "added", f"Entry {count + 1} stands after the recorded end of the chain.")
        if found:
            return Verdict(site, count, last_hash, found)
        count, last_hash = count + 1, row[-1]
    if count != head_seq:
        found = Break(count + 1, "missing", f"Entry {count + 1} is missing: the chain should end at {head_seq!r}.")
    elif last_hash != head_hash:
        found = Break(count, "altered", f"Entry {count} was altered: it is not the recorded end of the chain.")
    return Verdict(site, count, last_hash, found)


def _matches_hash(row: _Row) -> bool:
    try:
        return bool(hash_of(row[0], row[1], row[2:-1]) == row[-1])
    except TypeError:  # SQLite lets a column hold any type
        return False


def _diagnose(store: Store, site: str, row: _Row, seq: int, last_hash: str) -> Break:
    """`row` stands where entry `seq`, the one that follows `last_hash`, should."""
    for moved in _rows(store, site, activity.c.previous == last_hash, activity.c.seq != seq):
        if _matches_hash((moved[0], seq, *moved[2:])):
            return Break(seq, "reordered", f"Entry {seq} was reordered: it now stands at {moved[1]!r}.")
    if row[1] != seq:
        return Break(seq, "missing", f"Entry {seq} is missing.")
    if seq > 1 and _matches_hash(row):
        return Break(seq - 1, "altered", f"Entry {seq - 1} was altered, or the next was replaced: they do not link.")
    return Break(seq, "altered", f"Entry {seq} was altered: it does not match its hash.")


def _events(newest_first: Iterator[_Row]) -> Iterator[_Row]:
    ended: set[str] = set()
    for row in newest_first:
        outcome, decision_id = row[_OUTCOME], row[_DECISION]
        if outcome == "started" and decision_id in ended:
            ended.remove(decision_id)
            continue
        if decision_id and outcome != "started":
            ended.add(decision_id)
        yield row


def _rows(
    store: Store, site: str, *conditions: ColumnElement[bool], newest_first: bool = False, page: int = PAGE_ROWS
) -> Iterator[_Row]:
    """A page for each transaction, so that a slow reader does not keep the write-ahead log growing."""
    seq, page = activity.c.seq, min(page, PAGE_ROWS)
    query = select(activity).where(activity.c.site == site, *conditions).order_by(seq.desc() if newest_first else seq)
    rest = query
    while True:
        with store.read() as connection:
            rows = list(map(tuple, connection.execute(rest.limit(page)).all()))
        yield from rows
        if len(rows) < page:
            return
        rest, page = query.where(seq < rows[-1][1] if newest_first else seq > rows[-1][1]), PAGE_ROWS
