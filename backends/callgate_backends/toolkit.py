"""What every backend is made of: a subclass of `Backend` whose `@tool` methods are its tools.

A method's signature is the tool's schema, and its docstring the description. A plain method runs in a thread;
an `async` one must itself keep slow work off the event loop.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import msgspec

Result = dict[str, Any]  # an MCP CallToolResult
Facts = dict[str, Any]
Preview = dict[str, Any]  # `revision`, which an approval is bound to; perhaps `before` and `after`, or a `note`
Effect = Literal["reads", "adds", "destroys"]


@dataclass(frozen=True)
class SiteResources:
    id: str
    root: Path | None = None
    linters: Mapping[str, Sequence[str]] = field(default_factory=dict)  # extension -> command that reads stdin


class WorkLog(Protocol):
    """The caller's tasks on this site."""

    async def begin(self, request: str, agent: str, model: str, declared: dict[str, list[str]]) -> str: ...

    async def finish(self, outcome: Literal["done", "error"], summary: str) -> str | None: ...

    async def status(self) -> str: ...


@dataclass(frozen=True)
class Caller:
    """A tool with a parameter of this name gets it from the proxy, never from the arguments."""

    work: WorkLog


class ToolError(Exception):
    """A call that was not carried out. The message is for the model, and shows no path of the server."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    effect: Effect
    facts: Callable[..., Any] | None
    preview: Callable[..., Any] | None

    @cached_property
    def takes_caller(self) -> bool:
        return "caller" in inspect.signature(self.function).parameters

    def definition(self) -> dict[str, Any]:
        (schema,), components = msgspec.json.schema_components([self._arguments], ref_template="{name}")
        return {
            "name": self.function.__name__,
            "description": " ".join((self.function.__doc__ or "").split()),
            "inputSchema": _inline(schema, components),
            "annotations": {
                "readOnlyHint": self.effect == "reads",
                "destructiveHint": self.effect == "destroys",
                "openWorldHint": False,
            },
        }

    def typed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {name: _int_if_whole(value) for name, value in arguments.items()}
        try:
            return msgspec.structs.asdict(msgspec.convert(arguments, self._arguments))
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ToolError("INVALID_ARGUMENTS", f"The arguments do not fit the tool: {error}.") from None

    @cached_property
    def _arguments(self) -> type[msgspec.Struct]:
        _, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        parameters = [parameter for parameter in parameters if parameter.name != "caller"]
        fields = [(p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in parameters]
        return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def tool(
    effect: Effect, facts: Callable[..., Any] | None = None, preview: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Tool]:
    """Make a method a tool. `facts` and `preview` are methods that take the same arguments.

    The first looks up what policy must know, and the second what a person must see before approving.
    """
    return lambda function: Tool(function, effect, facts, preview)


class Backend:
    tools: ClassVar[dict[str, Tool]]

    def __init_subclass__(cls) -> None:
        cls.tools = {name: member for name, member in vars(cls).items() if isinstance(member, Tool)}

    def __init__(self, site: SiteResources) -> None:
        self.site = site

    async def call(self, tool: str, arguments: Mapping[str, Any], caller: Caller | None = None) -> Result:
        if (found := self.tools.get(tool)) is None:
            raise ToolError("UNKNOWN_TOOL", f"There is no tool `{tool}`. There are: {', '.join(self.tools)}.")
        return await self._run(
            found.function, found.typed(arguments) | ({"caller": caller} if found.takes_caller else {})
        )

    async def facts(self, tool: str, arguments: Mapping[str, Any]) -> Facts:
        if (found := self.tools.get(tool)) is None or found.facts is None:
            return {}
        return await self._run(found.facts, found.typed(arguments))

    async def preview(self, tool: str, arguments: Mapping[str, Any]) -> Preview:
        if (found := self.tools.get(tool)) is None or found.preview is None:
            return {}
        return await self._run(found.preview, found.typed(arguments))

    async def stored_bytes(self) -> int:
        """What the site keeps in this backend, for its storage quota."""
        return 0

    async def _run(self, function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
        if inspect.iscoroutinefunction(function):
            return dict(await function(self, **arguments))
        return dict(await asyncio.to_thread(function, self, **arguments))


def text_result(text: str) -> Result:
    return {"content": [{"type": "text", "text": text}]}


def data_result(data: dict[str, Any]) -> Result:
    """Structured content, and the same as JSON text for the clients that show a model only text."""
    return {**text_result(msgspec.json.encode(data).decode()), "structuredContent": data}


def _int_if_whole(value: Any) -> Any:
    """JSON Schema lets 5.0 pass for an integer, and msgspec does not."""
    return int(value) if isinstance(value, float | Decimal) and -(2**63) < value < 2**63 and value % 1 == 0 else value


def _inline(schema: Any, components: Mapping[str, Any]) -> Any:
    """Replace each $ref with what it names: many clients cannot follow one."""
    if isinstance(schema, list):
        return [_inline(member, components) for member in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        named = {key: value for key, value in components[schema["$ref"]].items() if key != "title"}
        schema = named | schema
    return {key: _inline(value, components) for key, value in schema.items() if key != "$ref"}
