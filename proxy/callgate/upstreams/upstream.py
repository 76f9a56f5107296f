"""An upstream MCP server as a target."""

import logging
from contextlib import suppress
from functools import partial

from callgate.calls.call import Call
from callgate.calls.refusal import RefusalError, without_forged_receipt
from callgate.config import Upstream
from callgate.policy.facts import PathView
from callgate.upstreams.catalog import Listing
from callgate.upstreams.channel import ChannelError, SessionLostError
from callgate.upstreams.completions import filter_completion
from callgate.upstreams.link import OWN_CLIENT, Link
from callgate.upstreams.local_paths import LocalPaths
from callgate.upstreams.pool import Account, Line, Pool
from callgate.upstreams.relay import Relay
from callgate.upstreams.services import Services
from callgate.upstreams.target import Route, Target, warn_once
from callgate.wire import mirrors
from callgate.wire.errors import METHOD_NOT_FOUND, RpcError
from callgate.wire.jsonrpc import Json, notification
from callgate.wire.methods import LEGACY_ONLY, PROMPTS, TOOLS, ItemKind

log = logging.getLogger("callgate")

_SURVEYOR: Account = ("", "")


class UpstreamTarget(Target):
    def __init__(self, name: str, settings: Upstream, services: Services) -> None:
        super().__init__()
        self.upstream, self.prefix = name, settings.prefix
        self.relay, self.pool = Relay(self, services), Pool(name, settings, services)
        self._settings, self._tasks = settings, services.tasks
        if settings.command and settings.local:
            self.paths = PathView(resolve_links=LocalPaths(settings))

    async def survey(self) -> None:
        """Learn what it offers before any client asks, so that a wrong setting shows at the start."""
        if self._settings.accounts and not (self._settings.headers or self._settings.oauth):
            return  # only its accounts have credentials
        try:
            line = self._heard_from(await self.pool.line(_SURVEYOR, OWN_CLIENT, _no_preparation))
            for kind in (TOOLS, PROMPTS):
                self.last_listed[kind] = await line.catalog.fetch(kind)
            log.info("The upstream `%s` has %d tools.", self.upstream, len(self.last_listed[TOOLS].items))
            for tool in self.last_listed[TOOLS].withheld:
                warn_once(self.changed_text(tool))
        except ChannelError as error:
            self.unavailable(error)
        finally:
            self.pool.release_account(_SURVEYOR)

    def open_line(self, call: Call) -> Line | None:
        return self.pool.open_line(_account(call), call.client)

    async def line(self, call: Call) -> Line:
        """Raises ChannelError."""
        return self.open_line(call) or self._heard_from(
            await self.pool.line(_account(call), call.client, partial(self._prepare, call))
        )

    async def listing(self, call: Call, kind: ItemKind, max_age: float) -> Listing:
        try:
            catalog = (await self.line(call)).catalog
            if listing := catalog.cached(kind, max_age):
                return listing
            try:
                listing = await catalog.fetch(kind)
            except SessionLostError:
                listing = await (await self.line(call)).catalog.fetch(kind)
        except ChannelError as error:
            raise self.unavailable(error) from None
        self.last_listed[kind] = listing
        self._recovered()
        for tool in listing.withheld:
            warn_once(self.changed_text(tool))
        return listing

    async def execute(self, call: Call, route: Route) -> Json:
        params, headers = self._addressed(call, route)
        try:
            try:
                result = await self._send(call, params, headers)
            except SessionLostError:
                result = await self._send(call, params, headers)  # it has said that it did not run the first
        except ChannelError as error:
            raise self.unavailable(error) from None
        if call.method == "tools/call" and ("taskId" in result or "task" in result):
            await self._tasks.note_result(call, self.upstream, route.subject.name, result)
        elif call.client.session and call.method in ("resources/subscribe", "resources/unsubscribe"):
            uris = call.client.session.subscriptions.setdefault(self.upstream, set())
            (uris.add if call.method == "resources/subscribe" else uris.discard)(route.subject.name)
        elif call.method == "completion/complete" and route.subject.method == "resources/read":
            await filter_completion(call, self, route.subject.name, result)
        return without_forged_receipt(result)

    def unavailable(self, error: ChannelError) -> RefusalError:
        text = f"The upstream `{self.upstream}` {error}."
        if text != self.trouble:
            log.warning("%s", text)
        self.trouble = text
        advice = "The call may have run: check before repeating it." if error.may_have_run else "Nothing was run."
        return RefusalError(error.code, f"{text} {advice}", status="failed")

    def _addressed(self, call: Call, route: Route) -> tuple[Json, dict[str, str]]:
        """The params under the item's own name, and the headers that repeat them."""
        params, name = call.params, route.subject.name
        if self.prefix and call.method in ("tools/call", "prompts/get"):
            params = {**params, "name": name}
        elif call.method == "completion/complete" and route.subject.method == "prompts/get":
            params = {**params, "ref": {**params["ref"], "name": name}}
        sent = call.caller.visit.headers
        headers = {key: sent[key] for key in sent if key.startswith(mirrors.PARAM_PREFIX) and sent[key].isascii()}
        if route.schema and route.schema.param_headers:
            for _, header in route.schema.param_headers:
                headers.pop(header, None)
            headers |= mirrors.param_headers(route.schema.param_headers, call.arguments)
        return params, headers

    async def _send(self, call: Call, params: Json, headers: dict[str, str]) -> Json:
        link = (await self.line(call)).link
        if link.modern and call.method in LEGACY_ONLY:
            raise RpcError(METHOD_NOT_FOUND, f"The upstream `{self.upstream}` is of an era without `{call.method}`.")
        if call.id is None:
            await link.send(notification(call.method, params))
            return {}
        if call.redactions and not (link.modern and link.channel.closing_cancels):
            link.redactions |= call.redactions
        result = await link.request(call.method, params, call.client, partial(self.relay.pass_on, call, link), headers)
        if "inputRequests" in result:
            await self.relay.check_requests_within(call, link, result)
        return result

    async def _prepare(self, call: Call, link: Link) -> None:
        client = call.client
        if client.session and not link.modern:
            link.listeners.append(self.relay.listener_for(client.session, link))
            client.session.resumable |= link.channel.resumable
            if client.log_level and "logging" in link.capabilities:
                with suppress(RpcError):
                    await link.request("logging/setLevel", {"level": client.log_level}, client)
            for uri in list(client.session.subscriptions.get(self.upstream, ())):
                with suppress(RpcError):
                    await link.request("resources/subscribe", {"uri": uri}, client)
        await link.listen()

    def _heard_from(self, line: Line) -> Line:
        self.capabilities = {**(self.capabilities or {}), **line.link.capabilities}
        self.instructions = line.link.instructions
        return line

    def _recovered(self) -> None:
        if self.trouble:
            log.info("The upstream `%s` answers again.", self.upstream)
            self.trouble = ""


def _account(call: Call) -> Account:
    return call.caller.visit.site, call.caller.principal.account


async def _no_preparation(_link: Link) -> None:
    pass
