"""A held call's values as a person reads them: exact, with their types, and with any cut said aloud."""

import re
from itertools import islice
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple

import msgspec

from callgate.wire.jsonrpc import Json
from callgate.wire.jsontext import dump

MAX_SHOWN_VALUES = 500
MAX_SHOWN_CHARS = 400_000  # shared out equally, so that no long value can push another off the page
_INLINE_CHARS = 120

_TYPES = {str: "text", bool: "true or false", type(None): "null", list: "list", dict: "object"}


class Value(NamedTuple):
    name: str
    kind: str
    text: str
    chars: int  # of the whole
    lines: int

    @property
    def is_cut(self) -> bool:
        return len(self.text) < self.chars

    @property
    def is_block(self) -> bool:
        return self.chars > _INLINE_CHARS or "\n" in self.text


def values_of(arguments: Json) -> list[Value]:
    shown = dict(islice(arguments.items(), MAX_SHOWN_VALUES))
    return [_value(name, value, MAX_SHOWN_CHARS // len(shown)) for name, value in shown.items()]


def ascii_json(value: Any) -> str:
    """All of it, for plain text, where only an escape can show what is invisible."""
    return re.sub(r"[^\n -~]+", lambda run: encode_basestring_ascii(run[0])[1:-1], _as_json(value))


def _as_json(value: Any) -> str:
    """Numbers stay as they were sent."""
    return msgspec.json.format(dump(value), indent=2).decode()


def _value(name: str, value: Any, limit: int) -> Value:
    text = value if type(value) is str else _as_json(value)
    shown_name = name if len(name) <= limit else f"{name[:limit]}…"
    return Value(shown_name, _TYPES.get(type(value), "number"), text[:limit], len(text), text.count("\n", 0, -1) + 1)
