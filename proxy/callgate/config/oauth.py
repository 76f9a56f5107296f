"""The `oauth` section: the identity provider whose tokens admit callers."""

from typing import Annotated

from msgspec import Meta, Struct

from callgate.config.kinds import WebAddress
from callgate.editable.document import Node


class IdentityProvider(Struct, frozen=True, forbid_unknown_fields=True):
    """The identity provider whose access tokens admit callers."""

    issuer: Annotated[WebAddress, Meta(description="Its issuer, exactly as its tokens give it.")]


def check_oauth(root: Node) -> None:
    """Reports what the schema cannot see."""
