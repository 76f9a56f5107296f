"""A person's own messages and memos."""

from collections.abc import Callable
from typing import TypeVar

from callgate.console.changes import ask_first, change_state, is_confirmed, typed
from callgate.console.page import Page, PageError, Response, get, post
from callgate.identity.change import Change
from callgate_backends.messages.mailbox import Mailbox
from callgate_backends.messages.message import Box
from callgate_backends.messages.post import Post
from callgate_backends.surroundings import Actor

T = TypeVar("T")

PATH = "/messages"
_PAGE_SIZE = 20
_BOXES: dict[str, Box] = {"": "received", "sent": "sent", "memos": "memos"}


async def count_unread(page: Page) -> int:
    return await _in_mailbox(page, lambda mailbox: mailbox.count("received", unread=True))


async def show(page: Page) -> Response:
    box, offset = _box(page), page.number("offset", 0)
    found = await _in_mailbox(page, lambda mailbox: mailbox.listed(box, offset, _PAGE_SIZE + 1))
    # An agent may have pasted a key.
    shown = await page.deployment.pipeline.shaper.shape({"": [one._asdict() for one in found[:_PAGE_SIZE]]}, ())
    signed = list(zip(shown[""], (message.signature for message in found), strict=False))
    more = offset + _PAGE_SIZE if len(found) > _PAGE_SIZE else None
    return await page.render("messages.html", box=typed(page, "box"), messages=signed, offset=offset, more=more)


async def mark_read(page: Page) -> Response:
    ids = [one for one in page.form.getlist("id") if one.isprintable()]
    await _in_mailbox(page, lambda mailbox: mailbox.mark_read(ids, page.now), writes=True)
    return page.redirect(PATH, offset=page.number("offset", 0) or None)


async def delete(page: Page) -> Response:
    box, message_id = _box(page), typed(page, "id")
    if box == "sent" or await _in_mailbox(page, lambda mailbox: mailbox.find(box, message_id)) is None:
        raise PageError(404)
    noun = "memo" if box == "memos" else "message"
    if not is_confirmed(page):
        return await ask_first(page, f"Delete this {noun}?", "It will be gone for good.", f"Delete the {noun}", PATH)

    def work(change: Change) -> None:
        if Mailbox(change.connection, page.site, _owner(page)).delete(box, message_id):
            change.log(page.site, "messages delete", message_id)

    await change_state(page, work)
    return page.redirect(PATH, f"The {noun} is deleted.", box=typed(page, "box"))


def _box(page: Page) -> Box:
    if (box := _BOXES.get(typed(page, "box"))) is None:
        raise PageError(404)
    return box


def _owner(page: Page) -> Actor:
    return Actor(page.person.name, "person")


async def _in_mailbox(page: Page, work: Callable[[Mailbox], T], *, writes: bool = False) -> T:
    return await page.store.run(Post(page.backend_site("messages")).with_mailbox, _owner(page), work, writes)


routes = [get(PATH, show), post(f"{PATH}/read", mark_read), post(f"{PATH}/delete", delete)]
