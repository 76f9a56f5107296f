"""Hides a site's secrets in what its programs print or answer. It stops accidents: a program can always re-encode."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

MASK = b"[REDACTED]"

_MIN_CHARS = 4  # a shorter text is everywhere by chance
_MIN_PART_CHARS = 8
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")


class Masks:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {form.encode() for secret in secrets if _is_telling(secret) for form in _forms(secret)}
        self.margin = max(map(len, forms), default=0)
        self._finder = BytesAhoCorasick(forms, MatchKind.LeftmostLongest, Implementation.NoncontiguousNFA)

    def finds(self, data: bytes) -> bool:
        return bool(self.margin and self._finder.find_matches_as_indexes(data))

    def hide(self, data: bytes, start: int = 0, end: int | None = None) -> bytes:
        """`data[start:end]`. Give `margin` bytes more on a side that is cut, so that no half of a secret shows."""
        pieces, end = [], len(data) if end is None else end
        for _, first, last in self._finder.find_matches_as_indexes(data):
            if last > start and first < end:
                pieces += [data[start:first], MASK]
                start = last
        return b"".join([*pieces, data[start:end]])

    def hide_text(self, text: str) -> str:
        return self.hide(text.encode(errors="replace")).decode(errors="replace")


def _is_telling(secret: str) -> bool:
    return len(secret.strip()) >= _MIN_CHARS and secret.lower() not in ("true", "false")


def _forms(secret: str) -> Iterator[str]:
    passwords = _URL_PASSWORD.findall(secret)
    parts = [*map(str.strip, secret.splitlines()), *passwords, *map(unquote, passwords)]
    yield from (part for part in parts if len(part) >= _MIN_PART_CHARS)
    yield from (secret.strip(), quote(secret, safe=""), quote(secret), quote_plus(secret), html.escape(secret))
    for only_ascii in (True, False):
        escaped = json.dumps(secret, ensure_ascii=only_ascii)[1:-1]
        yield from (escaped, escaped.replace("/", "\\/"))
    yield base64.b64encode(secret.encode()).decode().rstrip("=")
