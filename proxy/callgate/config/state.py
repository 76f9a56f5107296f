"""The `state` section of config.yaml."""

from typing import Annotated

from msgspec import Meta, Struct

from callgate.config.servers import UNSET_URL
from callgate.editable.document import Node


class State(Struct, frozen=True, forbid_unknown_fields=True):
    """Where accounts, keys, the gates' records and the activity log are kept."""

    url: Annotated[
        str, Meta(description="A postgresql:// URL of a database of its own. The default is SQLite, in `state_dir`.")
    ] = ""


def check_state(root: Node) -> None:
    """Reports what the schema cannot see."""
    url = root["state"]["url"]
    if not url.sound or url.value in (None, UNSET_URL):
        return
    authority, _, path = url.value.partition("://")[2].partition("/")
    if not url.value.startswith(("postgresql://", "postgres://")):
        url.report("This is not a postgresql:// URL.", "For SQLite, leave `state.url` out.")
    elif authority.count("@") > 1 or "@" in path:  # a part of the password would be shown as the host or the database
        url.report("It is unclear where this URL's password ends.", "Write `@` in a value as %40, and `/` as %2F.")
