"""Policy tests in YAML: their schema, and the cases that a file describes."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from callgate.editable.document import Node
from callgate.editable.problems import Location, Problem, suggest
from callgate.editable.schema import DIALECT, TEXT, Schema, SchemaChecker, described, fields, one_or_more
from callgate.editable.yaml_reader import read_yaml
from callgate.policy.builtin_tools import BACKENDS, builtin_arguments
from callgate.policy.decision import EFFECTS
from callgate.policy.input_schema import INPUT_SCHEMA, LIVE_FACTS
from callgate.policy.inputs import Subject
from callgate.policy.obligations import IDEMPOTENCY_KEY, MAX_CREDITS, OBLIGATION_SCHEMAS

DEFAULT_NOW = "2027-01-01T12:00:00Z"
MAX_FILLER = 2**25

_SUBJECTS = {"call": "tools/call", "read": "resources/read", "prompt": "prompts/get", "method": None}
_FILLERS: dict[str, Callable[[int], Any]] = {
    "$text": lambda size: "a" * size,
    "$base64": lambda size: base64.b64encode(bytes(size)).decode(),
    "$rows": lambda size: [{}] * size,
}
_INPUT = INPUT_SCHEMA["properties"]
_NOW = described("A time with its zone, such as 2027-03-01T09:00:00+09:00.", TEXT)
_TEST = fields(
    ["name", "expect"],
    name=described("What the test shows.", TEXT),
    **{"as": described("A name under `principals`. With a list, the test runs for each.", one_or_more(TEXT))},
    call=described("A tool's own name.", TEXT),
    read=described("A resource's URI.", TEXT),
    prompt=described("A prompt's own name.", TEXT),
    method=described("Any other JSON-RPC method.", TEXT),
    direction=_INPUT["direction"],
    upstream=described("The upstream that the call goes to.", TEXT),
    backend=described("The backend that the call goes to. A built-in tool's name implies it.", TEXT),
    arguments=described(
        "`{$text: N}`, `{$base64: N}` and `{$rows: N}` stand for values of that size.", {"type": "object"}
    ),
    facts=described("What would be looked up. The default is an empty site.", fields(**LIVE_FACTS)),
    context=described("The key's `labels` and the account's `work`. The default is none.", _INPUT["context"]),
    http=described(
        "The request's `origin`, `client_ip`, `headers` and `host_allowed`.",
        fields(**{key: value for key, value in _INPUT["http"]["properties"].items() if key != "origin_allowed"}),
    ),
    site=_INPUT["site"],
    now=_NOW,
    expect=described("One of `allow`, `deny`, `approve` and `propose`.", {"enum": list(EFFECTS)}),
    rule=described("A rule that must have that effect. An expected deny is not met by `default` without it.", TEXT),
    obligations=described(
        "Obligations that must apply, written as in a rule. `false` says that none of that kind does.",
        fields(**{kind: {"if": {"const": False}, "else": schema} for kind, schema in OBLIGATION_SCHEMAS.items()}),
    ),
    strips=described("Header names that the call's `strip_headers` must remove.", one_or_more(TEXT)),
    keeps=described("Header names that it must leave.", one_or_more(TEXT)),
)
TESTS_SCHEMA: Schema = {
    "$schema": DIALECT,
    "title": "Callgate policy tests",
    **fields(
        now=_NOW,
        site=_INPUT["site"],
        principals=described(
            "Who calls. The default is a member with every scope and an active key.",
            {"type": "object", "additionalProperties": _INPUT["principal"]},
        ),
        tests={"type": ["array", "null"], "items": _TEST},
    ),
}
_CHECKER = SchemaChecker(TESTS_SCHEMA)


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    location: Location
    site: str
    now: float
    principal: dict[str, Any]
    http: dict[str, Any]
    subject: Subject
    arguments: dict[str, Any]  # see `filled`
    live_facts: dict[str, Any]
    context: dict[str, Any]
    expect: str
    rule: str | None
    obligations: dict[str, Any]
    stripped: dict[str, bool]  # by header name


def read_cases(path: str, content: bytes) -> tuple[list[Case], list[Problem]]:
    document = read_yaml(path, content)
    _CHECKER.check(document)
    cases = [case for test in document.root["tests"].members() if test.sound for case in _cases(test, document.root)]
    return cases, document.problems


def _cases(test: Node, root: Node) -> Iterator[Case]:
    now = _time(test["now"] if "now" in test else root["now"])
    subject = _subject(test)
    if _filler_size(test["arguments"]) > MAX_FILLER:
        test["arguments"].report(f"The sizes here add up to over {MAX_FILLER:,}.", "Make them smaller.", key=True)
    stripped = {name.value: True for name in test["strips"].members()}
    for name in test["keeps"].members():
        if stripped.setdefault(name.value, False):
            name.report(f"`{name.value}` is under `strips` too.", "Remove one of the two.")
    principals, names = root["principals"], list(test["as"].members())
    for name in names:
        if name.value not in principals:
            advice = suggest(name.value, dict(principals.entries())) or "Add it under `principals`."
            name.report(f"There is no principal `{name.value}`.", advice)
    for who in [name.value for name in names] or ["tester"]:
        if test.sound and principals[who].sound:
            yield Case(
                test["name"].value + (f" (as {who})" if len(names) > 1 else ""),
                test.location,
                test["site"].value or root["site"].value or "demo",
                now,
                _principal(who, principals[who], now),
                test["http"].value or {},
                subject,
                test["arguments"].value or {},
                test["facts"].value or {},
                test["context"].value or {},
                test["expect"].value,
                test["rule"].value,
                test["obligations"].value or {},
                stripped,
            )


def _time(node: Node) -> float:
    if not node.sound:
        return 0
    try:
        moment = datetime.fromisoformat(node.value or DEFAULT_NOW)
        if moment.tzinfo:
            return moment.astimezone(UTC).timestamp()
    except (TypeError, ValueError, OverflowError):
        pass
    node.report(f"`{node.value}` is not a time with a zone.", "Write it like 2027-03-01T09:00:00+09:00.")
    return 0


def _principal(name: str, node: Node, now: float) -> dict[str, Any]:
    expires_at = node["key"]["expires_at"]
    status = "expired" if expires_at.value and _time(expires_at) <= now else "active"
    key = {"id": "test", "kind": "connection", "status": status, "expires_at": "2200-01-01T00:00:00Z"}
    defaults = {"account": name, "role": "member", "scopes": ["*"], "claims": {}}
    return {**defaults, **(node.value or {}), "key": {**key, **(node["key"].value or {})}}


def _subject(test: Node) -> Subject:
    given = [key for key in _SUBJECTS if key in test]
    if len(given) != 1:
        test.report("A test needs exactly one of `call`, `read`, `prompt` and `method`.", "Say what it asks for.")
        return Subject("")
    if "upstream" in test and "backend" in test:
        test["backend"].report("A call has only one target.", "Keep `upstream` or `backend`.", key=True)
    name, upstream, backend = test[given[0]].value, test["upstream"].value or "", test["backend"].value or ""
    if given == ["call"] and not upstream:
        backend = backend or next((one for one in BACKENDS if name in builtin_arguments(one)), "")
        _check_builtin_call(test, builtin_arguments(backend))
    method = _SUBJECTS[given[0]]
    return Subject(method or name, name if method else "", upstream, backend, test["direction"].value or "client")


def _check_builtin_call(test: Node, tools: dict[str, list[str]]) -> None:
    name = test["call"].value
    if tools and name not in tools:
        test["call"].report(f"The backend has no tool `{name}`.", suggest(name, tools))
    for argument, node in test["arguments"].entries() if name in tools else ():
        if argument not in (*tools[name], IDEMPOTENCY_KEY, MAX_CREDITS):
            node.report(f"`{name}` has no argument `{argument}`.", suggest(argument, tools[name]), key=True)


def _filler_size(node: Node) -> int:
    if isinstance(node.value, list):
        return sum(map(_filler_size, node.members()))
    size = 0
    for key, child in node.entries():
        if key not in _FILLERS or isinstance(child.value, dict):  # MongoDB has a `$text` too
            size += _filler_size(child)
        elif (
            len(node.value) == 1 and node.steps[2:] != ("arguments",) and type(child.value) is int and child.value >= 0
        ):
            size += child.value
        else:
            child.report(f"`{key}` stands alone in place of a value, with a size.", f"Write it like {{{key}: 100}}.")
    return size


def filled(value: Any) -> Any:
    """Arguments with their fillers written out. This is done for one test at a time, as they can be large."""
    if isinstance(value, list):
        return [filled(member) for member in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and (filler := next(iter(value))) in _FILLERS and type(value[filler]) is int:
        return _FILLERS[filler](value[filler])
    return {key: filled(child) for key, child in value.items()}
