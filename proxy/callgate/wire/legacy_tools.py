"""Modern tools may use any JSON Schema and give any JSON value. A legacy client drops a whole reply that has either."""

from typing import Any

from callgate.wire.jsonrpc import Json, object_at
from callgate.wire.jsontext import dump


def legacy_tool(tool: Json) -> Json:
    schemas = {name: _with_object_properties(tool[name]) for name in ("inputSchema", "outputSchema") if name in tool}
    fitted = tool | schemas
    if object_at(fitted, "outputSchema").get("type") != "object":
        fitted.pop("outputSchema", None)
    return fitted


def legacy_tool_result(result: Json) -> Json:
    """A value that is no object goes as text, where servers are asked to repeat it anyway."""
    if type(result.get("structuredContent", result)) is not dict:
        value = result.pop("structuredContent")
        if not result.get("content") and value is not None:
            result["content"] = [{"type": "text", "text": dump(value).decode()}]
    return result


def _with_object_properties(schema: Any) -> Any:
    properties = object_at(schema, "properties")
    spelt_out: Json = {name: {} if one else {"not": {}} for name, one in properties.items() if type(one) is bool}
    return {**schema, "properties": properties | spelt_out} if spelt_out else schema
