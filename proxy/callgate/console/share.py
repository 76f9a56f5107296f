"""The pages of shared works. They are the only ones that need no sign-in, and show only titles and texts."""

import asyncio
import re
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from callgate.console.frame import Frame
from callgate_backends import SiteResources, ToolError
from callgate_backends.documents.writing import reading

_LISTED = 50
_NUMBER = re.compile(r"[1-9][0-9]{0,5}")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'none'; base-uri 'none'; "
        "frame-ancestors 'none'; sandbox allow-same-origin"
    ),
    "referrer-policy": "no-referrer",
}


def routes(frame: Frame) -> list[Route]:
    async def show(request: Request) -> Response:
        frame.check_source(request)
        site, token = frame.deployment.sites.get(request.path_params["site"]), request.path_params.get("token")
        number, found = request.query_params.get("page", "1"), None
        if site and "documents" in site.backends and _NUMBER.fullmatch(number) and (token or "").isprintable():
            look = partial(_work, site, token) if token else partial(_listing, site)
            found = await asyncio.to_thread(look, int(number))
        if site is None or found is None:  # one answer for all, which says nothing of what exists
            return _page(frame, "share_missing.html", 404, indexed=False)
        shown = await frame.deployment.pipeline.shaper.shape(found, ())
        about = {"site": site.id, "site_name": frame.config.site_name(site.id), "number": int(number)}
        return _page(frame, "share_work.html" if token else "share_listing.html", 200, **about, **shown)

    return [Route("/share/{site}", show), Route("/share/{site}/{token}", show)]


def _work(site: SiteResources, token: str, number: int) -> dict[str, Any] | None:
    with reading(site) as shelf:
        if (document := shelf.find(share_token=token)) is None:
            return None
        try:
            text, pages = shelf.text_page(document, number)
        except ToolError:
            return None
    about = {"title": document.title, "path": document.share_path, "indexed": document.visibility == "public"}
    return {**about, "text": text, "pages": pages}


def _listing(site: SiteResources, number: int) -> dict[str, Any] | None:
    with reading(site) as shelf:
        found = shelf.listed((number - 1) * _LISTED, _LISTED + 1, visibility="public")
    works = [{"title": one.title, "path": one.share_path, "updated_at": one.updated_at} for one in found[:_LISTED]]
    return {"works": works, "has_more": len(found) > _LISTED, "indexed": True} if works else None


def _page(frame: Frame, template: str, status: int, **context: Any) -> Response:
    response = frame.html(template, status, **context)
    response.headers.update(_HEADERS if context["indexed"] else {**_HEADERS, "x-robots-tag": "noindex, nofollow"})
    return response
