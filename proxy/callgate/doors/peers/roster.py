"""Who the peers are. Each tells the others of itself, on a card."""

from dataclasses import dataclass

from msgspec import Struct

from callgate.doors.peers.link import Link


class Card(Struct, frozen=True):
    id: str
    address: str  # the base URL: only processes with the same one stand in for each other
    node: str  # its name in the config, if it has one
    family: int  # the process id of the `serve` command, which its workers share
    shares_redis: bool
    keeps: frozenset[str]  # the sites whose files or programs it has
    serving_since: float | None = None  # None while it starts or drains


@dataclass(frozen=True, slots=True)
class Peer:
    card: Card
    link: Link
    is_near: bool  # on this node


class Roster:
    def __init__(self, own: Card) -> None:
        self.own = own
        self.peers: dict[str, Peer] = {}

    def meet(self, peer: Peer) -> None:
        self.peers[peer.card.id] = peer

    def lose(self, link: Link) -> None:
        link.break_streams()
        self.peers = {name: peer for name, peer in self.peers.items() if peer.link is not link}

    def serving(self) -> list[Peer]:
        """Those that can stand in for this process."""
        return [
            peer for peer in self.peers.values() if peer.card.serving_since and peer.card.address == self.own.address
        ]
