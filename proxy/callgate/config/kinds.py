"""The kinds of value that several settings share."""

from typing import Annotated

from msgspec import Meta

Name = Annotated[
    str,
    Meta(pattern="^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$", description="Use up to 64 letters, digits, `_` and `-`."),
]
NodeName = Annotated[str, Meta(pattern="^[A-Za-z0-9_.-]{0,253}$")]  # such as a host name
WebAddress = Annotated[str, Meta(pattern=r"^https?://[^\s/?#]+\S*$")]
