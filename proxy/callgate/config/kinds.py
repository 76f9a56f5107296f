"""The kinds of value that several settings share."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

Name = Annotated[
    str,
    Meta(pattern="^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$", description="Use up to 64 letters, digits, `_` and `-`."),
]
NodeName = Annotated[str, Meta(pattern="^[A-Za-z0-9_.-]{0,253}$")]  # such as a host name
WebAddress = Annotated[str, Meta(pattern=r"^https?://[^\s/?#]+\S*$")]
Text = Annotated[str, Meta(min_length=1)]
Authorities = Annotated[Path | None, Meta(description="A PEM file of authorities to trust, beside the machine's.")]

SCOPE = r"^(\*|[A-Za-z0-9][A-Za-z0-9_.-]*(:read)?)$"
Scope = Annotated[str, Meta(pattern=SCOPE, description="Write FEATURE, FEATURE:read or '*'.")]
PROVIDER_SCOPE = r"^[!#-\[\]-~]+$"  # RFC 6749, 3.3
ProviderScope = Annotated[str, Meta(pattern=PROVIDER_SCOPE, description="Give one scope, without spaces or quotes.")]
