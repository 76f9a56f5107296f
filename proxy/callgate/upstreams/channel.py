"""What HTTP and stdio have in common."""

from collections.abc import Mapping
from typing import Protocol

from callgate.calls.call import Emit
from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import parse_relayed

_PERSON_SECONDS = 3600


class ChannelError(Exception):
    """The upstream's fault, or the network's. The message completes "The upstream `x` ...", and holds no secret."""

    code = "UPSTREAM_UNAVAILABLE"

    def __init__(self, reason: str, *, may_have_run: bool = True) -> None:
        super().__init__(reason)
        self.may_have_run = may_have_run


class RejectedError(ChannelError):
    """The server is there, but turned the message away without a JSON-RPC answer."""


class SilenceError(ChannelError):
    code = "UPSTREAM_TIMEOUT"


class SessionLostError(ChannelError):
    """The server has forgotten the session, and did not look at the message."""


class Channel(Protocol):
    closed: bool
    resumable: bool  # the server numbers its events, so that a reply that is cut off can be had again
    closing_cancels: bool  # a modern server takes an abandoned exchange as cancelled

    async def exchange(self, request: Json, headers: Mapping[str, str], on_message: Emit, *, patient: bool) -> Json:
        """Send a request, and give its response. A patient exchange has no timeout."""

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        """Send a notification or a response."""

    async def listen(self, headers: Mapping[str, str]) -> None:
        """Start taking the messages that belong to no request."""

    async def close(self) -> None: ...


def read_upstream_message(content: bytes) -> Json:
    return _as_message(_parsed(content))


def read_upstream_messages(content: bytes) -> list[Json]:
    """An event or a line, which in MCP 2025-03-26 may be a batch."""
    value = _parsed(content)
    return [_as_message(one) for one in value] if type(value) is list and value else [_as_message(value)]


def _parsed(content: bytes) -> object:
    try:
        return parse_relayed(content)
    except ValueError:
        raise ChannelError("sent something that is not JSON") from None


def _as_message(message: object) -> Json:
    if type(message) is not dict or type(message.get("method", "")) is not str:
        raise ChannelError("sent something that is not a JSON-RPC message")
    return message


def patience_after(message: Json, timeout: float) -> float:
    """Once a server has asked the client something, it is a person who keeps it waiting."""
    return max(timeout, _PERSON_SECONDS) if "id" in message else timeout


def too_large(limit: int) -> ChannelError:
    return ChannelError(f"sent a message of over {limit:,} bytes (`limits.reply_bytes`)")


def too_slow(seconds: float) -> ChannelError:
    return SilenceError(f"was silent for {seconds:g} seconds (its `timeout`)")
