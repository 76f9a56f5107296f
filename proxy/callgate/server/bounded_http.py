"""uvicorn's fast HTTP parser keeps a request's head whatever its size, and before any key is checked."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class BoundedHttp(HttpToolsProtocol):
    _room = MAX_HEAD_BYTES  # for what is not body: the head, and the trailers of a chunked request

    def data_received(self, data: bytes) -> None:
        while data and not self.transport.is_closing():
            if self._room <= 0:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
                return
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)

    def on_body(self, body: bytes) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        super().on_message_complete()
