"""The options that every command shares. They may stand before or after the subcommand."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from callgate.config import Config

Command = TypeVar("Command", bound=Callable[..., Any])


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    if value:
        context.meta[f"callgate.{option.name}"] = value


def shared_options(command: Command) -> Command:
    config = click.option(
        "--config",
        type=click.Path(dir_okay=False, path_type=Path),
        callback=_remember,
        expose_value=False,
        help="The config file.  [default: ./config.yaml]",
    )
    as_json = click.option("--json", is_flag=True, callback=_remember, expose_value=False, help="Print JSON.")
    return config(as_json(command))


def seconds_at(text: str) -> float:
    """The type of an option that takes a date or a time."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("Write it like 2027-03-01 or 2027-03-01T09:00+09:00.") from None


def wants_json() -> bool:
    return "callgate.json" in click.get_current_context().meta


def config_path() -> Path:
    path: Path = click.get_current_context().meta.get("callgate.config", Path("config.yaml"))
    return path


def current_config() -> "Config":
    from callgate.config import load_config

    return load_config(config_path())
