"""What is known of one backup."""

from typing import Literal

from msgspec import Struct

Origin = Literal["agent", "operator", "restore"]


class Backup(Struct, frozen=True, kw_only=True):
    id: str  # unique within its site, among both kinds
    kind: Literal["site", "write"]
    time: float
    by: str  # an account, or the operator
    note: str = ""  # why it was made; for a write, the tool and its tables
    origin: Origin = "agent"
    bytes: int = 0
    backends: tuple[str, ...] = ()  # those whose data it holds
