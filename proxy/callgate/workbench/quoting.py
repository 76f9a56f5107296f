"""A part of a policy, quoted in a sentence."""

from typing import Any

import yaml

_LONGEST = 70


def quoted(value: Any, key: str = "") -> str:
    """As YAML on one line, after its key if it has one."""
    text = yaml.dump([value], Dumper=yaml.CSafeDumper, default_flow_style=True, allow_unicode=True, sort_keys=False)
    return quoted_text(f"{key}: " * bool(key) + text.strip()[1:-1])


def quoted_text(text: str) -> str:
    text = " ".join(text.split())
    return f"`{text}`" if len(text) <= _LONGEST else f"`{text[: _LONGEST - 3]}...`"


def quoted_names(names: list[str], most: int = 10) -> str:
    shown = ", ".join(f"`{name[:128]}`" for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if names[most:] else shown
