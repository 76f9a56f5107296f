"""A site's accounts and their roles."""

import re
import secrets
import shlex
import unicodedata
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, insert, select, update

from callgate.editable.problems import suggest
from callgate.identity.change import Change, RequestError, changing
from callgate.identity.roles import ADMINISTRATOR_ROLES, ROLES
from callgate.state.masking import mask_keys
from callgate.state.store import Store
from callgate.state.tables import accounts, keys

_NAME = re.compile(r"\w[\w.@+-]{0,127}")
_NEIGHBOURS = 500


class Account(NamedTuple):
    id: int
    site: str
    name: str
    role: str
    address_generation: int


def accounts_where(connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None) -> list[Account]:
    query = select(*accounts.c[Account._fields]).where(*conditions).order_by(accounts.c.site, accounts.c.name)
    return [Account(*row) for row in connection.execute(query if limit is None else query.limit(limit))]


def find_account(connection: Connection, site: str, name: str) -> Account | None:
    found = accounts_where(connection, accounts.c.site == site, accounts.c.name == _checked(name))
    return found[0] if found else None


def known_account(connection: Connection, site: str, name: str) -> Account:
    if account := find_account(connection, site, name):
        return account
    others = suggest(name, similar_names(connection, site, name))
    advice = f"{others} To add it: {promotion_command(site, name)}".lstrip()
    raise RequestError(f"The site `{site}` has no account `{name}`. {advice}")


def similar_names(connection: Connection, site: str, name: str) -> list[str]:
    """Those worth comparing with a mistyped name: all of a small site's, and of a large one's, its neighbours."""
    names = select(accounts.c.name).where(accounts.c.site == site).limit(_NEIGHBOURS)
    before = names.where(accounts.c.name < name).order_by(accounts.c.name.desc())
    after = names.where(accounts.c.name >= name).order_by(accounts.c.name)
    return [*connection.scalars(before), *connection.scalars(after)]


def promotion_command(site: str, name: str) -> str:
    return f"callgate accounts add {shlex.quote(name)} --site {site} --role admin --execute"


def list_accounts(store: Store, site: str | None = None) -> list[Account]:
    with store.read() as connection:
        return accounts_where(connection, *([accounts.c.site == site] if site else []))


def administrators(store: Store) -> dict[str, list[str]]:
    """The names of each site's admins and owners. A site with none is left out."""
    by_site: dict[str, list[str]] = {}
    with store.read() as connection:
        for account in accounts_where(connection, accounts.c.role.in_(ADMINISTRATOR_ROLES)):
            by_site.setdefault(account.site, []).append(account.name)
    return by_site


def set_role(change: Change, site: str, name: str, role: str) -> str | None:
    """Add the account, or change its role. Returns the role that it had."""
    if role not in ROLES:
        raise RequestError(f"There is no role `{role}`. {suggest(role, ROLES)}")
    name = _checked(name)
    account = find_account(change.connection, site, name)
    if account is None:
        # A random start, so that a database made anew does not bring an old address back.
        row = {"site": site, "name": name, "role": role, "address_generation": secrets.randbits(30)}
        change.connection.execute(insert(accounts), {**row, "revision": change.revision})
        change.log(site, "accounts add", f"{name} as {role}")
        return None
    if account.role != role:
        # Demotion ends the address for good: a later promotion brings a new one.
        generation = account.address_generation + (role not in ADMINISTRATOR_ROLES)
        change.update_account(account.id, role=role, address_generation=generation)
        change.log(site, "accounts add", f"{name} from {account.role} to {role}")
        for key_id in keys_ended_by(change.connection, account, role, change.now):
            end_key(change, account, key_id)
    return account.role


def add_account(store: Store, site: str, name: str, role: str, now: float) -> None:
    with changing(store, now) as change:
        set_role(change, site, name, role)


def keys_ended_by(connection: Connection, account: Account | None, role: str, now: float) -> list[str]:
    """An owner may still hold a key that they issued, and must not gain an admin's rights by another's promotion."""
    if account is None or role != "admin" or account.role == "admin":
        return []
    by_an_owner = (keys.c.issuer_role == "owner") & (keys.c.issuer != account.name)
    is_active = keys.c.revoked_at.is_(None) & (keys.c.expires_at > now)
    return list(connection.scalars(select(keys.c.id).where(keys.c.account_id == account.id, by_an_owner, is_active)))


def end_key(change: Change, holder: Account, key_id: str) -> None:
    change.connection.execute(update(keys).where(keys.c.id == key_id).values(revoked_at=change.now))
    change.update_account(holder.id)
    change.log(holder.site, "keys revoke", f"{key_id} of {holder.name}")


def _checked(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if not _NAME.fullmatch(name) or mask_keys(name) != name:
        advice = "Use up to 128 letters, digits and `_.@+-`, and start with a letter or digit."
        raise RequestError(f"{mask_keys(name)[:140]!r} cannot be an account's name. {advice}")
    return name
