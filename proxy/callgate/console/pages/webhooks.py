"""A site's webhooks, and their latest deliveries."""

from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Connection

from callgate.console.page import ADMINS, Page, PageError, Response, get, post
from callgate.identity.change import Change, RequestError, changing
from callgate.state.webhooks import EVENT_TYPES
from callgate.webhooks import registry
from callgate.webhooks.destinations import check_console_url, parse_url
from callgate.webhooks.posting import Poster
from callgate.webhooks.registry import Webhook
from callgate.webhooks.sender import Sender

PATH = "/settings/webhooks"
DELIVERIES_SHOWN = 20

Result = TypeVar("Result")


async def show(page: Page) -> Response:
    return await _render(page)


async def add(page: Page) -> Response:
    """Answers with the page itself, because a redirect would have to keep the secret somewhere."""
    typed, events = page.form.get("url", ""), page.form.getlist("events")
    try:
        url = parse_url(typed)
        check_console_url(url, page.config.webhooks.allow_networks)
        added, secret = await _change(page, lambda change: registry.add_webhook(change, page.site, url, events))
    except RequestError as error:
        return await _render(page, 400, error=str(error), typed=typed, chosen=events)
    return await _render(page, added=added, secret=secret)


async def test(page: Page) -> Response:
    def find() -> Webhook:
        with page.store.read() as connection:
            return _changeable(page, connection)

    sender = Sender(page.store, Poster(page.config.webhooks), page.deployment.clock)
    attempt = await sender.test(await page.store.run(find))
    if attempt.delivered:
        return page.redirect(PATH, f"The test event was delivered: {attempt.result}.")
    return page.redirect(PATH, error=f"The test event was not delivered: {attempt.result}")


async def remove(page: Page) -> Response:
    await _change_webhook(page, registry.remove_webhook)
    return page.redirect(PATH, "The webhook is removed.")


async def enable(page: Page) -> Response:
    await _change_webhook(page, registry.enable_webhook)
    return page.redirect(PATH, "The webhook is enabled.")


async def retry(page: Page) -> Response:
    count = await _change_webhook(page, registry.retry_deliveries)
    return page.redirect(PATH, f"{count:,} {'delivery is' if count == 1 else 'deliveries are'} being sent again.")


async def _render(page: Page, status: int = 200, **context: Any) -> Response:
    def read() -> list[tuple[Webhook, list[registry.Delivery], bool]]:
        return [
            (webhook, registry.list_deliveries(page.store, webhook.id, DELIVERIES_SHOWN), _may_change(page, webhook))
            for webhook in registry.list_webhooks(page.store, page.site)
        ]

    context = {"typed": "", "chosen": EVENT_TYPES, "secret": "", "event_types": EVENT_TYPES, **context}
    return await page.render("webhooks.html", status, webhooks=await page.store.run(read), **context)


async def _change(page: Page, work: Callable[[Change], Result]) -> Result:
    def commit() -> Result:
        with changing(page.store, page.now, by=page.person.name) as change:
            return work(change)

    return await page.store.run(commit)


async def _change_webhook(page: Page, work: Callable[[Change, Webhook], Result]) -> Result:
    return await _change(page, lambda change: work(change, _changeable(page, change.connection)))


def _changeable(page: Page, connection: Connection) -> Webhook:
    try:
        webhook = registry.find_webhook(connection, page.form.get("id", ""), page.site)
    except RequestError:
        raise PageError(404) from None
    if not _may_change(page, webhook):
        raise PageError(403, "The operator added this webhook, so only an admin may test or change it.")
    return webhook


def _may_change(page: Page, webhook: Webhook) -> bool:
    """The operator's may point at an internal address, and may be there to watch the site's owner."""
    return bool(webhook.created_by) or page.role in ADMINS


routes = [
    get(PATH, show),
    post(PATH, add),
    post(f"{PATH}/test", test),
    post(f"{PATH}/remove", remove),
    post(f"{PATH}/enable", enable),
    post(f"{PATH}/retry", retry),
]
