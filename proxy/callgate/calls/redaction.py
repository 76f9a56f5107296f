"""Masks text and fields in every part of a message alike: text, structured content, JSON within text, and blobs."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import re2

from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import dump, parse_relayed

MASK = "[REDACTED]"

_MIN_COPY_CHARS = 4  # a shorter value turns up elsewhere by chance
_PATTERNS_AT_ONCE = 2000
# What the protocol itself needs to read. Inside a payload, the same words are data.
_PROTOCOL_VALUES = frozenset(
    "type mimeType role resultType requestState progressToken progress total level taskId status ttl ttlMs cacheScope "  # noqa: SIM905
    "pollInterval pollIntervalMs createdAt lastUpdatedAt nextCursor method mode protocolVersion priority size".split()
)
_PROTOCOL_FIELDS = _PROTOCOL_VALUES | {"content", "contents", "messages", "resource", "text", "blob", "data", "uri"}
_PAYLOADS = frozenset({"structuredContent", "data", "_meta"})

Span = tuple[int, int]


@dataclass(frozen=True)
class Redaction:
    """An RE2 pattern, or a field's name. With dots, the name is the end of a path."""

    regex: str = ""
    field: str = ""


def redact(message: Json, redactions: Iterable[Redaction]) -> Json:
    patterns = [one.regex for one in redactions if one.regex]
    fields = [tuple(one.field.casefold().split(".")) for one in redactions if one.field]
    if fields:
        hidden: set[str] = set()
        message = _Rewriter(_text_masker(map(_assignment, fields), group=1), fields, hidden).message(message)
        # The same value is often said again in prose.
        patterns += [re2.escape(value) for value in sorted(hidden) if len(value) >= _MIN_COPY_CHARS]
    return rewrite_texts(message, _text_masker(patterns)) if patterns else message


def rewrite_texts(message: Json, mask: Callable[[str], str]) -> Json:
    return _Rewriter(mask, (), set()).message(message)


class _Rewriter:
    def __init__(self, mask: Callable[[str], str], fields: Sequence[tuple[str, ...]], hidden: set[str]) -> None:
        self._mask, self._fields, self._hidden = mask, fields, hidden

    def message(self, message: Json) -> Json:
        rewritten = {}
        for key, value in message.items():
            if key in _PROTOCOL_VALUES and type(value) not in (dict, list):
                rewritten[key] = value
            elif type(value) is str and (key == "blob" or (key == "data" and "mimeType" in message)):
                rewritten[key] = self._blob(value)
            elif key in _PAYLOADS:
                rewritten[key] = self._data(value, ())
            elif key not in _PROTOCOL_FIELDS and self._is_hidden((key,)):
                rewritten[key] = self._hide(value)
            else:
                rewritten[key] = self._part(value)
        return rewritten

    def _part(self, value: Any) -> Any:
        if type(value) is list:
            return [self._part(member) for member in value]
        return self.message(value) if type(value) is dict else self._data(value, ())

    def _data(self, value: Any, path: tuple[str, ...]) -> Any:
        if self._is_hidden(path):
            return self._hide(value)
        if type(value) is str:
            return self._text(value)
        if type(value) is list:
            return [self._data(member, path) for member in value]
        if type(value) is dict:
            return {
                key if self._fields else self._mask(key): self._data(inner, (*path, key))
                for key, inner in value.items()
            }
        is_number = type(value) in (int, float, Decimal)
        return MASK if is_number and not self._fields and self._mask(str(value)) != str(value) else value

    def _text(self, text: str) -> str:
        """JSON within text is rewritten as JSON, since its escapes would hide things from a pattern."""
        if text.lstrip()[:1] in ("{", "["):
            try:
                inner = parse_relayed(text.encode())
            except ValueError:
                return self._mask(text)
            if (rewritten := self._data(inner, ())) != inner:
                text = dump(rewritten).decode()
            if self._fields:
                return text
        return self._mask(text)

    def _blob(self, encoded: str) -> str:
        try:
            text = base64.b64decode(encoded).decode()
        except ValueError:
            return encoded  # a picture or a sound, which no pattern can read
        rewritten = self._text(text)
        return encoded if rewritten == text else base64.b64encode(rewritten.encode()).decode()

    def _is_hidden(self, path: tuple[str, ...]) -> bool:
        return any(tuple(map(str.casefold, path[-len(field) :])) == field for field in self._fields)

    def _hide(self, value: Any) -> str:
        self._hidden.update(_leaves(value))
        return MASK


def _leaves(value: Any) -> Iterator[str]:
    if type(value) in (dict, list):
        for inner in value.values() if type(value) is dict else value:
            yield from _leaves(inner)
    elif value is not None and type(value) is not bool:
        yield str(value)


def _assignment(field: tuple[str, ...]) -> str:
    """The field as it is written in text that is not JSON: `name: value`, `name=value`, `'name': 'value'`."""
    value = r""""(?:[^"\\]|\\.)*"|'[^']*'|[^\s][^\r\n]*"""
    return rf"""(?i)(?:^|[^\pL\pN_]){re2.escape(field[-1])}["']?[ \t]*[:=][ \t]*({value})"""


def _text_masker(patterns: Iterable[str], group: int = 0) -> Callable[[str], str]:
    regexes = _compiled(list(patterns), group)

    def mask(text: str) -> str:
        content = text.encode()
        spans = sorted(match.span(group) for regex in regexes for match in regex.finditer(content))
        return _without(content, spans).decode(errors="replace") if spans else text

    return mask


def _compiled(patterns: list[str], group: int) -> list[Any]:
    """A few patterns each run alone, so that a match cannot hide one that overlaps it. A great many are joined."""
    if group or len(patterns) <= 8:
        return [_regex(pattern) for pattern in patterns]
    starts = range(0, len(patterns), _PATTERNS_AT_ONCE)
    return [_joined(patterns[start : start + _PATTERNS_AT_ONCE]) for start in starts]


@lru_cache(maxsize=1024)
def _regex(pattern: str) -> Any:
    return re2.compile(pattern.encode())


def _joined(patterns: list[str]) -> Any:
    options = re2.Options()
    options.longest_match, options.never_capture, options.max_mem, options.log_errors = True, True, 2**28, False
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode(), options)


def _without(content: bytes, spans: list[Span]) -> bytes:
    pieces, position = [], 0
    for start, end in spans:
        if end > max(start, position):
            if start >= position:
                pieces += [content[position:start], MASK.encode()]
            position = end
    return b"".join([*pieces, content[position:]])
