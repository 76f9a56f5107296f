"""`callgate accounts`."""

import time

import click

from callgate.cli.options import current_config, shared_options
from callgate.cli.stored import execute_option, opened, show_change, show_rows, site_filter, site_option
from callgate.identity.roles import ADMINISTRATOR_ROLES, ROLES


@click.group()
@shared_options
def accounts() -> None:
    """Add and list a site's accounts."""


@accounts.command()
@click.argument("name")
@site_option
@click.option("--role", required=True, type=click.Choice(ROLES), help="Only an admin or owner has a daily address.")
@execute_option
@shared_options
def add(name: str, site: str, role: str, execute: bool) -> None:
    """Add an account, or change its role."""
    from callgate.identity.accounts import find_account, keys_ended_by, set_role
    from callgate.identity.change import changing

    with opened(current_config(), site, create=execute) as store, changing(store, time.time(), execute) as change:
        ended = keys_ended_by(change.connection, find_account(change.connection, site, name), role, change.now)
        before = set_role(change, site, name, role)
    if before is None:
        what = f"{name} to the site {site} as {role}."
        would, did = f"add {what}", f"Added {what}"
    elif before == role:
        would, did = f"leave {name} as {role}.", f"The role of {name} is {role} already."
    else:
        what = f"the role of {name} on the site {site} from {before} to {role}."
        if before in ADMINISTRATOR_ROLES and role not in ADMINISTRATOR_ROLES:
            what += " That ends its daily address. Its connection keys work until they are revoked."
        if ended:
            what += f" That revokes the keys that an owner issued for it: {', '.join(ended)}."
        would, did = f"change {what}", f"Changed {what}"
    show_change(execute, {"site": site, "name": name, "role": role, "previous_role": before}, would=would, did=did)


@accounts.command("list")
@site_filter
@shared_options
def list_(site: str | None) -> None:
    """List accounts and their roles."""
    from callgate.identity.accounts import list_accounts

    with opened(current_config(), site) as store:
        rows = [{"site": one.site, "name": one.name, "role": one.role} for one in list_accounts(store, site)]
    show_rows(rows, ["site", "name", "role"], if_none="No accounts. `callgate accounts add` adds one.")
