"""A paid tool's price, from the quote tool that the policy names."""

from contextlib import suppress
from typing import Any

from callgate.calls.refusal import RefusalError
from callgate.policy.conditions import look_up
from callgate.policy.costs import Cost, whole_price
from callgate.wire.jsonrpc import Json, object_at
from callgate.wire.jsontext import parse_relayed


def quote_arguments(arguments: Json, quote_tool: Json) -> Json:
    """Those of the call's that the quote tool has too. It gets them all if it names none."""
    known = object_at(quote_tool.get("inputSchema"), "properties")
    return {name: value for name, value in arguments.items() if name in known or not known}


def price_in(result: Json, cost: Cost) -> int:
    """Raises RefusalError."""
    if result.get("isError"):
        raise no_quote(cost, f"failed: {str(_first_text(result))[:500].removesuffix('.')}")
    answers = [result.get("structuredContent")]
    with suppress(ValueError):
        answers.append(parse_relayed(str(_first_text(result)).encode()))
    for answer in answers:
        if (price := whole_price(look_up(answer, cost.quote_field) if type(answer) is dict else answer)) is not None:
            return price
    raise no_quote(cost, f"gave no whole number of 0 or more as `{'.'.join(cost.quote_field)}`")


def no_quote(cost: Cost, fault: str) -> RefusalError:
    text = f"This call's price is unknown, because the quote tool `{cost.quote_tool}` {fault}. Nothing was run."
    return RefusalError("QUOTE_UNAVAILABLE", text, status="failed")


def _first_text(result: Json) -> Any:
    blocks = result["content"] if type(result.get("content")) is list else []
    return next((block["text"] for block in blocks if type(block) is dict and "text" in block), "")
