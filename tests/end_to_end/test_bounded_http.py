import asyncio
from contextlib import closing
from functools import partial

import pytest
import uvicorn

from callgate.doors.exchange import Exchange
from callgate.server import bounded_http
from callgate.server.crowd import Crowd
from callgate.server.run import bind

pytestmark = pytest.mark.anyio

REQUEST = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"


@pytest.fixture
async def connect(monkeypatch):
    async def app(scope, receive, send):
        await asyncio.sleep(0.4 if scope["path"] == "/slow" else 0)
        exchange = Exchange(receive, send, None if scope["path"] == "/long-way" else scope["state"]["send_whole"])
        if scope["path"] == "/split":
            exchange.headers.append((b"a", b"b\r\nset-cookie: c"))
        await exchange.respond(200, b"{}")

    monkeypatch.setattr(bounded_http, "HEAD_SECONDS", 0.2)
    listener = bind("127.0.0.1:0")
    listener.listen()
    settings = {"lifespan": "off", "log_config": None, "date_header": False, "timeout_keep_alive": 0.3}
    server = uvicorn.Server(uvicorn.Config(app, http=partial(bounded_http.BoundedHttp, Crowd()), **settings))
    serving = asyncio.create_task(server.serve([listener]))
    yield lambda: asyncio.open_connection(*listener.getsockname())
    server.should_exit = True
    await serving


@pytest.mark.parametrize("sent", [b"", b"GET / HT", REQUEST + b"\r\n", REQUEST + b"GET"])
async def test_a_connection_that_never_finishes_a_head_is_closed(connect, sent):
    reader, writer = await connect()
    if sent.startswith(REQUEST):
        writer.write(REQUEST)
        await reader.readuntil(b"{}")
    writer.write(sent.removeprefix(REQUEST))
    assert await asyncio.wait_for(reader.read(), 3) == b""
    writer.close()


async def test_a_slow_reply_is_not_cut_off_and_a_reply_with_no_body_is_not_held(connect):
    reader, writer = await connect()
    writer.write(REQUEST.replace(b"GET /", b"HEAD /slow"))
    assert (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 3)).startswith(b"HTTP/1.1 200")
    writer.close()


async def all_sent_back(connect, sent):
    """Until the server closes the connection, which it does when that has been idle."""
    reader, writer = await connect()
    writer.write(sent)
    with closing(writer):
        return await asyncio.wait_for(reader.read(), 5)


@pytest.mark.parametrize("more", [b"", b"connection: close\r\n"])
async def test_the_short_way_sends_what_the_long_way_does(connect, more):
    posts = [b"POST %b HTTP/1.1\r\nhost: a\r\n%b\r\n" % (path, more) for path in (b"/", b"/long-way")]
    short, long = await asyncio.gather(*(all_sent_back(connect, post * 3) for post in posts))
    assert short == long
    assert short.count(b"{}") == (1 if more else 3)


async def test_a_header_with_a_line_break_is_never_sent(connect):
    assert b"cookie" not in await all_sent_back(connect, REQUEST.replace(b"GET /", b"POST /split"))
