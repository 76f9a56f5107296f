"""`callgate credits`."""

import time

import click

from callgate.choices import MAX_BALANCE
from callgate.cli.options import current_config, shared_options
from callgate.cli.stored import execute_option, opened, show_change, show_rows, site_filter, site_option

account_filter = click.option("--account", help="Only this account.")


@click.group()
@shared_options
def credits() -> None:  # noqa: A001 - a command has the name of its module
    """Grant credits, and show balances and the ledger."""


@credits.command(context_settings={"ignore_unknown_options": True})  # or -50 would be an option
@site_option
@click.option("--account", required=True, help="An account of the site, or oauth:VALUE for an OAuth caller.")
@click.argument("typed", metavar="AMOUNT")
@execute_option
@shared_options
def grant(site: str, account: str, typed: str, execute: bool) -> None:
    """Give an account credits. A negative AMOUNT takes them back."""
    from callgate.identity.change import changing
    from callgate.identity.grants import grant_credits, grant_text, read_amount

    config = current_config()
    with opened(config, site) as store, changing(store, time.time(), execute) as change:
        amount = -read_amount(typed[1:]) if typed.startswith("-") else read_amount(typed)
        balance, caution = grant_credits(change, config, site, account, amount)
    would, did = ("grant", "Granted") if amount > 0 else ("take back", "Took back")
    what = f"{grant_text(balance, amount)} {caution}".rstrip()
    document = {**balance._asdict(), "amount": amount, **({"warning": caution} if caution else {})}
    show_change(execute, document, would=f"{would} {what}", did=f"{did} {what}")


@credits.command()
@site_filter
@account_filter
@shared_options
def show(site: str | None, account: str | None) -> None:
    """Show what each account has available, held for running calls, and spent."""
    from callgate.identity.change import RequestError
    from callgate.identity.grants import paying_account
    from callgate.state.credits import Balance, balances

    config = current_config()
    with opened(config, site) as store:
        found = balances(store, site)
        if account is not None:
            if site is None:
                raise RequestError("An account belongs to a site, so --account needs --site.")
            with store.read() as connection:
                account = paying_account(connection, config, site, account)
            found = [one for one in found if one.account == account] or [Balance(site, account)]
    if_none = "No account has credits. `callgate credits grant` gives some."
    show_rows([one._asdict() for one in found], Balance._fields, if_none=if_none)


@credits.command("ledger")
@site_option
@account_filter
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=100, show_default=True, help="Lines at most.")
@click.option("--before", type=click.IntRange(1, MAX_BALANCE), metavar="ID", help="Only lines older than this one.")
@shared_options
def ledger_(site: str, account: str | None, limit: int, before: int | None) -> None:
    """List grants, holds, settlements, releases and refunds, newest first."""
    from callgate.identity.grants import paying_account
    from callgate.identity.principal import rfc3339
    from callgate.state.credits import ledger

    config = current_config()
    with opened(config, site) as store:
        if account is not None:
            with store.read() as connection:
                account = paying_account(connection, config, site, account)
        rows = [{**one._asdict(), "time": rfc3339(one.time)} for one in ledger(store, site, account, limit, before)]
    columns = ["id", "time", "account", "kind", "amount", "available", "actor", "name", "ticket"]
    show_rows(rows, columns, if_none="No credits have moved.")
