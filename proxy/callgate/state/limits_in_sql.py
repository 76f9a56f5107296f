"""Rate limits' counts in the state's database."""

from collections.abc import Callable, Sequence

from sqlalchemy import Connection, Double, bindparam, case, cast, delete, extract, func, insert, select, update

from callgate.state.limits import (
    CONTESTED_SHARE,
    LONGEST_USE_SECONDS,
    RECALL_SECONDS,
    Full,
    Grant,
    Tally,
    Wish,
    tally_of,
)
from callgate.state.store import Store
from callgate.state.tables.gates import limit_blocks

_block = limit_blocks.c
_LIVE = (_block.counter == bindparam("of")) & (_block.frees_at > bindparam("now"))
_SURVEY = select(func.sum(_block.calls), func.count(case((_block.is_open, 1))), func.count(_block.recalled_at))
_SETTLE = (
    update(limit_blocks)
    .where(_block.id == bindparam("block"), _block.calls >= bindparam("used"))
    .values(calls=bindparam("used"), frees_at=bindparam("until"), is_open=False)
)


class SqlCounts:
    def __init__(self, store: Store, clock: Callable[[], float] | None) -> None:
        """Without a clock it reads PostgreSQL's, which is the same for every node."""
        self._store, self._clock = store, clock

    async def take(self, wish: Wish, settled: Sequence[Tally]) -> Grant | Full:
        def write() -> Grant | Full:
            with self._store.write() as connection:
                _settle(connection, settled)
                return _take(connection, wish, self._now(connection))

        return await self._store.run(write)

    async def settle(self, tallies: Sequence[Tally]) -> None:
        def write() -> None:
            with self._store.write() as connection:
                _settle(connection, tallies)

        await self._store.run(write)

    async def tick(self, *, has_blocks: bool) -> set[str]:
        def read() -> set[str]:
            with self._store.read() as connection:
                is_recalled = _block.recalled_at > self._now(connection) - LONGEST_USE_SECONDS
                return set(connection.scalars(select(_block.id).where(is_recalled, _block.is_open)))

        return await self._store.run(read) if has_blocks else set()

    async def forget_old(self) -> None:
        def write() -> None:
            with self._store.write() as connection:
                forget_before(connection, self._now(connection))

        await self._store.run(write)

    def _now(self, connection: Connection) -> float:
        if self._clock:
            return self._clock()
        return float(connection.execute(select(cast(extract("epoch", func.clock_timestamp()), Double))).scalar_one())


def forget_before(connection: Connection, moment: float) -> None:
    connection.execute(delete(limit_blocks).where(_block.frees_at < moment))


def _take(connection: Connection, wish: Wish, now: float) -> Grant | Full:
    live = {"of": wish.counter, "now": now}
    taken, still_open, ever_recalled = connection.execute(_SURVEY.where(_LIVE), live).one()
    if (room := wish.calls - int(taken or 0)) > 0:
        grant = Grant(max(1, min(wish.largest, room // CONTESTED_SHARE if still_open or ever_recalled else room)), now)
        connection.execute(insert(limit_blocks), tally_of(wish, grant)._asdict())
        return grant
    is_recalling = False
    if still_open:
        is_open = _LIVE & _block.is_open
        recall = update(limit_blocks).where(is_open, _block.recalled_at.is_(None)).values(recalled_at=now)
        connection.execute(recall, live)
        latest = connection.execute(select(func.max(_block.recalled_at)).where(is_open), live).scalar_one()
        is_recalling = now < latest + RECALL_SECONDS
    oldest = select(_block.calls, _block.frees_at).where(_LIVE).order_by(_block.frees_at).limit(1 - room)
    for calls, frees_at in connection.execute(oldest, live).all():
        if (room := room + calls) > 0:
            return Full(min(frees_at - now, wish.period), is_recalling)
    return Full(wish.period, is_recalling)


def _settle(connection: Connection, tallies: Sequence[Tally]) -> None:
    if used := [{"block": one.id, "used": one.calls, "until": one.frees_at} for one in tallies if one.calls]:
        connection.execute(_SETTLE, used)
    if unused := [{"block": one.id} for one in tallies if not one.calls]:
        connection.execute(delete(limit_blocks).where(_block.id == bindparam("block")), unused)
