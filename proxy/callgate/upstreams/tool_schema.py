"""Holds arguments to the tool's own schema, so that the policy and the tool read the same values."""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from callgate.calls.refusal import RefusalError
from callgate.wire.errors import quoted
from callgate.wire.jsonrpc import Json, fold_key, object_at
from callgate.wire.jsontext import dump, parse_relayed
from callgate.wire.mirrors import ParamHeaders, find_param_headers

_FAULTS_SHOWN = 5


@dataclass(eq=False)
class _Shape:
    """What a schema says of one place in the arguments, through all its alternatives."""

    properties: dict[str, "_Shape"] = field(default_factory=dict)
    folded_names: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    members: "_Shape | None" = None  # of a list
    others: "_Shape | None" = None  # of an object's unnamed properties
    takes_structure: bool = False


class ToolSchema:
    def __init__(self, schema: Any) -> None:
        self.param_headers: ParamHeaders = ()
        try:
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=False, offline=True, mask="the value"
            )
            self._shape = _ShapeReader(schema).read([schema])
            self.param_headers = tuple(find_param_headers(schema))
            self._fault = ""
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            self._fault = str(error).partition("\n")[0][:200] or "it nests too deeply"

    def check(self, arguments: Json) -> Json:
        """The arguments as the tool will take them, with its defaults. Raises RefusalError."""
        if self._fault:
            text = f"This tool's input schema is not valid, so no call to it can be checked: {self._fault}."
            raise RefusalError("TOOL_SCHEMA_INVALID", f"{text} Nothing was run.")
        if not self._validator.is_valid(arguments):
            faults = islice(self._validator.iter_errors(arguments), _FAULTS_SHOWN)
            raise _invalid("; ".join(f"{_place(fault.instance_path)}: {fault.message[:300]}" for fault in faults))
        if len(arguments) > 1 and not arguments.keys() <= self._shape.properties.keys():
            _refuse_twins(arguments, self._shape)
        completed: Json = _complete(arguments, self._shape)
        return completed


def compile_schema(schema: Any) -> ToolSchema:
    """Every session lists the same tools, so equal schemas are compiled once."""
    return _compile_text(dump(schema))


@lru_cache(maxsize=4096)
def _compile_text(text: bytes) -> ToolSchema:
    return ToolSchema(parse_relayed(text))


def _invalid(fault: str) -> RefusalError:
    text = f"The arguments do not fit the tool's schema. {fault}. Nothing was run. Correct them and call again."
    return RefusalError("INVALID_ARGUMENTS", text)


def _place(steps: list[str | int]) -> str:
    return quoted(".".join(map(str, ["arguments", *steps])))


def _refuse_twins(arguments: Json, shape: _Shape) -> None:
    first_spelling: dict[str, str] = {}
    for key in arguments:
        if (twin := first_spelling.setdefault(fold_key(key), key)) != key and not {
            key,
            twin,
        } <= shape.properties.keys():
            raise _invalid(f"{quoted(key)} and {quoted(twin)} differ only in letter case")


def _complete(value: Any, shape: _Shape) -> Any:
    if type(value) is list and shape.members:
        return [_complete(member, shape.members) for member in value]
    if type(value) is not dict or not (shape.properties or shape.others):
        return value
    completed = dict(shape.defaults)
    for key, inner in value.items():
        inner_shape = shape.properties.get(key)
        if inner_shape is None:
            # Some servers match keys in any letter case, and would read what the policy did not.
            if declared := shape.folded_names.get(fold_key(key)):
                raise _invalid(f"{quoted(key)} could be taken for {quoted(declared)}")
            inner_shape = shape.others
        elif inner_shape.takes_structure and type(inner) is str and _is_json_structure(inner):
            raise _invalid(f"{quoted(key)} is JSON inside a string, which the tool may unpack; send it as JSON")
        completed[key] = _complete(inner, inner_shape) if inner_shape and type(inner) in (dict, list) else inner
    return completed


def _is_json_structure(text: str) -> bool:
    try:
        return text.lstrip().startswith(("[", "{")) and parse_relayed(text.encode()) is not None
    except ValueError:
        return False


class _ShapeReader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._shapes: dict[frozenset[int], _Shape] = {}  # a schema may refer to itself

    def read(self, schemas: list[Any]) -> _Shape:
        parts = self._expand(schemas)
        if (key := frozenset(parts)) in self._shapes:
            return self._shapes[key]
        if len(self._shapes) > 20_000:
            raise ValueError("it has too many alternatives")
        shape = self._shapes[key] = _Shape()
        named: dict[str, list[Any]] = {}
        members, others = [], []
        for part in parts.values():
            for name, inner in object_at(part, "properties").items():
                named.setdefault(name, []).append(inner)
            members += _listed(part.get("items")) + _listed(part.get("prefixItems"))
            others += [*_listed(part.get("additionalProperties")), *object_at(part, "patternProperties").values()]
            types = part.get("type")
            shape.takes_structure |= any(
                one in ("array", "object") for one in (types if type(types) is list else [types])
            )
        shape.properties = {name: self.read(inner) for name, inner in named.items()}
        shape.folded_names = {fold_key(name): name for name in named}
        shape.defaults = self._defaults(schemas)
        shape.members = self.read(members) if members else None
        shape.others = self.read(others) if others else None
        return shape

    def _defaults(self, schemas: list[Any]) -> dict[str, Any]:
        """Where there are several kinds of object, there is no telling whose defaults apply."""
        candidates = [part for part in self._expand(schemas).values() if "properties" in part]
        if len(candidates) != 1:
            return {}
        stated = (
            (name, part.get("default"))
            for name, inner in object_at(candidates[0], "properties").items()
            for part in self._expand([inner], through=("allOf",)).values()
        )
        return {name: default for name, default in reversed(list(stated)) if default is not None}

    def _expand(
        self, schemas: list[Any], through: tuple[str, ...] = ("allOf", "anyOf", "oneOf", "then", "else")
    ) -> dict[int, Json]:
        parts: dict[int, Json] = {}
        pending = list(schemas)
        while pending:
            if type(part := pending.pop()) is dict and id(part) not in parts:
                parts[id(part)] = part
                pending += [inner for keyword in through for inner in _listed(part.get(keyword))]
                pending.append(self._referred_to(part.get("$ref")))
        return parts

    def _referred_to(self, reference: Any) -> Any:
        if type(reference) is not str or not reference.startswith("#"):
            return None
        found = self._root
        for step in unquote(reference).split("/")[1:]:
            is_index = type(found) is list and step.isdigit() and int(step) < len(found)
            found = found[int(step)] if is_index else _member(found, step.replace("~1", "/").replace("~0", "~"))
        return found


def _member(value: Any, key: str) -> Any:
    return value.get(key) if type(value) is dict else None


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value] if type(value) is dict else []
