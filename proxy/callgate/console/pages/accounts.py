"""A site's accounts and their roles."""

from sqlalchemy import Connection

from callgate.console.authority import check_an_admin_remains, managed_account, may_manage
from callgate.console.changes import PAGE_SIZE, ask_first, change_state, entered, is_confirmed, read, typed
from callgate.console.page import Page, Response, get, post
from callgate.identity.accounts import Account, accounts_where, keys_ended_by, set_role
from callgate.identity.change import Change, RequestError
from callgate.identity.roles import ADMINISTRATOR_ROLES, ROLES
from callgate.state.tables import accounts

PATH = "/settings/accounts"


class _UnconfirmedError(Exception):
    """The message is what the person may not have meant."""


async def show(page: Page, error: str = "") -> Response:
    search, after = typed(page, "q"), typed(page, "after")
    wanted = accounts.c.site == page.site, accounts.c.name.icontains(search, autoescape=True), accounts.c.name > after
    found = await read(page, lambda connection: accounts_where(connection, *wanted, limit=PAGE_SIZE + 1))
    return await page.render(
        "accounts.html",
        400 if error else 200,
        accounts=[(account, may_manage(page, account.name, account.role)) for account in found[:PAGE_SIZE]],
        roles=[role for role in ROLES if may_manage(page, "", role)],
        search=search,
        after=after,
        more=page.url(PATH, q=search, after=found[-2].name) if len(found) > PAGE_SIZE else "",
        entered=entered(page, "name", "role"),
        **({"error": error} if error else {}),
    )


async def add(page: Page) -> Response:
    name, role = typed(page, "name"), typed(page, "role")

    def work(change: Change) -> None:
        if (account := _checked(page, change.connection, name, role)) and account.role != role:
            raise RequestError(f"`{account.name}` exists already, as {account.role}. Change its role in the list.")
        set_role(change, page.site, name, role)

    try:
        await change_state(page, work)
    except RequestError as error:
        return await show(page, str(error))
    return page.redirect(PATH, f"Added {name} as {role}.")


async def change_role(page: Page) -> Response:
    name, role = typed(page, "name"), typed(page, "role")
    place = {"q": typed(page, "q"), "after": typed(page, "after")}

    def work(change: Change) -> None:
        if (account := _checked(page, change.connection, name, role)) is None:
            raise RequestError(f"This site has no account `{name}`.")
        if account.role == "admin" != role:
            check_an_admin_remains(page.config, change.connection, account)
        if not is_confirmed(page) and (consequence := _consequence(page, change.connection, account, role)):
            raise _UnconfirmedError(consequence)
        set_role(change, page.site, name, role)

    try:
        await change_state(page, work)
    except RequestError as error:
        return page.redirect(PATH, error=str(error), **place)
    except _UnconfirmedError as consequence:
        return await ask_first(page, f"Change the role of {name} to {role}?", str(consequence), "Change the role", PATH)
    notice = f"The role of {name} is now {role}."
    if _is_oneself(page, name) and role not in ADMINISTRATOR_ROLES:  # this page is no longer theirs to see
        return page.redirect("/", notice, site=page.site if role == "approver" else None)
    return page.redirect(PATH, notice, **place)


def _checked(page: Page, connection: Connection, name: str, role: str) -> Account | None:
    if not may_manage(page, "", role):
        raise RequestError("Only an admin may make someone an admin.")
    if role not in ROLES:
        raise RequestError("Choose one of the roles.")
    return managed_account(page, connection, name)


def _is_oneself(page: Page, name: str) -> bool:
    return name == page.person.name and not page.person.is_local


def _consequence(page: Page, connection: Connection, account: Account, role: str) -> str:
    if _is_oneself(page, account.name) and role != account.role:
        return "This is your own account. You cannot give yourself the present role back."
    if account.role in ADMINISTRATOR_ROLES and role not in ADMINISTRATOR_ROLES:
        return "Its daily address ends at once, with its open streams. Its connection keys work until they are revoked."
    if ended := keys_ended_by(connection, account, role, page.now):
        return f"An owner issued {len(ended):,} of its keys, and may still hold them. Those will be revoked."
    return ""


routes = [get(PATH, show), post(PATH, add), post(f"{PATH}/role", change_role)]
