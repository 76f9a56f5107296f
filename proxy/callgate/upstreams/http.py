"""A channel to a Streamable HTTP server. Nothing that the client sent as a header comes this way."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from pyreqwest.client import Client
from pyreqwest.exceptions import PyreqwestError, RequestTimeoutError
from pyreqwest.request import StreamRequest
from pyreqwest.response import Response

from callgate.calls.call import PAUSE, Emit
from callgate.upstreams.channel import (
    ChannelError,
    RejectedError,
    SessionLostError,
    read_upstream_message,
    too_large,
    too_slow,
)
from callgate.upstreams.endpoint import Endpoint
from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import dump
from callgate.wire.sse import EventReader, EventTooLargeError

_RESUMPTIONS = 3  # in a row, without a new event
_RETRY_SECONDS = 1.0
_LISTEN_WAIT_SECONDS = 0.25
_END_WAIT_SECONDS = 0.02


class HttpChannel:
    closing_cancels = True

    def __init__(self, endpoint: Endpoint, account_headers: Mapping[str, str], on_unrelated: Emit) -> None:
        self.closed = self.resumable = False
        self._endpoint, self._on_unrelated = endpoint, on_unrelated
        self._credentials = dict(account_headers)
        self._tokens = None if "authorization" in account_headers else endpoint.tokens
        self._session: dict[str, str] = {}
        self._listener: asyncio.Task[None] | None = None

    async def exchange(self, request: Json, headers: Mapping[str, str], on_message: Emit, *, patient: bool) -> Json:
        client = self._endpoint.patient_client if patient else self._endpoint.client
        try:
            for may_repeat in (True, False):
                async with await self._request(client, "POST", headers, dump(request)) as response:
                    if response.status != 200 and may_repeat and self._takes_advice(response):
                        continue
                    if request["method"] == "initialize" and (session_id := response.get_header("mcp-session-id")):
                        self._session = {"mcp-session-id": session_id}
                    if not _is_event_stream(response):
                        return await self._read_json(response, request)
                    events = EventReader(self._endpoint.max_bytes)
                    reply = await self._read_events(response, events, request["id"], on_message)
                    break
        except PyreqwestError as error:
            raise self._failure(error) from None
        self.resumable = bool(events.last_id)
        return reply or await self._resume(client, headers, events, request["id"], on_message)

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        try:
            async with await self._request(self._endpoint.client, "POST", headers, dump(message)):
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
            with suppress(PyreqwestError, ChannelError, TimeoutError):
                async with asyncio.timeout(2), await self._request(self._endpoint.client, "DELETE", {}):
                    pass

    def _takes_advice(self, response: Response) -> bool:
        """A redirect and a stale token both say that the request did not run, and how to send it again."""
        if response.status == 401 and self._tokens:
            self._tokens.discard(self._credentials["authorization"])
            return True
        return response.status in (307, 308) and self._endpoint.follow(response.get_header("location"))

    async def _request(
        self, client: Client, method: str, headers: Mapping[str, str], body: bytes = b""
    ) -> StreamRequest:
        if self._tokens:
            self._credentials["authorization"] = await self._tokens.authorization()
        builder = client.request(method, self._endpoint.url).headers({**headers, **self._session, **self._credentials})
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
                        await _read_to_the_end(response)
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
            await on_message(PAUSE)
            await asyncio.sleep(min(events.retry_seconds or 0.1, self._endpoint.timeout))
            last_id, events = events.last_id, events.resumed()
            try:
                async with await self._request(client, "GET", _resuming(headers, events)) as response:
                    if not _is_event_stream(response):
                        break
                    if reply := await self._read_events(response, events, request_id, on_message):
                        return reply
            except PyreqwestError:
                break
            except ChannelError as error:
                error.may_have_run = True
                raise
            fruitless = fruitless + 1 if events.last_id == last_id else 0
        raise ChannelError("closed the stream before it answered")

    async def _keep_listening(self, headers: Mapping[str, str], answered: asyncio.Event) -> None:
        events = EventReader(self._endpoint.max_bytes)
        while not self.closed:
            with suppress(PyreqwestError, ChannelError):
                async with await self._request(
                    self._endpoint.patient_client, "GET", _resuming(headers, events)
                ) as response:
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


async def _read_to_the_end(response: Response) -> None:
    """Only then can the connection be used again."""
    with suppress(PyreqwestError, TimeoutError):
        async with asyncio.timeout(_END_WAIT_SECONDS):
            await response.body_reader.read_chunk()


def _is_event_stream(response: Response) -> bool:
    return response.status == 200 and (response.get_header("content-type") or "").lower().startswith(
        "text/event-stream"
    )


def _resuming(headers: Mapping[str, str], events: EventReader) -> Mapping[str, str]:
    return {**headers, "last-event-id": events.last_id.decode(errors="replace")} if events.last_id else headers


def _code_of(message: Json) -> object:
    return message["error"].get("code") if type(message.get("error")) is dict else None
