"""Words an evaluation error for the caller. An engine's own words may quote arguments, so none are passed on."""

import re
from pathlib import PurePath

from callgate.editable.problems import Location
from callgate.policy.rego.admitted import ADMITTED, SERVER_ONLY

# An override's refusal starts its own line of the engine's error, ahead of anything that the input could put there.
_REFUSAL = re.compile(r"(?:extension '[\w.]+' raises Python error: RefusalError: |refused: )(.*)")
_BUILTIN = re.compile(r"extension '([\w.]+)'|`([\w.]+)` expects|([\w.]+): ")
_SIGNS = {
    "a rule has two different values": r"conflict|multiple outputs|keys must be unique",
    "a division by zero": r"(divide|modulo) by zero",
    "a value has the wrong type": r"expects|operand",
    "values nest too deeply": r"recursion",
}


def cause_without_values(error: str, otherwise: str = "a builtin failed", at: Location | None = None) -> str:
    words = (re.findall(r"^error: (.*)", error, re.MULTILINE) or [error])[0]
    if refusal := _REFUSAL.match(words):
        cause = refusal[1]
    else:
        cause = next((cause for cause, sign in _SIGNS.items() if re.search(sign, words)), otherwise)
    if (found := _BUILTIN.match(words)) and (name := found[found.lastindex or 0]) in ADMITTED | SERVER_ONLY:
        cause += f" in `{name}`"
    return f"{cause} ({PurePath(at.file).name}, line {at.line})" if at else cause
