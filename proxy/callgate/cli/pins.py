"""`callgate pins`."""

import difflib
import hashlib
import json
import shlex
import time
from collections.abc import Sequence

import click
from sqlalchemy import Connection

from callgate.cli.options import current_config, shared_options
from callgate.cli.stored import execute_option, opened, show, show_change, show_rows
from callgate.config import Config
from callgate.editable.problems import suggest
from callgate.identity.change import RequestError, changing
from callgate.identity.principal import rfc3339
from callgate.state import tables
from callgate.state.masking import defuse
from callgate.state.pins import Pin, accept, read_pins


@click.group(invoke_without_command=True)
@shared_options
@click.pass_context
def pins(context: click.Context) -> None:
    """See and accept changes to upstreams' tools. A changed tool is withheld until then."""
    if context.invoked_subcommand is None:
        context.invoke(list_)


@pins.command("list")
@shared_options
def list_() -> None:
    """List every pinned tool, and whether it has changed."""
    with opened(current_config()) as store, store.read() as connection:
        # Of a tool's views, a changed one speaks for it.
        by_tool = {
            (pin.upstream, pin.tool): pin for pin in sorted(read_pins(connection), key=lambda pin: bool(pin.changed))
        }
    rows = [
        {
            "upstream": pin.upstream,
            "tool": pin.tool,
            "status": "changed" if pin.changed else "pinned",
            "since": rfc3339(pin.since),
        }
        for _, pin in sorted(by_tool.items())
    ]
    show_rows(
        rows,
        ["upstream", "tool", "status", "since"],
        if_none="No tool is pinned yet. That happens when one is first seen.",
    )


@pins.command()
@click.argument("upstream", required=False)
@click.argument("tool", required=False)
@shared_options
def diff(upstream: str | None, tool: str | None) -> None:
    """Show what has changed."""
    config = current_config()
    with opened(config) as store, store.read() as connection:
        changed = _changed(connection, config, upstream, tool)
    show([_document(pin) for pin in changed], _report(changed) or "No tool has changed.")


@pins.command("accept")
@click.argument("upstream")
@click.argument("tool", required=False)
@click.option("--digest", help="Accept only the change that was shown with this digest.")
@execute_option
@shared_options
def accept_(upstream: str, tool: str | None, digest: str | None, execute: bool) -> None:
    """Accept the change to one tool, or to all of an upstream's."""
    config = current_config()
    with opened(config) as store, changing(store, time.time(), execute) as change:
        changed = _changed(change.connection, config, upstream, tool)
        if not changed:
            raise RequestError("There is no change to accept. `callgate pins list` shows what is pinned.")
        if digest not in (None, _digest(changed)):
            raise RequestError(
                "That is not the change that is waiting now. Look at it again with `callgate pins diff`."
            )
        accept(change.connection, changed, change.now)
        for site in (site for site, settings in config.sites.items() if upstream in settings.upstreams):
            for name in sorted({pin.tool for pin in changed}):
                change.log(site, "pins accept", f"{upstream}: {name}")
    document = {"digest": _digest(changed), "changes": [_document(pin) for pin in changed]}
    would = f"accept this change. To be sure of accepting no other, add --digest {_digest(changed)}.\n{_diffs(changed)}"
    show_change(execute, document, would=would, did=f"Accepted:\n{_diffs(changed)}")


def _changed(connection: Connection, config: Config, upstream: str | None, tool: str | None) -> list[Pin]:
    if upstream and upstream not in config.upstreams:
        raise RequestError(f"There is no upstream `{defuse(upstream, 80)}`. {suggest(upstream, config.upstreams)}")
    found = read_pins(connection, tables.pins.c.changed.is_not(None))
    return [pin for pin in found if upstream in (None, pin.upstream) and tool in (None, pin.tool)]


def _digest(changed: Sequence[Pin]) -> str:
    return hashlib.sha256("\n".join(sorted({pin.changed or "" for pin in changed})).encode()).hexdigest()[:12]


def _document(pin: Pin) -> dict[str, object]:
    definitions = {"accepted": json.loads(pin.accepted), "changed": json.loads(pin.changed or "null")}
    return {
        "upstream": pin.upstream,
        "tool": pin.tool,
        "credentials": pin.credentials,
        "version": pin.version,
        **definitions,
    }


def _report(changed: Sequence[Pin]) -> str:
    sections = []
    for upstream in sorted({pin.upstream for pin in changed}):
        of_upstream = [pin for pin in changed if pin.upstream == upstream]
        command = shlex.join(["callgate", "pins", "accept", upstream, "--digest", _digest(of_upstream), "--execute"])
        sections.append(f"{_diffs(of_upstream)}\nTo accept: {command}")
    return "\n\n".join(sections)


def _diffs(changed: Sequence[Pin]) -> str:
    return "\n".join(dict.fromkeys(map(_diff, changed)))


def _diff(pin: Pin) -> str:
    before, after = (
        json.dumps(json.loads(text), indent=2, ensure_ascii=False) for text in (pin.accepted, pin.changed or "")
    )
    label = f"{pin.upstream}: {pin.tool}"
    lines = difflib.unified_diff(
        before.split("\n"), after.split("\n"), f"{label} (pinned)", f"{label} (now)", lineterm=""
    )
    # The upstream wrote this, and what is invisible is just what a reader needs to see.
    visible = ("".join(one if one.isprintable() else ascii(one)[1:-1] for one in line) for line in lines)
    return "\n".join(click.style(line, fg={"+": "green", "-": "red"}.get(line[:1])) for line in visible)
