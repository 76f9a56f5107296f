"""Which of a config's values are secrets. Those are masked in every reply and log line."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from callgate.editable.document import Steps

MIN_SECRET_CHARS = 8  # a shorter text turns up by chance

_CREDENTIAL_NAME = re.compile(r"(?i)authorization|cookie|credential|passw|secret|token|(api|_|-|^)(key|pat|pass|auth)$")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


def secrets_in(steps: Steps, value: str, variables: dict[str, str]) -> set[str]:
    """`variables` are those that were put into this value."""
    if steps[0] not in ("upstreams", "opa"):
        return set()
    # A folder's name would be masked in every path below it.
    return {
        text for text in _candidates(steps, value, variables) if len(text) >= MIN_SECRET_CHARS and not _is_path(text)
    }


def _candidates(steps: Steps, value: str, variables: dict[str, str]) -> Iterator[str]:
    is_handed_over = "headers" in steps[2:] or "env" in steps[2:]
    yield from (text for name, text in variables.items() if is_handed_over or _CREDENTIAL_NAME.search(name))
    if steps[-1] != "token_url" and _CREDENTIAL_NAME.search(str(steps[-1])):
        yield re.sub(r"(?i)^(bearer|basic|token) +", "", value)
    for password in _URL_PASSWORD.findall(value):
        yield from (password, unquote(password))


def _is_path(text: str) -> bool:
    """A secret in base64 may start with a slash too, but not with a folder of this machine."""
    return text.startswith("/") and os.path.isdir("/" + text.split("/")[1])  # noqa: PTH112 - Path raises on a long name
