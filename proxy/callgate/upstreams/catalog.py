"""What a target lists: tools, prompts, resources and their templates."""

import asyncio
import time
from dataclasses import dataclass, field

from callgate.upstreams.background import in_background
from callgate.upstreams.channel import ChannelError
from callgate.upstreams.link import OWN_CLIENT, Link
from callgate.upstreams.tool_schema import ToolSchema, compile_schema
from callgate.wire.errors import METHOD_NOT_FOUND, RpcError
from callgate.wire.jsonrpc import Json
from callgate.wire.methods import ItemKind

MAX_ITEMS = 100_000
MAX_PAGES = 10_000


@dataclass(slots=True)
class Listing:
    """One kind of item, by its own name."""

    items: dict[str, Json]
    asked_at: float = 0
    change_count: int = 0
    _schemas: dict[str, ToolSchema] = field(default_factory=dict)

    def schema_of(self, tool: str) -> ToolSchema:
        if tool not in self._schemas:
            self._schemas[tool] = compile_schema(self.items[tool].get("inputSchema"))
        return self._schemas[tool]


class Catalog:
    """An upstream's lists, as one link sees them."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._listings: dict[ItemKind, Listing] = {}
        self._fetches: dict[ItemKind, asyncio.Task[Listing]] = {}

    def cached(self, kind: ItemKind, max_age: float) -> Listing | None:
        listing = self._listings.get(kind)
        is_current = listing and listing.change_count == self._link.changes[kind]
        return listing if listing and is_current and time.monotonic() - listing.asked_at < max_age else None

    async def fetch(self, kind: ItemKind) -> Listing:
        """Callers that ask at the same time share one answer. Raises ChannelError."""
        if kind not in self._fetches or self._fetches[kind].done():
            self._fetches[kind] = in_background(self._read_pages(kind))
        return await asyncio.shield(self._fetches[kind])

    async def _read_pages(self, kind: ItemKind) -> Listing:
        listing = Listing({}, time.monotonic(), self._link.changes[kind])
        params: Json = {}
        for _ in range(MAX_PAGES):
            page = await self._read_page(kind, params)
            for item in page[kind.field] if type(page.get(kind.field)) is list else ():
                if type(item) is dict and type(name := item.get(kind.name_field)) is str:
                    listing.items.setdefault(name, item)
            if page.get("nextCursor") is None:
                self._listings[kind] = listing
                return listing
            if len(listing.items) > MAX_ITEMS or params == {"cursor": page["nextCursor"]}:
                break
            params = {"cursor": page["nextCursor"]}
        raise ChannelError(f"has a list of {kind.field} with no end", may_have_run=False)

    async def _read_page(self, kind: ItemKind, params: Json) -> Json:
        try:
            return await self._link.request(kind.list_method, params, OWN_CLIENT) if self._link.offers(kind) else {}
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND:
                return {}
            raise ChannelError(f"answered {kind.list_method} with the error {error.code}", may_have_run=False) from None
        except ChannelError as error:
            error.may_have_run = False
            raise
