"""Whether someone who asked earlier still has the right to, without their credential at hand."""

from sqlalchemy import Connection, select

from callgate.identity.accounts import ADMINISTRATOR_ROLES, accounts_where
from callgate.state.tables import accounts, keys


def role_now(connection: Connection, site: str, account: str, key_id: str) -> str | None:
    """None if the key or address was revoked. One that has merely run out was good when it asked."""
    found = accounts_where(connection, accounts.c.site == site, accounts.c.name == account)
    if key_id.startswith("oauth_"):
        return "member"
    if not found or connection.scalar(select(keys.c.revoked_at).where(keys.c.id == key_id)) is not None:
        return None
    is_current = found[0].role in ADMINISTRATOR_ROLES and key_id.endswith(f"_{found[0].address_generation:08x}")
    return None if key_id.startswith("address_") and not is_current else found[0].role


def issuers_of(connection: Connection, *key_ids: str) -> list[str]:
    """The people who issued these keys in the console, and so were shown them."""
    return list(connection.scalars(select(keys.c.issuer).where(keys.c.id.in_(key_ids), keys.c.issuer != "")))
