"""A site's files for a person. Each look and each change is judged as the tool call that it is."""

import asyncio
import secrets
from typing import NamedTuple

from callgate.calls.call import Call, Caller, Client, discard
from callgate.calls.refusal import RefusalError
from callgate.console.page import Page, PageError
from callgate.console.pages.editor.endings import for_storing
from callgate.doors.visits import read_visit
from callgate.gates.keeper import pass_stateless_gates
from callgate.identity.principal import Principal
from callgate.policy.inputs import caller_input
from callgate.policy.obligations import IDEMPOTENCY_KEY
from callgate.upstreams.builtin import BackendTarget
from callgate.upstreams.deciding import decide_call
from callgate.upstreams.target import Route
from callgate.wire.jsonrpc import Json, object_at
from callgate.wire.methods import TOOLS
from callgate_backends.files import paths
from callgate_backends.files.tools import Files
from callgate_backends.files.versions import ABSENT, expecting, version_of

MAX_TEXT_BYTES = 4 * 2**20  # a browser's textarea is too slow beyond this

_BACKEND = "files"
_CLIENT = Client("console", {})
_NOT_TEXT = "This file is binary, or text in another encoding than UTF-8, so it cannot be edited here."


class Text(NamedTuple):
    shown: str
    is_masked: bool

    @property
    def version(self) -> str:
        """Of what is shown. So a masked text never has the file's version, and tells nothing of what is hidden."""
        return version_of(self.shown.encode())


def has_files(page: Page) -> bool:
    return _BACKEND in page.config.sites[page.site].backends


class SiteFiles:
    """Its methods raise RefusalError, or ToolError for a path that is none."""

    def __init__(self, page: Page) -> None:
        self._page, self._pipeline = page, page.deployment.pipeline
        for target in self._pipeline.routers[page.site].targets:
            if isinstance(target, BackendTarget) and isinstance(target.instance, Files):
                self._target, self.lookout = target, target.instance.lookout
                return
        raise PageError(400, "This site has no files backend.")

    async def may_look(self, tool: str, path: str) -> bool:
        try:
            await self._judge(self._call(tool, {"path": path}))
        except RefusalError:
            return False
        return True

    async def folder(self, path: str, cursor: str) -> Json:
        call = self._call("list_files", {"path": path, "cursor": cursor})
        listing = await self._pipeline.shaper.shape(await self._look(call), call.redactions)
        return object_at(listing, "structuredContent")

    async def text(self, path: str) -> Text:
        call = self._call("read_file", {"path": path})
        try:
            result = await self._look(call)
        except RefusalError as refusal:
            raise RefusalError("NOT_TEXT", _NOT_TEXT) if refusal.code == "NOT_TEXT" else refusal from None
        stored = result["content"][0]["text"]
        if "\0" in stored:
            raise RefusalError("NOT_TEXT", _NOT_TEXT)
        shown = (await self._pipeline.shaper.shape(result, call.redactions))["content"][0]["text"]
        return Text(shown, shown != stored)

    async def save(self, path: str, edited: str, version: str, sample: str) -> str:
        """Gives the new version. `sample` has the line ending and mark for a file that does not exist."""
        if "\0" in edited:
            raise RefusalError("NOT_TEXT", "The text holds a NUL character, which would make the file binary.")
        before = sample if version == ABSENT else await self._unchanged(path, version)
        content = await asyncio.to_thread(for_storing, edited, before)
        _require_small(len(content.encode()))
        with expecting(version):
            await self.change("write_file", path=path, content=content)
        return version_of(content.encode())

    async def change(self, tool: str, **arguments: str) -> None:
        plan = self._page.deployment.policy.current.plan("tools/call", tool, "", _BACKEND)
        if IDEMPOTENCY_KEY in plan.gate_arguments:
            arguments[IDEMPOTENCY_KEY] = secrets.token_hex(16)
        await self._pipeline.run(self._call(tool, arguments))

    async def identity(self, path: str) -> str:
        return await asyncio.to_thread(self.lookout.identity, paths.parse(path))

    async def moved_to(self, path: str, identity: str) -> str | None:
        """Only to a place where the person may read it."""
        parts = await asyncio.to_thread(self.lookout.moved_to, paths.parse(path), identity)
        found = parts and paths.show(parts)
        return found if found and found.isprintable() and await self.may_look("read_file", found) else None

    async def _unchanged(self, path: str, version: str) -> str:
        try:
            text = await self.text(path)
        except RefusalError as refusal:
            if refusal.code != "NOT_FOUND":
                raise
            raise RefusalError("FILE_CHANGED", "The file was deleted or moved meanwhile. Save again.") from None
        if text.is_masked:
            raise RefusalError("WOULD_STORE_MASK", "The file holds a value that is masked for you, so it is read only.")
        if text.version != version:
            raise RefusalError("FILE_CHANGED", "The file has changed since it was read, so it was not written.")
        return text.shown

    async def _look(self, call: Call) -> Json:
        """Not through the gates that count: a live view reads again and again, and would use up the agents' limits."""
        try:
            route = await self._judge(call)
        except RefusalError as refusal:
            await self._pipeline.recorder.after_error(call, refusal)
            raise
        _require_small(call.policy_input["facts"].get("file_bytes", 0))
        return await self._target.execute(call, route)

    async def _judge(self, call: Call) -> Route:
        await self._pipeline.admission.contexts.give_to(call.caller)
        target, name = self._target, call.params["name"]
        call.subject = target.subject(call.method, name)
        route = Route(target, call.subject, call.arguments, target.last_listed[TOOLS].schema_of(name))
        decision = call.decision = await decide_call(call, route)
        pass_stateless_gates(call, decision)
        if decision.effect != "allow" or call.policy_input["tool"]["paid"]:
            text = "By the policy, reading this needs an approver or costs credits, so the editor does not show it."
            raise RefusalError("POLICY_DENIED", text, rule=decision.rule)
        return route

    def _call(self, tool: str, arguments: Json) -> Call:
        page, now = self._page, self._page.deployment.clock()
        visit = read_visit(page.request.scope, page.site)
        visit.kind, visit.credential, visit.client_ip = "console", "", page.client_ip
        name, claims = page.person.name, page.person.claims
        principal = Principal(page.site, name, page.role, ("*",), "console", "console", "active", now, claims)
        # The console has checked the host and the origin, by stricter rules.
        http = {"origin_allowed": True, "host_allowed": True, "client_ip": visit.client_ip, "headers": visit.headers}
        known = caller_input(page.site, principal.document, http, now)
        caller = Caller(visit, principal, page.deployment.policy.current, known, now, vouched_for=True)
        return Call(caller, _CLIENT, 1, "tools/call", {"name": tool, "arguments": arguments}, discard)


def _require_small(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise RefusalError("FILE_TOO_LARGE", f"It has {size:,} bytes, and the editor takes {MAX_TEXT_BYTES:,} at most.")
