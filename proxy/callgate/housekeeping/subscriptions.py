"""`subscriptions/listen`: one stream for the changes of every target, and those that an edit to the policy brings."""

import asyncio
from contextlib import suppress

from callgate.calls.call import Call, Emit
from callgate.calls.judging import is_allowed
from callgate.calls.refusal import RefusalError
from callgate.calls.session import Sessions
from callgate.upstreams.channel import ChannelError
from callgate.upstreams.link import Link
from callgate.upstreams.routing import Router
from callgate.upstreams.upstream import UpstreamTarget
from callgate.wire import eras
from callgate.wire.errors import INVALID_PARAMS, MalformedError, RpcError
from callgate.wire.jsonrpc import Json, notification, object_at, text_param
from callgate.wire.methods import LIST_CHANGES

MAX_RESOURCES = 1000
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_UPDATED = "notifications/resources/updated"
_FLAGS = {f"{kinds[0].capability}ListChanged": method for method, kinds in LIST_CHANGES.items()}
_PATIENCE_SECONDS = 3
_RETRY_SECONDS = 1
_BACKLOG = 1000


class Subscriptions:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._listeners: set[Emit] = set()

    async def announce_new_policy(self) -> None:
        for listener in [*self._listeners, *(session.push for session in self._sessions)]:
            for method in LIST_CHANGES:
                await listener(notification(method, {}))

    async def listen(self, call: Call, router: Router) -> Json:
        asked = object_at(call.params, "notifications")
        flags = {flag: True for flag in _FLAGS if asked.get(flag) is True}
        resources = await _permitted_resources(call, router, asked.get("resourceSubscriptions") or [])
        methods = {_UPDATED, *(_FLAGS[flag] for flag in flags)}
        backlog: asyncio.Queue[Json] = asyncio.Queue()

        async def offer(message: Json) -> None:
            if message["method"] in methods and backlog.qsize() < _BACKLOG:
                backlog.put_nowait(message)

        inner = Call(call.caller, call.client, call.id, call.method, {}, offer)
        feeds = [_Feed(inner, upstream, flags, resources.get(upstream, [])) for upstream in router.upstreams]
        tasks = [asyncio.create_task(feed.run()) for feed in feeds if feed.wanted]
        self._listeners.add(offer)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    for feed in feeds:
                        await feed.tried.wait()
            uris = [uri for of_upstream in resources.values() for uri in of_upstream]
            message = notification(_ACKNOWLEDGED, {"notifications": flags | _resource_filter(uris)})
            while True:
                params = eras.with_meta(object_at(message, "params"), {eras.SUBSCRIPTION_KEY: call.id})
                await call.emit(notification(message["method"], params))
                message = await backlog.get()
        finally:
            self._listeners.discard(offer)
            for task in tasks:
                task.cancel()


async def _permitted_resources(call: Call, router: Router, uris: object) -> dict[UpstreamTarget, list[str]]:
    if type(uris) is not list or len(uris) > MAX_RESOURCES:
        raise MalformedError(f"`resourceSubscriptions` must list up to {MAX_RESOURCES} URIs.", INVALID_PARAMS)
    permitted: dict[UpstreamTarget, list[str]] = {}
    for uri in [text_param({"uri": uri}, "uri") for uri in uris]:
        with suppress(RpcError, RefusalError):
            owner = await router.resource_owner(call, uri)
            if await is_allowed(call.caller, owner.subject("resources/read", uri), {}):
                permitted.setdefault(owner, []).append(uri)
    return permitted


def _resource_filter(uris: list[str]) -> Json:
    return {"resourceSubscriptions": uris} if uris else {}


class _Feed:
    """One upstream's part in a subscription. It listens again whenever that upstream comes back."""

    def __init__(self, call: Call, upstream: UpstreamTarget, flags: Json, uris: list[str]) -> None:
        self._call, self._upstream, self._uris = call, upstream, uris
        self.wanted = flags | _resource_filter(uris)
        self.tried = asyncio.Event()
        if not self.wanted:
            self.tried.set()

    async def run(self) -> None:
        while True:
            try:
                link = (await self._upstream.line(self._call)).link
                await (self._follow_modern(link) if link.modern else self._follow_legacy(link))
            except ChannelError:
                pass
            except RpcError:
                return
            finally:
                self.tried.set()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_modern(self, link: Link) -> None:
        params = {"notifications": self.wanted}
        await link.request(self._call.method, params, self._call.client, lambda message: self._hear(link, message))

    async def _follow_legacy(self, link: Link) -> None:
        async def listener(message: Json) -> None:
            await self._hear(link, message)

        link.listeners.append(listener)
        link.busy += 1
        try:
            for uri in self._uris:
                with suppress(RpcError):
                    await link.request("resources/subscribe", {"uri": uri}, self._call.client)
            self.tried.set()
            while not link.channel.closed:  # noqa: ASYNC110 - a channel has no event for this
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            link.busy -= 1
            link.listeners.remove(listener)

    async def _hear(self, link: Link, message: Json) -> None:
        if message["method"] == _ACKNOWLEDGED:
            self.tried.set()
        elif message["method"] != _UPDATED or str(object_at(message, "params").get("uri")).startswith(
            tuple(self._uris)
        ):
            await self._upstream.relay.pass_on(self._call, self._upstream, link, message)
