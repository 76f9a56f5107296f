"""A legacy client's small messages about its session."""

from collections.abc import Iterator
from contextlib import suppress

from callgate.calls.call import Call
from callgate.calls.judging import is_shown
from callgate.upstreams.catalog import read_pages
from callgate.upstreams.channel import ChannelError
from callgate.upstreams.link import Link
from callgate.upstreams.routing import Router
from callgate.wire import eras
from callgate.wire.errors import CANCELLED, INVALID_PARAMS, RpcError
from callgate.wire.jsonrpc import Json, id_of, notification


async def acknowledge(call: Call, router: Router) -> Json:
    return {}


async def cancel(call: Call, router: Router) -> Json:
    request_id = id_of({"id": call.params.get("requestId")})
    if call.client.session and request_id is not None and (end := call.client.session.running.get(request_id)):
        end(RpcError(CANCELLED, "The request was cancelled."))
    return {}


async def set_log_level(call: Call, router: Router) -> Json:
    """Links that open later are told when they do."""
    if call.params.get("level") not in eras.LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"`level` must be one of {', '.join(eras.LOG_LEVELS)}.")
    call.client.log_level = call.params["level"]
    for link in _own_links(call, router):
        if "logging" in link.capabilities:
            with suppress(RpcError, ChannelError):
                await link.request(call.method, {"level": call.client.log_level}, call.client)
    return {}


async def tell_upstreams(call: Call, router: Router) -> Json:
    for link in _own_links(call, router):
        await link.send(notification(call.method, call.params))
    return {}


async def list_tasks(call: Call, router: Router) -> Json:
    """Only this account's, whatever else an upstream lists under credentials that others share."""
    listed = []
    for upstream in router.upstreams:
        if "tasks" not in (upstream.capabilities or {}):
            continue
        with suppress(RpcError, ChannelError):
            link = (await upstream.line(call)).link
            async for entry in read_pages(link, call.method, "tasks"):
                task = await router.tasks.find(call, entry.get("taskId"))
                if (
                    task
                    and task.upstream == upstream.upstream
                    and is_shown(call.caller, upstream.subject("tools/call", task.tool))
                ):
                    listed.append(entry)
    return {"tasks": listed}


def _own_links(call: Call, router: Router) -> Iterator[Link]:
    for upstream in router.upstreams if call.client.session else ():
        if (line := upstream.open_line(call)) and not line.link.modern:
            yield line.link
