"""`callgate audit`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime

import click
import msgspec

from callgate.cli.options import current_config, shared_options
from callgate.cli.stored import CELL_LIMIT, check_site, opened, show, show_rows, site_filter
from callgate.state import audit as log
from callgate.state.chain import FIELD_LIMIT
from callgate.state.masking import defuse
from callgate.state.store import Store

EXIT_CHECK_FAILED = 1
MOST_LISTED = 100_000


@contextmanager
def _opened_log(site: str | None) -> Iterator[tuple[Store, list[str]]]:
    """A site that has left the config still has its log."""
    config = current_config()
    with opened(config) as store:
        logged = log.logged_sites(store)
        check_site(site, {"", *config.sites, *logged})
        yield store, logged if site is None else [site]


def _seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("Write it like 2027-03-01 or 2027-03-01T09:00+09:00.") from None


@click.group()
@shared_options
def audit() -> None:
    """List, verify and export the activity log."""


@audit.command("list")
@site_filter
@click.option("--limit", type=click.IntRange(1, MOST_LISTED), default=100, show_default=True, help="How many rows.")
@click.option("--since", type=_seconds, metavar="TIME", help="From this date or time on. With no offset, it is UTC.")
@click.option("--outcome", type=click.Choice(log.OUTCOMES), help="Only this outcome.")
@click.option("--account", help="Only this account.")
@click.option("--key-id", help="Only this key.")
@click.option("--name", help="Only this tool, prompt or command.")
@click.option("--rule", help="Only what this rule decided.")
@click.option("--decision-id", help="Only the call with this receipt.")
@shared_options
def list_(site: str | None, limit: int, since: float | None, **filters: str | None) -> None:
    """Show the latest changes and failures, oldest first. A change is one row, with its last outcome."""
    equal_to = {name: defuse(value, FIELD_LIMIT) for name, value in filters.items() if value is not None}
    with _opened_log(site) as (store, sites):
        rows = log.latest(store, sites, limit, equal_to, since)
    columns = ["time", "site", "account", "client_ip", "method", "name", "outcome", "code", "rule", "target"]
    show_rows(rows, columns, if_none="No entries.")


@audit.command()
@site_filter
@shared_options
def verify(site: str | None) -> None:
    """Check each site's hash chain. Exits 1, and names the first bad entry, if one is broken."""
    with _opened_log(site) as (store, sites):
        verdicts = [log.verify(store, one) for one in sites]
    intact = not any(verdict.first_break for verdict in verdicts)
    text = "\n".join(map(_describe, verdicts)) or "The log is empty."
    show({"ok": intact, "sites": [asdict(verdict) for verdict in verdicts]}, text)
    if not intact:
        sys.exit(EXIT_CHECK_FAILED)


@audit.command()
@site_filter
@shared_options
def export(site: str | None) -> None:
    """Print every entry with its hashes, as JSON lines."""
    encode = msgspec.json.Encoder().encode
    with _opened_log(site) as (store, sites):
        for one in sites:
            for entry in log.export(store, one):
                sys.stdout.buffer.write(encode(entry) + b"\n")
    sys.stdout.buffer.flush()


def _describe(verdict: log.Verdict) -> str:
    site = defuse(verdict.site, CELL_LIMIT) or "(no site)"
    if verdict.first_break:
        return f"{site}: BROKEN. {verdict.first_break.message}"
    return f"{site}: intact, {verdict.entries} {'entry' if verdict.entries == 1 else 'entries'}, head {verdict.head}"
