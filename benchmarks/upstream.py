"""An MCP server that does next to nothing, so that what stands in front of it is what gets measured.

python -m benchmarks.upstream SETUP [LISTENING_FD]; with no socket it speaks stdio.
"""

import asyncio
import socket
import sys
import zlib
from typing import Any

import httptools
import uvloop
from msgspec import json

Json = dict[str, Any]

MODERN, LEGACY = "2026-07-28", "2025-11-25"
PROGRESS_STEPS = 3
LINE = 'A line of a note, with "quotes" and one word of 한국어, that makes 80 bytes.\n'
NOTE = LINE * 6
LARGE_NOTE = LINE * (2_000_000 // len(LINE.encode()))
MANY_TOOLS = [f"read_{number:04}" for number in range(1000)]

_PATH = {"type": "string", "minLength": 1}
_READ = {"path": _PATH, "offset": {"type": "integer", "minimum": 0}, "limit": {"type": "integer", "minimum": 1}}
_TOOLS = {
    "read_note": _READ,
    "read_large_note": _READ,
    "read_with_progress": _READ,
    "compare_notes": {"path": _PATH, "other": _PATH},
    "write_note": {"path": _PATH, "content": {"type": "string"}},
}


def answer_to(tool: str, arguments: Json) -> str:
    """It depends on every argument, so that a proxy which lost one cannot give it."""
    digest = zlib.crc32(json.encode(arguments, order="sorted"))
    return f"{tool} {digest}\n" + {"write_note": "", "read_large_note": LARGE_NOTE}.get(tool, NOTE)


def _tool(name: str, properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": ["path"], "additionalProperties": False}
    return {"name": name, "description": f"Does what {name} says, in the notes of a project.", "inputSchema": schema}


class Server:
    def __init__(self, setup: str) -> None:
        tools: Json = dict.fromkeys(MANY_TOOLS, _READ) if setup == "large" else _TOOLS
        listing = {"tools": [_tool(*tool) for tool in tools.items()]}
        greeting: Json = {"capabilities": {"tools": {}}}
        if setup == "legacy":
            info = {"protocolVersion": LEGACY, "serverInfo": {"name": "notes", "version": "1"}}
            self._envelope: Json = {}
            self._fixed: dict[str, Json] = {"initialize": greeting | info, "tools/list": listing, "ping": {}}
        else:
            uncached = {"ttlMs": 0, "cacheScope": "private"}
            self._envelope = {"resultType": "complete"}
            self._fixed = {
                "server/discover": greeting | uncached | {"supportedVersions": [MODERN]},
                "tools/list": listing | uncached,
            }

    def replies(self, text: bytes) -> list[bytes]:
        request = json.decode(text)
        if "id" not in request:
            return []
        messages, result = [], self._fixed.get(request["method"])
        if request["method"] == "tools/call":
            params = request["params"]
            result = {"content": [{"type": "text", "text": answer_to(params["name"], params["arguments"])}]}
            for step in range(PROGRESS_STEPS if params["name"] == "read_with_progress" else 0):
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step}
                messages.append({"method": "notifications/progress", "params": progress})
        if result is None:
            messages.append({"id": request["id"], "error": {"code": -32601, "message": "No such method."}})
        else:
            messages.append({"id": request["id"], "result": result | self._envelope})
        return [json.encode({"jsonrpc": "2.0", **message}) for message in messages]


class _Connection(asyncio.Protocol):
    def __init__(self, server: Server) -> None:
        self._server, self._parser = server, httptools.HttpRequestParser(self)
        self._body: list[bytes] = []

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        if self._parser.get_method() != b"POST":
            self._write(b"HTTP/1.1 405 Method Not Allowed\r\ncontent-length: 0\r\n\r\n")
            return
        replies = self._server.replies(b"".join(self._body))
        self._body.clear()
        if not replies:
            self._write(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")
        elif len(replies) == 1:
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            self._write(head % len(replies[0]) + replies[0])
        else:
            self._write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            for chunk in [*(b"data: %b\n\n" % reply for reply in replies), b""]:
                self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))


async def _serve_http(server: Server, listener: socket.socket) -> None:
    await (await asyncio.get_running_loop().create_server(lambda: _Connection(server), sock=listener)).serve_forever()


def _serve_stdio(server: Server) -> None:
    for line in sys.stdin.buffer:
        sys.stdout.buffer.writelines(reply + b"\n" for reply in server.replies(line))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    if len(sys.argv) > 2:
        uvloop.run(_serve_http(Server(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))))
    else:
        _serve_stdio(Server(sys.argv[1]))
