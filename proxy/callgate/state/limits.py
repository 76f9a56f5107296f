"""Counts calls in a sliding window. A process takes them in blocks, so that most calls need no database."""

import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from callgate.state.tables.gates import limit_blocks

_BLOCKS_IN_A_LIMIT = 100  # so a limit under 200 is taken one call at a time
_LONGEST_USE_SECONDS = 60


@dataclass(slots=True)
class Block:
    id: str
    limit: int
    period: int
    left: int
    usable_until: float
    last_used: float


def take_block(connection: Connection, counter: str, calls: int, period: int, now: float) -> Block | float:
    """A block of which one call is used already, or else the seconds until there is room."""
    own = select(limit_blocks.c.calls, limit_blocks.c.frees_at).filter_by(counter=counter)
    taken = connection.execute(own.where(limit_blocks.c.frees_at > now).order_by(limit_blocks.c.frees_at)).all()
    room = calls - sum(block.calls for block in taken)
    if room <= 0:
        for size, frees_at in taken:
            if (room := room + size) > 0:
                return float(min(frees_at - now, period))
        return float(period)
    size = max(1, min(room, calls // _BLOCKS_IN_A_LIMIT))
    usable_until = now + min(period / 60, _LONGEST_USE_SECONDS) if size > 1 else now
    block = Block(secrets.token_hex(8), calls, period, size - 1, usable_until, now)
    # Until it is handed back, it counts as if all of it were used at the last moment.
    row = {"id": block.id, "counter": counter, "calls": size, "frees_at": usable_until + period}
    connection.execute(insert(limit_blocks), row)
    return block


def hand_back(connection: Connection, block: Block, unused: int) -> None:
    """Nobody takes from the block after this."""
    values = {"calls": limit_blocks.c.calls - unused, "frees_at": block.last_used + block.period}
    connection.execute(update(limit_blocks).filter_by(id=block.id).values(values))
    connection.execute(delete(limit_blocks).filter_by(id=block.id, calls=0))


def forget_before(connection: Connection, moment: float) -> None:
    connection.execute(delete(limit_blocks).where(limit_blocks.c.frees_at < moment))
