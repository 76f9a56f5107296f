"""A private Redis or Valkey server."""

import re
import signal
import socket
from pathlib import Path
from urllib.parse import quote

from callgate_backends.servers.private import PrivateServer
from callgate_backends.servers.programs import installed, none_usable, versions

OLDEST_VERSION = (6, 2)
_ADVICE = (
    "Install one (Debian and Ubuntu: `apt-get install valkey-server` or `redis-server`; Homebrew: `valkey`; "
    "conda-forge: `valkey-server`), or set `redis.programs` to its folder."
)


class PrivateRedis(PrivateServer):
    name, title = "redis", "Redis"
    socket_name = "socket"
    stop_signal = signal.SIGTERM

    def prepare(self) -> Path:
        found = installed(["valkey-server", "redis-server"], self.programs)
        for program, said in versions(found, self.account):
            if (version := re.search(r"v=(\d+)\.(\d+)", said)) and tuple(map(int, version.groups())) >= OLDEST_VERSION:
                self.data.mkdir(0o700, exist_ok=True)
                return program
        raise none_usable("Valkey, or Redis 6.2 or later,", found, self.account, _ADVICE)

    def launch(self, program: Path, data: int) -> tuple[list[str], str]:
        settings = [
            "port 0",
            f"unixsocket {self.socket_name}",
            "unixsocketperm 700",
            f"requirepass {self.password}",  # on stdin, since anyone can read a command line
            "appendonly yes",
            'save ""',
            "loglevel warning",
        ]
        return [str(program), "-"], "\n".join(settings) + "\n"

    def is_ready(self, connection: socket.socket) -> bool:
        connection.sendall(f"AUTH {self.password}\r\nPING\r\n".encode())
        with connection.makefile("rb") as replies:
            return (replies.readline(), replies.readline()) == (b"+OK\r\n", b"+PONG\r\n")  # or it is still loading

    def url(self, socket_path: Path) -> str:
        return f"unix://default:{self.password}@{quote(bytes(socket_path))}"
