"""A site's upstreams: their health, and the tools that pins withhold. No setting is shown: any may hold a secret."""

import asyncio
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from callgate.console.authority import is_admin_of
from callgate.console.changes import change_state, read, typed
from callgate.console.difference import Difference, difference, lines_of
from callgate.console.page import ADMINS, Page, PageError, Response, at_home, get, post
from callgate.eventloop.background import in_background
from callgate.identity.accounts import accounts_where
from callgate.identity.change import Change, RequestError
from callgate.identity.pin_review import accept_changes, changed_pins, digest_of, readable, sites_using
from callgate.state.pins import Pin
from callgate.state.tables import accounts
from callgate.upstreams.upstream import UpstreamTarget
from callgate.wire.methods import TOOLS

PATH = "/settings/upstreams"
_TOOLS_SHOWN = 50  # of each upstream; accepting those brings the next
_LINES_SHOWN = 1000
_TOOLS_JUDGED = 1000
_CHECK_SECONDS = 10
_ERAS = {(True, True): "modern and legacy", (True, False): "modern", (False, True): "legacy"}

_checks: WeakKeyDictionary[UpstreamTarget, asyncio.Task[bool]] = WeakKeyDictionary()


class Health(NamedTuple):
    name: str
    status: str  # healthy, down or unknown
    trouble: str
    transport: str
    era: str
    tools: int | None
    is_pinned: bool
    lacks_a_rule: bool


class Withheld(NamedTuple):
    tool: str
    since: float
    digest: str
    differences: list[Difference]

    @property
    def is_whole(self) -> bool:
        """Nobody is asked to accept what they were not shown."""
        return all(one.is_whole for one in self.differences)


def health_of(page: Page) -> list[Health]:
    return [_health(page, name) for name in dict.fromkeys(page.config.sites[page.site].upstreams)]


def withheld_pins(page: Page, connection: Connection, upstream: str) -> list[Pin]:
    """A definition that was seen under another site's credentials is that site's business."""
    if not page.config.upstreams[upstream].pin:
        return []
    changed = changed_pins(connection, page.config, upstream)
    if _may_accept(page, upstream):
        return changed
    named = accounts.c.name.in_({pin.credentials for pin in changed})
    own = {"", *(account.name for account in accounts_where(connection, accounts.c.site == page.site, named))}
    return [pin for pin in changed if pin.credentials in own or pin.credentials.startswith(f"{page.site}/")]


async def show(page: Page) -> Response:
    upstreams = health_of(page)
    pins = await read(page, lambda connection: [withheld_pins(page, connection, one.name) for one in upstreams])
    rows = []
    for health, changed in zip(upstreams, pins, strict=True):
        tools = _by_tool(changed)
        shown = await asyncio.to_thread(list, map(_withheld, tools[:_TOOLS_SHOWN]))
        is_all_shown = len(shown) == len(tools) and all(one.is_whole for one in shown)
        review = {"shown": shown, "count": len(tools), "digest": digest_of(changed) if is_all_shown else ""}
        rows.append({"health": health, "may_accept": _may_accept(page, health.name), **review})
    return await page.render("upstreams.html", upstreams=rows)


async def check(page: Page) -> Response:
    name = _named_upstream(page)
    target = page.deployment.upstreams[name]
    if target not in _checks or _checks[target].done():  # two surveys at once would close each other's link
        _checks[target] = in_background(target.survey())
    done, _ = await asyncio.wait([_checks[target]], timeout=_CHECK_SECONDS)
    if not done:
        return page.redirect(PATH, error=f"{name} has not answered in {_CHECK_SECONDS} seconds. The check goes on.")
    if done.pop().result():
        return page.redirect(PATH, f"{name} answers.")
    reason = "It has credentials only for single accounts, or all its sessions are in use."
    return page.redirect(PATH, error=target.trouble or f"{name} cannot be checked from here. {reason}")


async def accept(page: Page) -> Response:
    name, digest = _named_upstream(page), typed(page, "digest")
    if not _may_accept(page, name):
        raise PageError(403, "Only someone who is an admin of every site that uses an upstream may accept its changes.")

    def work(change: Change) -> list[Pin]:
        # The digest says which tool is meant, or all: a browser would alter a name that holds a line break.
        tools = _by_tool(changed_pins(change.connection, page.config, name))
        tool = next((views[0].tool for views in tools if digest_of(views) == digest), None)
        return accept_changes(change, page.config, name, tool, digest)

    try:
        accepted = await change_state(page, work)
    except RequestError as error:
        return page.redirect(PATH, error=str(error))
    return page.redirect(PATH, f"Accepted the change to {', '.join(sorted({pin.tool for pin in accepted}))}.")


def _named_upstream(page: Page) -> str:
    if (name := typed(page, "upstream")) not in page.config.sites[page.site].upstreams:
        raise PageError(404)
    return name


def _may_accept(page: Page, upstream: str) -> bool:
    return is_admin_of(page, sites_using(page.config, upstream))


def _health(page: Page, name: str) -> Health:
    target, settings = page.deployment.upstreams[name], page.config.upstreams[name]
    is_known, tools = TOOLS in target.last_listed, target.last_names(TOOLS)
    plans = (page.deployment.policy.current.plan("tools/call", tool, name, "") for tool in tools)
    return Health(
        name,
        "down" if target.trouble else "healthy" if is_known else "unknown",
        target.trouble,
        "HTTP" if settings.url else "stdio",
        _ERAS.get((bool(target.pool.speaks_modern), bool(target.pool.speaks_legacy)), ""),
        len(tools) if is_known else None,
        settings.pin,
        0 < len(tools) <= _TOOLS_JUDGED and not any(plan.might_allow or plan.packages for plan in plans),
    )


def _by_tool(changed: list[Pin]) -> list[list[Pin]]:
    return [list(views) for _, views in groupby(changed, key=lambda pin: pin.tool)]


def _withheld(views: list[Pin]) -> Withheld:
    texts = dict.fromkeys(map(readable, views))
    differences = [difference(lines_of(before), lines_of(after), _LINES_SHOWN) for before, after in texts]
    return Withheld(views[0].tool, min(pin.since for pin in views), digest_of(views), differences)


routes = [*at_home(get(PATH, show), post(f"{PATH}/check", check)), post(f"{PATH}/accept", accept, roles=ADMINS)]
