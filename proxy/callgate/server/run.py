"""Runs the proxy on uvicorn, until it is told to stop."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext

import uvicorn

from callgate.config.operations import Tls
from callgate.config.settings import split_listen
from callgate.doors.exchange import Watch
from callgate.server.bounded_http import BoundedHttp

App = Callable[..., Awaitable[None]]

_DRAIN_SECONDS = 10
_KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep an idle connection


def bind(listen: str) -> socket.socket:
    """Raises OSError. It takes connections only once `serve` is ready for them."""
    host, port = split_listen(listen)
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind((host, port))
    return listener


class _Server(uvicorn.Server):
    def __init__(
        self, app: App, watches: Sequence[Watch], on_ready: Callable[[], None], tls: Tls | None = None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=BoundedHttp,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # a path may hold a key
            proxy_headers=False,
            server_header=False,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS + 2,
        )
        super().__init__(config)
        self._watches, self._on_ready = watches, on_ready

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again once it has drained, before the upstreams are closed."""
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for watch in self._watches:
            watch.end_standing_streams()
            asyncio.get_running_loop().call_later(_DRAIN_SECONDS, watch.end_all)
        await super().shutdown(sockets)


async def serve(
    app: App,
    running: AbstractAsyncContextManager[None],
    watches: Sequence[Watch],
    listener: socket.socket,
    on_ready: Callable[[], None],
    tls: Tls | None = None,
    beside: tuple[App, socket.socket] | None = None,
) -> None:
    """`beside` is served on a listener of its own, in plain HTTP, until the proxy has drained."""
    server = _Server(app, watches, on_ready, tls)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, server.handle_exit, number, None)
    async with running, _serving(*beside) if beside else nullcontext():
        await server.serve([listener])


@asynccontextmanager
async def _serving(app: App, listener: socket.socket) -> AsyncIterator[None]:
    server = _Server(app, [], lambda: None)
    listener.listen()  # the greeting may come before this server has started
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
