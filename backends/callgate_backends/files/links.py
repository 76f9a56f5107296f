"""Read links. A link holds all that is needed to check it, sealed to its site and path, so nothing is stored."""

from typing import NamedTuple
from urllib.parse import quote

from callgate_backends.files.paths import Parts
from callgate_backends.surroundings import Caller, SiteResources

LINK_PREFIX = "cgm_"
_PURPOSE = "media links"


class Grant(NamedTuple):
    account: str
    key_id: str
    expires_at: int


def new_link(site: SiteResources, parts: Parts, caller: Caller) -> tuple[str, Grant]:
    host = site.host
    grant = Grant(caller.account, caller.key_id, int(host.clock()) + host.link_seconds)
    token = LINK_PREFIX + host.vault(_PURPOSE).seal(list(grant), _place(site, parts)).hex()
    return f"{host.base_url}/media/{site.id}/{token}/{quote('/'.join(parts))}", grant


def grant_of(site: SiteResources, token: str, parts: Parts) -> Grant:
    """Raises ValueError, or what the vault does, if this deployment did not make the token for this file."""
    if not token.startswith(LINK_PREFIX):
        raise ValueError("not a link")
    return Grant(*site.host.vault(_PURPOSE).open(bytes.fromhex(token.removeprefix(LINK_PREFIX)), _place(site, parts)))


def _place(site: SiteResources, parts: Parts) -> str:
    return "/".join((site.id, *parts))
