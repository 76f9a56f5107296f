"""An upstream MCP server as a target."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from callgate.calls.call import Call
from callgate.calls.refusal import RefusalError, without_forged_receipt
from callgate.config import Upstream
from callgate.policy.facts import PathView
from callgate.upstreams.catalog import TRUSTED_SECONDS, Listing
from callgate.upstreams.channel import ChannelError, SessionLostError
from callgate.upstreams.completions import filter_completion
from callgate.upstreams.link import OWN_CLIENT, Link
from callgate.upstreams.local_paths import LocalPaths
from callgate.upstreams.look_ups import LookUps
from callgate.upstreams.pool import Account, Line, Pool
from callgate.upstreams.quotes import no_quote, price_in, quote_arguments
from callgate.upstreams.relay import Relay
from callgate.upstreams.services import Services
from callgate.upstreams.target import Route, Target, warn_once
from callgate.wire import mirrors
from callgate.wire.errors import HEADER_MISMATCH, LEGACY_URL_ELICITATION, METHOD_NOT_FOUND, RpcError
from callgate.wire.jsonrpc import Json, notification
from callgate.wire.methods import LEGACY_ONLY, PROMPTS, TOOLS, ItemKind

log = logging.getLogger("callgate")

_SURVEYOR: Account = ("", "")
_ROOTS_SECONDS, _ROOTS_SETTLE_SECONDS = 2, 0.05


class UpstreamTarget(Target):
    def __init__(self, name: str, settings: Upstream, services: Services) -> None:
        super().__init__()
        self.upstream, self.prefix = name, settings.prefix
        self.relay = Relay(self, services)
        self.pool = Pool(name, settings, services.max_reply_bytes, services.shaper, services.store)
        self.awaiting_operator: set[str] = set()  # tools that were withheld, and are not known to be accepted
        self.is_up = False  # by the latest request of any kind, where `trouble` is only about its lists
        self._last_warning = ""
        self._settings, self._services = settings, services
        self._look_ups = LookUps(name, services.gates.clock)
        if settings.command and settings.local:
            self.paths = PathView(resolve_links=LocalPaths(settings))

    async def survey(self) -> bool:
        """Learn what it offers without a client, so that a wrong setting shows early. False if that fails."""
        if self._settings.accounts and not (self._settings.headers or self._settings.oauth):
            return False  # only its accounts have credentials
        if self.pool.is_full:
            return False  # making room would cost a client what its session holds
        try:
            line = self._heard_from(await self.pool.line(_SURVEYOR, OWN_CLIENT, lambda _: nullcontext()))
            for kind in (PROMPTS, TOOLS):
                self._note_listing(kind, await line.catalog.fetch(kind))
        except ChannelError as error:
            self._failure(error, _SURVEYOR, of_lists=True)
            return False
        finally:
            self.pool.release_account(_SURVEYOR)
        self._recovered()
        return True

    def open_line(self, call: Call) -> Line | None:
        return self.pool.open_line(call.caller.account, call.client)

    async def line(self, call: Call) -> Line:
        """Raises ChannelError."""
        return self.open_line(call) or self._heard_from(
            await self.pool.line(call.caller.account, call.client, partial(self._prepare, call))
        )

    async def listing(self, call: Call, kind: ItemKind, max_age: float) -> Listing:
        try:
            catalog = (self.open_line(call) or await self.line(call)).catalog
            if listing := catalog.cached(kind, max_age):
                return listing
            try:
                listing = await catalog.fetch(kind)
            except SessionLostError:
                listing = await (await self.line(call)).catalog.fetch(kind)
        except ChannelError as error:
            raise self._failure(error, call.caller.account, of_lists=True) from None
        self._note_listing(kind, listing)
        self._recovered()
        return listing

    def earlier_listing(self, call: Call, kind: ItemKind) -> Listing | None:
        line = self.open_line(call)
        return line.catalog.cached(kind, math.inf) if line else None

    async def live_facts(self, call: Call, route: Route) -> Json:
        """Only for a tool whose `cost` names a quote tool."""
        cost = call.caller.policy.plan_for(call.policy_input).declaration.cost
        assert cost
        self._look_ups.admit(call)
        listing, name = await self.listing(call, TOOLS, TRUSTED_SECONDS), cost.quote_tool
        if name not in listing.items or name in listing.withheld:
            raise no_quote(cost, "has changed since it was pinned" if name in listing.items else "is not listed")
        arguments = quote_arguments(call, listing.items[name])
        headers = mirrors.param_headers(listing.schema_of(name).param_headers, arguments)
        try:
            link = (await self.line(call)).link
            result = await link.request("tools/call", {"name": name, "arguments": arguments}, OWN_CLIENT, None, headers)
        except ChannelError as error:
            raise no_quote(cost, f"is on an upstream that {error}") from None
        except RpcError as error:
            raise no_quote(cost, f"answered with the error {error.code}") from None
        return {"quote": price_in(result, cost)}

    async def preview(self, call: Call, route: Route) -> Json:
        """A person's consent is to the tool as it is now, which the cached list may not know."""
        if route.schema is None:
            return {}
        self._look_ups.admit(call)
        listing, name = await self.listing(call, TOOLS, 0), route.subject.name
        if name in listing.withheld:
            raise RefusalError("TOOL_CHANGED", f"{self.changed_text(name)} Nothing was run.")
        return {"definition": listing.items.get(name, {})}

    async def execute(self, call: Call, route: Route) -> Json:
        self._look_ups.note_run(call)
        params, headers = self._addressed(call, route)
        if route.task and call.method == "tasks/cancel":
            await self._services.tasks.before_cancelling(route.task)
        elif call.method == "resources/subscribe" and call.client.session:
            call.client.session.require_room_to_subscribe()
        try:
            try:
                result = await self._send(call, params, headers)
            except SessionLostError:
                result = await self._send(call, params, headers)  # it has said that it did not run the first
        except ChannelError as error:
            raise self._failure(error, call.caller.account, of_lists=False) from None
        self.is_up = True
        if call.method == "tools/call" and ("taskId" in result or "task" in result):
            await self._services.tasks.note_result(call, self.upstream, route.subject.name, result)
        elif route.task and call.method == "tasks/result":
            await self._services.tasks.end(route.task, has_failed=bool(result.get("isError")))
        elif route.task:
            await self._services.tasks.note_state(route.task, result)
        elif call.client.session and call.method in ("resources/subscribe", "resources/unsubscribe"):
            is_wanted = call.method == "resources/subscribe"
            call.client.session.note_subscription(self.upstream, route.subject.name, is_wanted=is_wanted)
        elif call.method == "completion/complete" and route.subject.method == "resources/read":
            await filter_completion(call, self, route.subject.name, result)
        return without_forged_receipt(result)

    def _failure(self, error: ChannelError, account: Account, *, of_lists: bool) -> RefusalError:
        """It is trouble for everyone only if the lists cannot be had, and not under one account's own credentials."""
        credentials = self.pool.credentials(account)
        text = f"The upstream `{self.upstream}`{f', for `{credentials}`,' if credentials else ''} {error}."
        if text != self._last_warning:
            log.warning("%s", text)
        self._last_warning = text
        if not credentials:
            self.is_up = False
        if of_lists and not credentials:
            self.trouble = text
        advice = "The call may have run: check before repeating it." if error.may_have_run else "Nothing was run."
        failure = RefusalError(error.code, f"{text} {advice}", status="failed")
        failure.changed_nothing = not error.may_have_run
        return failure

    def _addressed(self, call: Call, route: Route) -> tuple[Json, dict[str, str]]:
        """The params under the item's own name, and the headers that repeat them."""
        params, name = call.params, route.subject.name
        if self.prefix and call.method in ("tools/call", "prompts/get"):
            params = {**params, "name": name}
        elif call.method == "completion/complete" and route.subject.method == "prompts/get":
            params = {**params, "ref": {**params["ref"], "name": name}}
        declared = route.schema.param_headers if route.schema else ()
        sent = call.caller.visit.headers if call.shown_headers is None else call.shown_headers
        headers = mirrors.unknown_param_headers(declared, sent)
        return params, headers | mirrors.param_headers(declared, call.arguments) if declared else headers

    async def _send(self, call: Call, params: Json, headers: dict[str, str]) -> Json:
        link = (self.open_line(call) or await self.line(call)).link
        if link.modern and call.method in LEGACY_ONLY:
            raise RpcError(METHOD_NOT_FOUND, f"The upstream `{self.upstream}` is of an era without `{call.method}`.")
        if call.id is None:
            await link.send(notification(call.method, params))
            return {}
        if link.roots_told:
            await _let_roots_arrive(link, link.roots_told)
        if call.redactions and not (link.modern and link.channel.closing_cancels):
            link.redactions |= call.redactions
        on_message = partial(self.relay.pass_on, call, link)
        try:
            result = await link.request(call.method, params, call.client, on_message, headers)
        except RpcError as error:
            if error.code == LEGACY_URL_ELICITATION:
                await self.relay.check_links_within(call, link, error)
            elif error.code == HEADER_MISMATCH:  # the tool's schema has changed, so the next call lists it anew
                link.changes[TOOLS] += 1
            raise
        if "inputRequests" in result:
            await self.relay.check_requests_within(call, link, result)
        return result

    @asynccontextmanager
    async def _prepare(self, call: Call, link: Link) -> AsyncIterator[None]:
        client = call.client
        if client.session:  # a server may ask for the client's roots the moment that it has been greeted
            link.listeners.append(self.relay.listener_for(client.session, link))
        yield
        if link.modern:
            link.listeners.clear()
        elif client.session:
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

    def _note_listing(self, kind: ItemKind, listing: Listing) -> None:
        self.last_listed[kind] = listing
        self.awaiting_operator.update(listing.withheld)
        for tool in listing.withheld:
            warn_once(self.changed_text(tool))

    def _recovered(self) -> None:
        self.is_up = True
        if self.trouble:
            log.info("The upstream `%s` answers again.", self.upstream)
            self.trouble = self._last_warning = ""
            self._services.announce(self.upstream)


async def _let_roots_arrive(link: Link, told: asyncio.Event) -> None:
    """A link opens only when it is needed, so its first call would race the roots that are to confine it."""
    with suppress(TimeoutError):
        await asyncio.wait_for(told.wait(), _ROOTS_SECONDS)
        await asyncio.sleep(_ROOTS_SETTLE_SECONDS)
    link.roots_told = None if link.roots_told is told else link.roots_told
