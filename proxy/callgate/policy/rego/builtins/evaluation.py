"""What the builtins remember while one call is judged."""

import threading
from decimal import Decimal

from callgate.policy.rego.builtins import RefusalError

# The engine cannot be interrupted, and a loop within a loop over a long argument could run for hours.
MAX_TURNS = 1_000_000


class _Evaluation(threading.local):
    turns = 0
    sources: tuple[str, ...] = ()  # the policy, the lists and the input, as text
    stand_ins: dict[float, Decimal] | None = None
    taken: list[frozenset[float]]  # the long numbers in each source, once a stand-in must avoid them


current = _Evaluation()


def begin(*sources: str) -> None:
    current.turns, current.sources, current.stand_ins = 0, sources, None


def spend(turns: int) -> bool:
    current.turns += turns
    if current.turns > MAX_TURNS:
        raise RefusalError(f"its loops would take over {MAX_TURNS:,} turns")
    return True
