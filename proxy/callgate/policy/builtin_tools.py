"""What the built-in backends offer. It is known offline, so a typo in a policy or test about them can be caught."""

from functools import cache
from typing import Any, get_args

from callgate.config.settings import BackendName
from callgate_backends import tool_definitions

BACKENDS: tuple[str, ...] = get_args(BackendName)


@cache
def builtin_schemas(backend: str) -> dict[str, dict[str, Any]]:
    """The input schema of each tool."""
    return {tool["name"]: tool["inputSchema"] for tool in tool_definitions(backend)} if backend in BACKENDS else {}


def builtin_arguments(backend: object) -> dict[str, list[str]]:
    """The argument names of each tool. Empty if this names no backend."""
    schemas = builtin_schemas(backend) if isinstance(backend, str) else {}
    return {name: list(schema.get("properties", {})) for name, schema in schemas.items()}
