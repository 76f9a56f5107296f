"""What replaces the engine's own builtins and operators."""

from collections.abc import Callable
from typing import Any, NoReturn

from callgate.policy.rego import numbers
from callgate.policy.rego.admitted import ADMITTED, SERVER_ONLY

# A value that goes to Python is copied, and a set of objects cannot go at all. These keep collections in the engine.
PRELUDE = """
opa_count(x) := callgate.characters(x) if is_string(x) else := count(x)
opa_minus(a, b) := a - b if is_set(a) else := callgate.minus(a, b)
"""
WRAPPED = {"count": "opa_count"}
OPERATORS = {"+": "callgate.plus", "-": "opa_minus", "*": "callgate.times", "/": "callgate.divide", "%": "callgate.rem"}

_OVERRIDES: dict[str, Callable[..., Any]] = {
    "abs": numbers.absolute,
    "sum": numbers.total,
    "to_number": numbers.to_number,
}


def _needs_server(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise numbers.RefusalError(f"only the OPA server can evaluate `{name}`")

    return refuse


EXTENSIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "callgate.characters": (1, len),
    "callgate.plus": (2, numbers.plus),
    "callgate.minus": (2, numbers.minus),
    "callgate.times": (2, numbers.times),
    "callgate.divide": (2, numbers.divide),
    "callgate.rem": (2, numbers.remainder),
    **{name: (ADMITTED[name], function) for name, function in _OVERRIDES.items()},
    **{name: (arity, _needs_server(name)) for name, arity in SERVER_ONLY.items()},
}
