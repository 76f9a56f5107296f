"""What the page's script asks about files. Each answer is JSON, and a refusal is `{"error": {code, message}}`."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec
from starlette.responses import JSONResponse

from callgate.calls.refusal import RefusalError
from callgate.console.difference import difference, lines_of
from callgate.console.page import Page, PageError, Response, Route, post
from callgate.console.pages.editor.access import MAX_TEXT_BYTES, SiteFiles
from callgate.console.pages.editor.endings import for_editing, sample_of
from callgate.wire.jsonrpc import Json
from callgate_backends import ToolError
from callgate_backends.files import paths

_MAX_BODY_BYTES = 2 * MAX_TEXT_BYTES + 2**16  # JSON doubles quotes and line ends
_HELD = "By the rule `{rule}`, an approver must agree to this. {then}"
_WHAT_NEXT = {"approval_required": "When they have, try again.", "proposed": "It is saved as a proposal."}


class Asked(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    cursor: str = ""
    destination: str = ""
    identity: str = ""  # by which the file is found if it has moved
    sample: Annotated[str, msgspec.Meta(max_length=3)] = ""
    text: str = ""
    version: str = ""  # the one that the page has


async def _folder(page: Page, files: SiteFiles, asked: Asked) -> Json:
    return await files.folder(asked.path, asked.cursor)


async def _file(page: Page, files: SiteFiles, asked: Asked) -> Json:
    path = _spelled(asked.path)
    try:
        return await _opened(files, path, asked.version)
    except RefusalError as refusal:
        is_missing = refusal.code == "NOT_FOUND"
        if is_missing and asked.identity and (moved := await files.moved_to(path, asked.identity)):
            return await _opened(files, _spelled(moved), asked.version)
        return {"path": path, "error": _error(refusal)}


async def _opened(files: SiteFiles, path: str, known_version: str) -> Json:
    identity, text = await files.identity(path), await files.text(path)
    found = {"path": path, "identity": identity, "version": text.version, "masked": text.is_masked}
    found["sample"] = await asyncio.to_thread(sample_of, text.shown)
    if text.is_masked or text.version != known_version:
        found["text"] = await asyncio.to_thread(for_editing, text.shown)
    return found


async def _save(page: Page, files: SiteFiles, asked: Asked) -> Json:
    version = await files.save(asked.path, asked.text, asked.version, asked.sample)
    return {"version": version, "identity": await files.identity(asked.path)}


async def _move(page: Page, files: SiteFiles, asked: Asked) -> Json:
    destination = _spelled(asked.destination)
    await files.change("move_file", source=asked.path, destination=destination)
    return {"destination": destination}


async def _delete(page: Page, files: SiteFiles, asked: Asked) -> Json:
    await files.change("delete_file", path=asked.path)
    return {}


async def _difference(page: Page, files: SiteFiles, asked: Asked) -> Json:
    theirs = (await files.text(asked.path)).shown

    def draw() -> str:
        found = difference(lines_of(for_editing(theirs)), lines_of(asked.text))
        return page.fragment("editor_difference.html", found=found)

    return {"html": await asyncio.to_thread(draw)}


def _spelled(path: str) -> str:
    """As the file list has it, so that `./a` and `a` share a tab."""
    return paths.show(paths.parse_below_root(path))


def _error(refusal: RefusalError) -> Json:
    if then := _WHAT_NEXT.get(refusal.receipt["status"]):
        message = _HELD.format(rule=refusal.rule, then=then)
        return {"code": refusal.code, "message": message, "approval_url": refusal.receipt["approval_url"]}
    return {"code": refusal.code, "message": refusal.text.removesuffix(" Nothing was run.")}


def _route(name: str, answer: Callable[[Page, SiteFiles, Asked], Awaitable[Json]]) -> Route:
    async def handler(page: Page) -> Response:
        try:
            asked = msgspec.json.decode(page.body, type=Asked)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise PageError(400, f"The request cannot be read: {error}.") from None
        try:
            return JSONResponse(await answer(page, SiteFiles(page), asked))
        except RefusalError as refusal:
            return JSONResponse({"error": _error(refusal)})
        except ToolError as error:
            return JSONResponse({"error": {"code": error.code, "message": error.message}})

    return post(f"/editor/{name}", handler, max_body=_MAX_BODY_BYTES)


routes = [
    _route("folder", _folder),
    _route("file", _file),
    _route("save", _save),
    _route("move", _move),
    _route("delete", _delete),
    _route("difference", _difference),
]
