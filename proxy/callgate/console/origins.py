"""Where a request comes from: which host it names, which page sent it, and whether it is from this machine."""

from starlette.requests import Request

from callgate.config import Config
from callgate.config.settings import is_loopback, origin_of

_FORWARDING_SIGNS = ("forwarded", "real-ip", "client-ip", "connecting-ip", "x-original-", "x-envoy-")


def names_own_host(request: Request, config: Config) -> bool:
    return ", ".join(request.headers.getlist("host")).lower() in config.own_hosts


def is_from_own_page(request: Request, config: Config) -> bool:
    """A browser names the origin of every POST. The policy's `origins` are for agents, and count for nothing here."""
    own = origin_of(config.public_url or f"{config.scheme}://{request.headers['host']}")
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    return is_same_origin and request.headers.getlist("origin") in ([], [own])


def is_local(request: Request, config: Config) -> bool:
    """Made on this machine, with nothing in between. Left alone, nginx adds no header, but speaks HTTP/1.0."""
    is_forwarded = request.scope["http_version"] == "1.0" or any(
        name == "via" or any(sign in name for sign in _FORWARDING_SIGNS) for name in request.headers
    )
    return config.is_local and names_own_host(request, config) and is_loopback(client_ip(request)) and not is_forwarded


def client_ip(request: Request) -> str:
    return request.client.host if request.client else ""
