"""JSON text. Numbers pass through unchanged, and a client's text must mean the same to every parser."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

from callgate.wire.errors import PARSE_ERROR, MalformedError, quoted

MAX_DEPTH = 64
MAX_NUMBER_CHARS = 400

dump = msgspec.json.Encoder(decimal_format="number").encode

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def _exact(text: str) -> float | Decimal:
    """A float, if that would be written back as the same text."""
    number = float(text)
    return number if repr(number) == text else Decimal(text)


def _bounded(text: str) -> float | Decimal:
    if len(text) > MAX_NUMBER_CHARS or len(text.lower().partition("e")[2]) > 5 or math.isinf(float(text)):
        raise ValueError("a number is out of range")
    return _exact(text)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise MalformedError(f"The key {quoted(key)} appears twice in one object.")
            seen.add(key)
    return entries


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


_strict = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_bounded, parse_constant=_no_constant).decode
_relayed = msgspec.json.Decoder(float_hook=_exact).decode


def parse_strictly(content: bytes) -> Any:
    """For what will be judged. Raises MalformedError."""
    try:
        value = _strict(content.decode())
        # Text with few brackets cannot be deep, which spares most messages the walk.
        if content.count(b"{") + content.count(b"[") > MAX_DEPTH:
            _check_depth(value)
        if b"\\u" in content and _SURROGATE_ESCAPE.search(content):
            dump(value)
    except RecursionError:
        raise MalformedError(f"The message nests more than {MAX_DEPTH} deep.") from None
    except UnicodeError:
        raise MalformedError("The message is not valid Unicode in UTF-8.", PARSE_ERROR) from None
    except ValueError as error:
        reason = "it starts with a byte-order mark" if content.startswith(b"\xef\xbb\xbf") else str(error)[:100]
        raise MalformedError(f"The message is not valid JSON: {reason}.", PARSE_ERROR) from None
    return value


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    if level:
        raise RecursionError


def parse_relayed(content: bytes | bytearray | memoryview) -> Any:
    """For what an upstream sends. It is written out again, so a repeated key cannot slip by. Raises ValueError."""
    try:
        return _relayed(content[3:] if content[:3] == b"\xef\xbb\xbf" else content)
    except (msgspec.MsgspecError, RecursionError, ArithmeticError) as error:
        raise ValueError(str(error)) from None
