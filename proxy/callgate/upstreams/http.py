"""A channel to a Streamable HTTP server. Nothing that the client sent as a header comes this way."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from urllib.parse import urljoin, urlsplit

from pyreqwest.client import Client, ClientBuilder
from pyreqwest.exceptions import PyreqwestError, RequestTimeoutError
from pyreqwest.http import Url
from pyreqwest.request import StreamRequest
from pyreqwest.response import Response

from callgate.calls.call import Emit
from callgate.config.settings import Upstream, is_loopback, origin_of
from callgate.upstreams.channel import (
    ChannelError,
    RejectedError,
    SessionLostError,
    read_upstream_message,
    too_large,
    too_slow,
)
from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import dump
from callgate.wire.sse import EventReader, EventTooLargeError

_CONNECT_TIMEOUT = timedelta(seconds=10)
# Servers commonly drop a connection after 5 idle seconds, and a call that met that could not be sent again.
_IDLE_TIMEOUT = timedelta(seconds=4)
_RESUMPTIONS = 3  # in a row, without a new event
_RETRY_SECONDS = 1.0
_LISTEN_WAIT_SECONDS = 0.25


class Endpoint:
    """An upstream's address and connection pools, shared by all its channels."""

    def __init__(self, settings: Upstream, max_bytes: int) -> None:
        self.url = Url(settings.url)
        self.timeout, self.max_bytes = settings.timeout, max_bytes
        self.client = _builder(settings).read_timeout(timedelta(seconds=settings.timeout)).build()
        self.patient_client = _builder(settings).build()

    def follow(self, response: Response) -> bool:
        """Take up a redirect that stays at the origin, such as to a final slash. Credentials go nowhere else."""
        target = urljoin(str(self.url), response.get_header("location") or "")
        if target == str(self.url) or origin_of(target) != origin_of(str(self.url)):
            return False
        self.url = Url(target)
        return True

    async def close(self) -> None:
        await self.client.close()
        await self.patient_client.close()


def _builder(settings: Upstream) -> ClientBuilder:
    headers = {name.lower(): value for name, value in settings.headers.items()}
    builder = (
        ClientBuilder()
        .user_agent("callgate")
        .default_headers(
            {**headers, "accept": "application/json, text/event-stream", "content-type": "application/json"}
        )
        .follow_redirects(False)
        .connect_timeout(_CONNECT_TIMEOUT)
        .pool_idle_timeout(_IDLE_TIMEOUT)
    )
    return builder.no_proxy() if is_loopback(urlsplit(settings.url).hostname or "") else builder


