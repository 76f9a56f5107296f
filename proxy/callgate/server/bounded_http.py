"""uvicorn's HTTP protocol, with limits on a request's head, and one write for a reply in place of two."""

import asyncio
import socket
from contextlib import suppress
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 30

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class _HeadAndBodyTogether:
    """A transport that holds a reply's head until its body comes, which saves a system call and a packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            head, self._head = self._head, b""
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200 OK\r\n") and data.endswith(b"content-type: application/json\r\n\r\n"):
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        is_tls = not self.is_closing() and self._transport.get_extra_info("sslcontext")
        connection = self._transport.get_extra_info("socket") if is_tls else None
        self._transport.close()
        if connection:
            # TLS would wait 30 s for a farewell that an idle client never sends. What is queued still goes out.
            with suppress(OSError), connection.dup() as same:
                same.shutdown(socket.SHUT_RD)


class BoundedHttp(HttpToolsProtocol):
    """Left alone, it would keep a head of any size for any time, and before any key is checked."""

    _room = MAX_HEAD_BYTES  # for what is not body: the head, and the trailers of a chunked request

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"hang_up": transport.abort}  # a request's `state`: ASGI has no way to break off a reply
        self._writer = _HeadAndBodyTogether(transport)
        self.transport = cast(asyncio.Transport, self._writer)
        self._waiting_after: object = self  # the last request after which a deadline was set
        self._await_request()

    def on_response_complete(self) -> None:
        self._writer.flush()  # the reply to HEAD has no body
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if self._room <= 0:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
                return
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
        if self.cycle is None or self.cycle.response_complete:
            self._await_request()

    def _await_request(self) -> None:
        """Any byte stops uvicorn's own timer, and it has none for a new connection."""
        if self._waiting_after is not self.cycle:
            self._waiting_after = self.cycle
            self.loop.call_later(HEAD_SECONDS, self._close_if_still, self.cycle)

    def _close_if_still(self, cycle: object) -> None:
        if self.cycle is cycle:
            self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_message_complete()
