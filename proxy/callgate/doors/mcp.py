"""MCP over Streamable HTTP, for clients of both eras, at /mcp/SITE and /mcp/SITE/KEY."""

import asyncio
import logging
from collections.abc import Callable

from callgate.calls.call import Call, Caller, Client, discard
from callgate.calls.refusal import RefusalError
from callgate.calls.session import Session, Sessions
from callgate.doors.exchange import Exchange, Receive, Scope, Send, Watch
from callgate.doors.replies import Reply, follow_stream
from callgate.doors.visits import answer_preflight, let_browser_read, read_visit
from callgate.pipeline import Pipeline
from callgate.upstreams.link import OWN_CLIENT
from callgate.wire import eras, errors, jsonrpc
from callgate.wire.errors import MalformedError, RpcError, quoted
from callgate.wire.jsonrpc import Json, Request, Response, object_at
from callgate.wire.jsontext import dump, parse_strictly
from callgate.wire.methods import LEGACY_ONLY, MODERN_ONLY
from callgate.wire.mirrors import check_routing_headers

log = logging.getLogger("callgate")

MAX_INTRODUCTION_BYTES = 2**18  # it is kept for as long as the session


class McpDoor:
    def __init__(
        self, pipeline: Pipeline, sessions: Sessions, watch: Watch, max_request_bytes: int, clock: Callable[[], float]
    ) -> None:
        self._pipeline, self._sessions, self._watch = pipeline, sessions, watch
        self._max_request_bytes, self._clock = max_request_bytes, clock

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        site, _, address_key = scope["path"].removeprefix("/mcp/").removesuffix("/").partition("/")
        visit, exchange = read_visit(scope, site, address_key or None), Exchange(receive, send)
        if (origin := visit.headers.get("origin")) and self._pipeline.admission.allows_origin(origin):
            let_browser_read(exchange, origin)
            if scope["method"] == "OPTIONS":
                await answer_preflight(exchange, visit)
                return
        reply = Reply(exchange)
        self._watch.add(exchange)
        try:
            try:
                caller = exchange.caller = await self._pipeline.admission.admit(visit)
                if scope["method"] == "POST":
                    await self._post(caller, exchange, reply)
                else:
                    await self._manage_session(scope["method"], caller, exchange)
                return
            except RpcError as refusal:
                error = refusal
            except asyncio.CancelledError:
                error = exchange.take_ending()
            except Exception:
                log.exception("A request failed inside the proxy.")
                error = RpcError(errors.INTERNAL_ERROR, "The proxy failed. Its log says why.", status=500)
            if error.status == 401:
                exchange.headers.append((b"www-authenticate", b'Bearer realm="callgate"'))
            await reply.fail(error, self._clock())
        except asyncio.CancelledError:
            exchange.take_ending()
        finally:
            self._watch.remove(exchange)

    async def _post(self, caller: Caller, exchange: Exchange, reply: Reply) -> None:
        headers = caller.visit.headers
        try:
            if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                raise MalformedError("The Content-Type must be application/json.", status=415)
            value = parse_strictly(await exchange.read_body(headers.get("content-length"), self._max_request_bytes))
            reply.request_id = jsonrpc.id_of(value)
            message = jsonrpc.read_message(value)
            client = self._client_of(caller, message)
        except RpcError as error:
            await self._pipeline.recorder.after_error(Call(caller, OWN_CLIENT, None, "", {}, discard), error)
            raise
        if isinstance(message, Response):
            if client.session and message.id is not None and (answer := client.session.asked.pop(message.id, None)):
                await answer(message.outcome)
            await exchange.respond(202)
            return

        reply.session = session = client.session
        exchange.ends_with_client = session is None  # in the legacy era, only a notification cancels
        exchange.standing = message.method == "subscriptions/listen"
        emit = reply.emit if message.id is not None and _takes_streams(headers) else discard
        result = await self._run(Call(caller, client, message.id, message.method, message.params, emit), exchange)
        if message.method == "initialize":
            exchange.headers.append((b"mcp-session-id", self._sessions.open(caller, client).id.encode()))
        if message.id is None:
            await exchange.respond(202)
        else:
            await reply.succeed(result, self._clock())

    async def _run(self, call: Call, exchange: Exchange) -> Json:
        session, is_modern = call.client.session, call.client.version == eras.MODERN
        if session and call.id is not None:
            session.running[call.id] = exchange.end
        try:
            result = await self._pipeline.run(call)
        except RefusalError as refusal:
            if call.method != "tools/call":
                raise refusal.as_error(403 if call.id is None else 200) from None
            result = refusal.as_tool_result()
        except RpcError as error:
            raise eras.modern_error(error) if is_modern else error from None
        finally:
            if session and call.id is not None:
                del session.running[call.id]
        return eras.modern_result(call.method, result) if is_modern else eras.legacy_result(result)

    def _client_of(self, caller: Caller, message: Request | Response) -> Client:
        headers = caller.visit.headers
        if isinstance(message, Response):
            return self._session_of(caller).client
        if eras.is_modern(message, headers):
            eras.check_modern(message, headers)
            if message.method in LEGACY_ONLY:
                raise RpcError(errors.METHOD_NOT_FOUND, f"MCP {eras.MODERN} has no `{message.method}`.", status=404)
            meta = object_at(message.params, "_meta")
            capabilities, info = object_at(meta, eras.CAPABILITIES_KEY), meta.get(eras.CLIENT_INFO_KEY)
            return Client(eras.MODERN, capabilities, info, meta.get(eras.LOG_LEVEL_KEY), mirrors_arguments=True)

        check_routing_headers(headers, message.method, message.params, required=False)
        if message.method == "initialize":
            return _new_legacy_client(message.params)
        session = self._session_of(caller)
        if message.method in MODERN_ONLY:
            raise RpcError(errors.METHOD_NOT_FOUND, f"MCP {session.client.version} has no `{message.method}`.")
        if message.id is not None and message.id in session.running:
            raise MalformedError(f"A request with the id {quoted(message.id)} is still running in this session.")
        return session.client

    def _session_of(self, caller: Caller) -> Session:
        session_id = caller.visit.headers.get("mcp-session-id")
        if session_id is None:
            raise MalformedError(f"Send `initialize` first and then its Mcp-Session-Id, or speak MCP {eras.MODERN}.")
        if session := self._sessions.find(caller, session_id):
            return session
        raise MalformedError("This session has ended. Send `initialize` again.", status=404)

    async def _manage_session(self, http_method: str, caller: Caller, exchange: Exchange) -> None:
        headers = caller.visit.headers
        if http_method not in ("GET", "DELETE") or "mcp-session-id" not in headers:
            exchange.headers.append((b"allow", b"POST"))
            raise MalformedError("This is an MCP address: POST JSON-RPC to it.", status=405)
        session = self._session_of(caller)
        if http_method == "DELETE":
            self._sessions.close(session)
            await exchange.respond(200)
        else:
            await follow_stream(session, headers.get("last-event-id"), exchange)


def _new_legacy_client(params: Json) -> Client:
    asked, capabilities, info = (
        params.get("protocolVersion"),
        object_at(params, "capabilities"),
        params.get("clientInfo"),
    )
    if type(asked) is not str or len(dump([capabilities, info])) > MAX_INTRODUCTION_BYTES:
        message = (
            f"`initialize` needs a `protocolVersion`, and at most {MAX_INTRODUCTION_BYTES:,} bytes about the client."
        )
        raise MalformedError(message, errors.INVALID_PARAMS)
    return Client(asked if asked in eras.LEGACY else eras.LEGACY[-1], capabilities, info)


def _takes_streams(headers: dict[str, str]) -> bool:
    accept = headers.get("accept", "*/*").lower()
    return "text/event-stream" in accept or "*/*" in accept