class HttpChannel:
    closing_cancels = True

    def __init__(self, endpoint: Endpoint, on_unrelated: Emit) -> None:
        self.closed = False
        self._endpoint, self._on_unrelated = endpoint, on_unrelated
        self._session: dict[str, str] = {}
        self._listener: asyncio.Task[None] | None = None

    async def exchange(self, request: Json, headers: Mapping[str, str], on_message: Emit, *, patient: bool) -> Json:
        client = self._endpoint.patient_client if patient else self._endpoint.client
        try:
            for _ in range(2):
                async with self._request(client, "POST", headers, dump(request)) as response:
                    if response.status in (307, 308) and self._endpoint.follow(response):
                        continue
                    if request["method"] == "initialize" and (session_id := response.get_header("mcp-session-id")):
                        self._session = {"mcp-session-id": session_id}
                    if not _is_event_stream(response):
                        return await self._read_json(response, request)
                    events = EventReader(self._endpoint.max_bytes)
                    reply = await self._read_events(response, events, request["id"], on_message)
                return reply or await self._resume(client, headers, events, request["id"], on_message)
        except PyreqwestError as error:
            raise self._failure(error) from None
        raise RejectedError("redirects in a loop", may_have_run=False)

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        try:
            async with self._request(self._endpoint.client, "POST", headers, dump(message)):
                pass
        except PyreqwestError as error:
            raise self._failure(error) from None

    async def listen(self, headers: Mapping[str, str]) -> None:
        if self._session:
            answered = asyncio.Event()
            self._listener = asyncio.create_task(self._keep_listening(headers, answered))
            with suppress(TimeoutError):
                await asyncio.wait_for(answered.wait(), _LISTEN_WAIT_SECONDS)

    async def close(self) -> None:
        self.closed = True
        if self._listener:
            self._listener.cancel()
        if self._session:
            with suppress(PyreqwestError, TimeoutError):
                async with asyncio.timeout(2), self._request(self._endpoint.client, "DELETE", {}):
                    pass

    def _request(self, client: Client, method: str, headers: Mapping[str, str], body: bytes = b"") -> StreamRequest:
        builder = client.request(method, self._endpoint.url).headers({**headers, **self._session})
        # With a buffer, events would be held back until it filled.
        return (builder.body_bytes(body) if body else builder).streamed_read_buffer_limit(0).build_streamed()

    async def _read_json(self, response: Response, request: Json) -> Json:
        status, established = response.status, request["method"] not in ("initialize", "server/discover")
        if status == 404 and self._session and established:
            self._session, self.closed = {}, True
            raise SessionLostError("has ended the session", may_have_run=False)
        body = await self._read_body(response)
        try:
            message = read_upstream_message(body)
            if "method" not in message and (message.get("id") == request["id"] or "error" in message):
                # These are what servers say of a session or a version that they no longer know.
                self.closed |= status == 400 and established and _code_of(message) in (-32000, -32600)
                if status < 300 or (_code_of(message) is not None and status not in (401, 403)):
                    return message
        except ChannelError:
            if status == 200:
                raise
        if status == 200:
            raise ChannelError("answered another request")
        self.closed |= status == 400 and established
        hint = ": check its credentials in the config" if status in (401, 403) else ""
        raise RejectedError(f"answered with HTTP {status}{hint}", may_have_run=not 300 <= status < 500)

    async def _read_body(self, response: Response) -> bytearray | memoryview:
        limit, length = self._endpoint.max_bytes, response.get_header("content-length")
        if length and int(length) <= limit:
            return memoryview(await response.bytes())
        body = bytearray()
        while (chunk := await response.body_reader.read_chunk()) is not None:
            body += memoryview(chunk)
            if len(body) > limit:
                raise too_large(limit)
        return body

    async def _read_events(
        self, response: Response, events: EventReader, request_id: object, on_message: Emit
    ) -> Json | None:
        """The response to the request, or None if the stream ends first."""
        reader = response.body_reader
        try:
            while (chunk := await reader.read_chunk()) is not None:
                for data in events.feed(bytes(chunk)):
                    message = read_upstream_message(data)
                    if "method" in message:
                        await on_message(message)
                    elif request_id is not None and message.get("id") in (request_id, None):
                        return message
        except EventTooLargeError:
            raise too_large(self._endpoint.max_bytes) from None
        except PyreqwestError as error:
            if isinstance(error, RequestTimeoutError) or not events.last_id:
                raise
        return None

    async def _resume(
        self, client: Client, headers: Mapping[str, str], events: EventReader, request_id: object, on_message: Emit
    ) -> Json:
        """A legacy server may close a stream, and expect to be asked for the rest. The call is not sent again."""
        fruitless = 0
        while self._session and events.last_id and fruitless < _RESUMPTIONS:
            await asyncio.sleep(min(events.retry_seconds or 0.1, self._endpoint.timeout))
            last_id, events = events.last_id, events.resumed()
            try:
                async with self._request(client, "GET", _resuming(headers, events)) as response:
                    if not _is_event_stream(response):
                        break
                    if reply := await self._read_events(response, events, request_id, on_message):
                        return reply
            except PyreqwestError:
                break
            fruitless = fruitless + 1 if events.last_id == last_id else 0
        raise ChannelError("closed the stream before it answered")

    async def _keep_listening(self, headers: Mapping[str, str], answered: asyncio.Event) -> None:
        events = EventReader(self._endpoint.max_bytes)
        while not self.closed:
            with suppress(PyreqwestError, ChannelError):
                async with self._request(self._endpoint.patient_client, "GET", _resuming(headers, events)) as response:
                    answered.set()
                    if 300 <= response.status < 500 and response.status != 409:
                        return
                    if _is_event_stream(response):
                        await self._read_events(response, events, None, self._on_unrelated)
            events = events.resumed()
            await asyncio.sleep(max(events.retry_seconds or 0, _RETRY_SECONDS))

    def _failure(self, error: PyreqwestError) -> ChannelError:
        # pyreqwest raises ConnectError even after it has sent the request. Only the causes tell the two apart.
        causes = str(getattr(error, "details", ""))
        if "client error (Connect)" in causes:
            reason = "has a certificate that is not trusted" if "certificate" in causes else "cannot be reached"
            return ChannelError(reason, may_have_run=False)
        if isinstance(error, RequestTimeoutError):
            return too_slow(self._endpoint.timeout)
        return ChannelError("broke off the connection")


def _is_event_stream(response: Response) -> bool:
    return response.status == 200 and (response.get_header("content-type") or "").lower().startswith(
        "text/event-stream"
    )


def _resuming(headers: Mapping[str, str], events: EventReader) -> Mapping[str, str]:
    return {**headers, "last-event-id": events.last_id.decode(errors="replace")} if events.last_id else headers


def _code_of(message: Json) -> object:
    return message["error"].get("code") if type(message.get("error")) is dict else None
