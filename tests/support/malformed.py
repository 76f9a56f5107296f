"""Damages a sound file, for tests that no file ends in a traceback."""

import copy

import yaml
from hypothesis import strategies as st

_WORDS = [
    "",
    "x",
    "*",
    "[",
    "{a",
    "(",
    "/",
    "..",
    "007",
    "+1",
    "a/b~",
    "\0",
    "é",
    "files",
    "path",
    "deny",
    "${X}",
    "~x",
]
_KEYS = ["list", "in", "gt", "glob", "not", "any", "during", "zone", "kind", "base", "when", "id", "$text", "<<", "url"]
_scalars = st.sampled_from([*_WORDS, None, True, False, 0, -1, 1.5, 10**400, 1e308, "0001-01-01T00:00+09:00"])
_keys = st.sampled_from(_WORDS + _KEYS)
_values = st.recursive(_scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_keys, inner, max_size=2))


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@st.composite
def _reshaped(draw, sound):
    root = [copy.deepcopy(sound)]
    for _ in range(draw(st.integers(1, 2))):
        slots = list(_slots(root))
        holder, key = slots[draw(st.randoms(use_true_random=True)).randrange(len(slots))]
        old, change = holder[key], draw(st.sampled_from(["scalar", "scalar", "replace", "wrap", "unwrap", "rename"]))
        if change == "rename" and isinstance(holder, dict):
            holder[draw(_keys)] = holder.pop(key)
        elif change == "unwrap" and isinstance(old, list) and old:
            holder[key] = old[-1]
        else:
            holder[key] = [old] if change == "wrap" else draw(_scalars if change == "scalar" else _values)
    return yaml.dump(root[0], Dumper=yaml.CSafeDumper).encode()


@st.composite
def _mistyped(draw, content):
    at = draw(st.randoms(use_true_random=True)).randrange(len(content))
    typed = draw(st.sampled_from([bytes([byte]) for byte in b":-[]{}&*!|>'\"#%@?,\t\n \xff\0"]) | st.binary(max_size=3))
    return content[:at] + typed + content[at + draw(st.integers(0, 8)) :]


def damaged(text):
    return _reshaped(yaml.load(text, yaml.CSafeLoader)) | _mistyped(text.encode())
