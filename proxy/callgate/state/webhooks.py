"""Queues webhook events, in the transaction of the thing that they announce. `callgate.webhooks` sends them."""

import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select

from callgate.state.chain import log_time
from callgate.state.tables.webhooks import deliveries, webhooks
from callgate.wire.jsontext import dump

DENIED = "call.denied"
EVENT_TYPES = ("approval.waiting", "proposal.waiting", "work.finished", DENIED)
MOST_WAITING = 10_000  # of one type, for one webhook

_ENABLED = select(*webhooks.c["id", "events", "denials_paid_until", "denials_skipped"]).where(
    webhooks.c.site == bindparam("of_site"), webhooks.c.disabled_at.is_(None)
)
_WAITING = select(func.count()).where(
    deliveries.c.webhook == bindparam("of_webhook"),
    deliveries.c.event_type == bindparam("of_type"),
    deliveries.c.due_at.is_not(None),
)


def announce(connection: Connection, site: str, event_type: str, data: Mapping[str, Any], now: float) -> None:
    """`data` is JSON, and holds no body, argument or secret."""
    for webhook in _subscribers(connection, site, event_type):
        if _waiting(connection, webhook.id, event_type) < MOST_WAITING:
            connection.execute(insert(deliveries), new_delivery(webhook.id, site, event_type, data, now))


def new_delivery(webhook: str, site: str, event_type: str, data: Mapping[str, Any], now: float) -> dict[str, Any]:
    event = {"type": event_type, "timestamp": log_time(now), "data": {"site": site, **data}}
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "webhook": webhook,
        "event_type": event_type,
        "body": dump(event).decode(),
        "created_at": now,
        "status": "waiting",
        "due_at": now,
        "attempts": 0,
        "result": "",
    }


def _subscribers(connection: Connection, site: str, event_type: str) -> list[Row[Any]]:
    return [webhook for webhook in connection.execute(_ENABLED, {"of_site": site}) if event_type in webhook.events]


def _waiting(connection: Connection, webhook: str, event_type: str) -> int:
    return connection.execute(_WAITING, {"of_webhook": webhook, "of_type": event_type}).scalar_one()
