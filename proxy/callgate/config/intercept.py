"""The `intercept` section."""

from typing import Annotated

from msgspec import Meta, Struct

from callgate.editable.document import Node


class Intercept(Struct, frozen=True, forbid_unknown_fields=True):
    """How `callgate intercept` judges clients that cannot be pointed at the proxy."""

    site: Annotated[str, Meta(description="The site that intercepted calls are judged for.")]


def check_intercept(root: Node) -> None:
    """Reports what the schema cannot see."""
