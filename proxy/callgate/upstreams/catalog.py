"""What a target lists: tools, prompts, resources and their templates."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field

from callgate.eventloop.background import in_background
from callgate.upstreams.channel import ChannelError, SilenceError
from callgate.upstreams.link import OWN_CLIENT, Link
from callgate.upstreams.tool_schema import ToolSchema, compile_schema
from callgate.wire.errors import METHOD_NOT_FOUND, RpcError
from callgate.wire.jsonrpc import Json
from callgate.wire.methods import TOOLS, ItemKind

TRUSTED_SECONDS = 30  # a schema serves this long, unless the upstream announces a change
MAX_ITEMS = 100_000
MAX_PAGES = 10_000
_LIST_SECONDS = 60  # everyone who asks meanwhile waits for the same answer


@dataclass(slots=True)
class Listing:
    """One kind of item, by its own name."""

    items: dict[str, Json]
    asked_at: float = 0
    change_count: int = 0
    withheld: Collection[str] = ()  # tools that have changed since they were pinned
    _schemas: dict[str, ToolSchema] = field(default_factory=dict)

    def schema_of(self, tool: str) -> ToolSchema:
        if tool not in self._schemas:
            self._schemas[tool] = compile_schema(self.items[tool].get("inputSchema") or {})
        return self._schemas[tool]


class Catalog:
    """An upstream's lists, as one link sees them."""

    def __init__(self, link: Link, review: Callable[[Link, Listing], Awaitable[Collection[str]]]) -> None:
        self._link, self._review = link, review
        self._listings: dict[ItemKind, Listing] = {}
        self._fetches: dict[ItemKind, asyncio.Task[Listing]] = {}

    def cached(self, kind: ItemKind, max_age: float) -> Listing | None:
        listing = self._listings.get(kind)
        is_current = listing and listing.change_count == self._link.changes[kind]
        return listing if listing and is_current and time.monotonic() - listing.asked_at < max_age else None

    async def fetch(self, kind: ItemKind) -> Listing:
        """Callers that ask at the same time share one answer. Raises ChannelError."""
        if kind not in self._fetches or self._fetches[kind].done():
            self._fetches[kind] = in_background(self._read(kind))
        return await asyncio.shield(self._fetches[kind])

    async def _read(self, kind: ItemKind) -> Listing:
        listing = Listing({}, time.monotonic(), self._link.changes[kind])
        try:
            if self._link.offers(kind):
                async with asyncio.timeout(_LIST_SECONDS):
                    async for item in read_pages(self._link, kind.list_method, kind.field):
                        if type(name := item.get(kind.name_field)) is str:
                            listing.items.setdefault(name, item)
        except TimeoutError:
            raise SilenceError(
                f"did not finish {kind.list_method} in {_LIST_SECONDS} seconds", may_have_run=False
            ) from None
        except RpcError as error:
            if error.code != METHOD_NOT_FOUND:
                reason = f"answered {kind.list_method} with the error {error.code}"
                raise ChannelError(reason, may_have_run=False) from None
        except ChannelError as error:
            error.may_have_run = False
            raise
        if kind is TOOLS:
            listing.withheld = await self._review(self._link, listing)
        self._listings[kind] = listing
        return listing


async def read_pages(link: Link, method: str, field_name: str) -> AsyncIterator[Json]:
    params: Json = {}
    count = 0
    for _ in range(MAX_PAGES):
        page = await link.request(method, params, OWN_CLIENT)
        for item in page[field_name] if type(page.get(field_name)) is list else ():
            count += 1
            if type(item) is dict:
                yield item
        if page.get("nextCursor") is None:
            return
        if count > MAX_ITEMS or params == {"cursor": page["nextCursor"]}:
            break
        params = {"cursor": page["nextCursor"]}
    raise ChannelError(f"has a list of {field_name} with no end")
