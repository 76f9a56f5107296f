"""The matchers of the YAML language. Each says True, False, or None for unknown.

To add one, write its compiler and give it a row in MATCHERS: the schema and the load-time checks follow from there.
"""

import ipaddress
import operator
import re
import zoneinfo
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from callgate.editable.document import Node
from callgate.editable.problems import suggest
from callgate.editable.schema import TEXT, Schema, described, fields, one_or_more
from callgate.policy.globs import TextTest, compile_globs, compile_regexes
from callgate.policy.paths import RefusedValueError, fold_case, is_under, normalise_path

Verdict = bool | None
Matcher = Callable[[Any], Verdict]

MISSING = object()  # nothing stands at the path: `optional` and `present` can speak of it
UNKNOWABLE = object()  # there is no telling what stands there

_EXACT_IN_A_DOUBLE = 2**53
_NUMBERS = (int, float, Decimal)
_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


@dataclass(frozen=True)
class Setting:
    """Where a matcher stands."""

    lists: Mapping[str, list[Any]]
    restricting: bool  # a match makes the policy stricter. `not` and `unless` turn this round
    schema: Schema  # of the value, or {} if it may be anything
    is_path: bool = False
    ignore_case: bool = False

    @property
    def folds_case(self) -> bool:
        return self.ignore_case or (self.is_path and self.restricting)

    def spelling(self) -> Callable[[str], str]:
        """How text is written before it is compared."""
        if self.folds_case:
            return fold_case
        return (lambda text: normalize("NFC", text)) if self.is_path else str


def compile_matcher(node: Node, setting: Setting) -> Matcher:
    """The node has passed MATCHER_SCHEMA. What else is wrong with it is reported on it."""
    if not isinstance(node.value, dict):
        return _compile_one("in", node, setting)
    setting = replace(setting, ignore_case=node.value.get("ignore_case", setting.ignore_case))
    parts = [_compile_one(name, operand, setting) for name, operand in node.entries() if name in MATCHERS]
    if not parts:
        node.report("There is no matcher here.", suggest("", MATCHERS))
    matcher = parts[0] if len(parts) == 1 else lambda value: _every(part(value) for part in parts)
    if node.value.get("optional"):
        return lambda value: False if value is MISSING else matcher(value)
    return matcher


def _compile_one(name: str, operand: Node, setting: Setting) -> Matcher:
    kind, actual = MATCHERS[name], setting.schema.get("type")
    if actual and kind.applies_to and actual not in kind.applies_to:
        advice = "Put it inside `any` or `all`." if actual == "array" else "Choose a matcher for that type."
        operand.report(f"This can never match: the value is of type {actual}.", advice)
    try:
        return kind.compile(operand, setting)
    except ValueError as error:
        operand.report(f"This is not valid for `{name}`: {error}.", kind.schema["description"])
        return lambda _: None


def _every(verdicts: Iterable[Verdict]) -> Verdict:
    outcome: Verdict = True
    for verdict in verdicts:
        if verdict is False:
            return False
        if verdict is None:
            outcome = None
    return outcome


def _operands(node: Node, setting: Setting) -> list[Any]:
    if not isinstance(node.value, dict):
        return [member.value for member in node.members()]
    name = node["list"]
    if name.value not in setting.lists:
        name.report(f"There is no list `{name.value}`.", suggest(name.value, setting.lists) or "Add it to `lists`.")
    return setting.lists.get(name.value, [])


def _text_operands(node: Node, setting: Setting) -> list[str]:
    operands = _operands(node, setting)
    if not all(isinstance(operand, str) for operand in operands):
        raise ValueError("the list holds something other than text")
    return operands


def _on_text(test: TextTest, setting: Setting, spell: Callable[[str], str]) -> Matcher:
    def match(value: Any) -> Verdict:
        return test(spell(value)) if type(value) is str else None

    return _on_path(match) if setting.is_path else match


def _on_path(match: Matcher) -> Matcher:
    def match_normalised(value: Any) -> Verdict:
        try:
            return match(normalise_path(value))
        except RefusedValueError:
            return None

    return match_normalised


def _on_number(test: Callable[[Any, Any], bool], exact: Any, rounded: Any) -> Matcher:
    """A number that a double cannot hold has two readings, since upstreams differ. They must agree."""

    def match(value: Any) -> Verdict:
        kind = type(value)
        if kind is float or (kind is int and abs(value) < _EXACT_IN_A_DOUBLE):
            return test(value, rounded)
        if kind is int or kind is Decimal:
            verdict = test(value, exact)
            return verdict if verdict == test(float(Decimal(value)), rounded) else None
        return None

    return match


def _compile_in(node: Node, setting: Setting) -> Matcher:
    operands, spell = _operands(node, setting), setting.spelling()
    texts = [operand for operand in operands if isinstance(operand, str)]
    flags = {operand for operand in operands if isinstance(operand, bool)}
    numbers = [Decimal(str(operand)) for operand in operands if not isinstance(operand, str | bool)]
    _check_possible(node, operands, setting)
    known_texts = frozenset(spell(normalise_path(text) if setting.is_path else text) for text in texts)
    on_text = _on_text(known_texts.__contains__, setting, spell)
    on_number = _on_number(lambda value, known: value in known, frozenset(numbers), frozenset(map(float, numbers)))

    def match(value: Any) -> Verdict:
        kind = type(value)
        if kind is str:
            return on_text(value) if texts or not operands else None
        if kind is bool:
            return value in flags if flags or not operands else None
        return on_number(value) if numbers or not operands else None

    return match


def _check_possible(node: Node, operands: list[Any], setting: Setting) -> None:
    schema, spell = setting.schema, setting.spelling()
    wanted = {"string": (str,), "boolean": (bool,), "integer": _NUMBERS}.get(schema.get("type", ""))
    for operand in operands:
        if wanted and type(operand) not in wanted:
            advice = "Put it in quotes." if str in wanted else "Write it without quotes."
            node.report(f"{operand!r} can never match: the value is of type {schema['type']}.", advice)
        elif "enum" in schema and spell(operand) not in schema["enum"]:
            node.report(f"The value is never `{operand}`.", suggest(operand, schema["enum"]))
        elif "pattern" in schema and not re.search(schema["pattern"], spell(operand)):
            node.report(f"The value is never `{operand}`.", schema["description"])


def _compile_glob(node: Node, setting: Setting) -> Matcher:
    spell, globs = setting.spelling(), _text_operands(node, setting)
    if setting.is_path:
        # Paths are judged without `./` or a final slash, so a glob with one would match nothing.
        globs = [re.sub(r"(?<=.)/$", "/**", glob.removeprefix("./")) for glob in globs]
    return _on_text(compile_globs(map(spell, globs)), setting, spell)


def _regex(*, whole: bool) -> Callable[[Node, Setting], Matcher]:
    def compile_regex(node: Node, setting: Setting) -> Matcher:
        patterns = [normalize("NFC", one) if setting.is_path else one for one in _text_operands(node, setting)]
        return _on_text(compile_regexes(patterns, whole=whole, ignore_case=setting.folds_case), setting, str)

    return compile_regex


def _comparison(test: Callable[[Any, Any], bool]) -> Callable[[Node, Setting], Matcher]:
    return lambda node, _: _on_number(test, Decimal(str(node.value)), float(Decimal(str(node.value))))


def _containment(*, or_ancestor: bool) -> Callable[[Node, Setting], Matcher]:
    def compile_containment(node: Node, setting: Setting) -> Matcher:
        spell = replace(setting, is_path=True).spelling()
        try:
            folders = [spell(normalise_path(folder)) for folder in _text_operands(node, setting)]
        except RefusedValueError as error:
            raise ValueError(f"a folder {error}") from None
        absolute = [folder for folder in folders if folder.startswith("/")]
        relative = [folder for folder in folders if not folder.startswith("/")]

        def match(normal: str) -> Verdict:
            path = spell(normal)
            comparable = absolute if path.startswith("/") else relative
            for folder in comparable:
                if is_under(path, folder) or (or_ancestor and is_under(folder, path)):
                    return True
            return False if comparable or not folders else None

        return _on_path(match)

    return compile_containment


def _compile_cidr(node: Node, setting: Setting) -> Matcher:
    networks = [ipaddress.ip_network(network) for network in _text_operands(node, setting)]

    def match(value: Any) -> Verdict:
        try:
            address = ipaddress.ip_address(value if type(value) is str else "")
        except ValueError:
            return None
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in networks)

    return match


def _compile_during(node: Node, _: Setting) -> Matcher:
    if node["zone"].value not in (zones := zoneinfo.available_timezones()):
        node["zone"].report(f"There is no time zone `{node['zone'].value}`.", suggest(node["zone"].value, zones))
        return lambda _: None
    zone, days = zoneinfo.ZoneInfo(node["zone"].value), set[int]()
    for span in [member.value for member in node["days"].members()] or ["mon-sun"]:
        first, last = _DAYS.index(span[:3].lower()), _DAYS.index(span[-3:].lower())
        days.update((first + offset) % 7 for offset in range((last - first) % 7 + 1))
    clock_times = re.findall(r"(\d+):(\d+)", node["hours"].value or "00:00-24:00")
    start, end = (timedelta(hours=int(hours), minutes=int(minutes)) for hours, minutes in clock_times)
    if start == end:
        raise ValueError("`hours` starts and ends at the same time")
    length = end - start if start < end else end - start + timedelta(days=1)

    def match(value: Any) -> Verdict:
        try:
            moment = datetime.fromisoformat(value)
            # Moving the clock back by `start` gives hours past midnight to the day on which they began.
            shifted = moment.astimezone(zone) - start
        except (TypeError, ValueError, OverflowError):
            return None
        elapsed = timedelta(hours=shifted.hour, minutes=shifted.minute)
        return shifted.weekday() in days and elapsed < length if moment.tzinfo else None

    return match


def _compile_present(node: Node, _: Setting) -> Matcher:
    wanted = node.value
    return lambda value: None if value is UNKNOWABLE else (value is not MISSING and value is not None) == wanted


def _compile_length(node: Node, setting: Setting) -> Matcher:
    inner = compile_matcher(node, replace(setting, schema={"type": "integer"}, is_path=False))
    return lambda value: inner(len(value)) if isinstance(value, str | list | dict) else None


def _member_matcher(node: Node, setting: Setting) -> Matcher:
    return compile_matcher(node, replace(setting, schema=setting.schema.get("items", {})))


def _compile_any(node: Node, setting: Setting) -> Matcher:
    inner = _member_matcher(node, setting)

    def match(value: Any) -> Verdict:
        if type(value) is not list:
            return None
        verdicts = set(map(inner, value))
        return True if True in verdicts else None if None in verdicts else False

    return match


def _compile_all(node: Node, setting: Setting) -> Matcher:
    inner = _member_matcher(node, setting)
    # Over nothing it is unknown, so that it neither grants nor satisfies `unless`.
    return lambda value: _every(map(inner, value)) if type(value) is list and value else None


def _compile_not(node: Node, setting: Setting) -> Matcher:
    inner = compile_matcher(node, replace(setting, restricting=not setting.restricting))
    return lambda value: None if (verdict := inner(value)) is None else not verdict


@dataclass(frozen=True)
class MatcherKind:
    compile: Callable[[Node, Setting], Matcher]
    applies_to: tuple[str, ...]  # JSON types; none means all
    schema: Schema


def _or_named_list(schema: Schema) -> Schema:
    return {"if": {"type": "object"}, "then": fields(["list"], list=TEXT), "else": schema}


SCALAR: Schema = {"type": ["string", "number", "boolean"]}
_TEXTS = _or_named_list(one_or_more(TEXT))
_NUMBER: Schema = {"type": "number"}
_NESTED: Schema = {"$ref": "#/$defs/matcher"}
_DAY = "(?:" + "|".join(f"[{day[0].upper()}{day[0]}]{day[1:]}" for day in _DAYS) + ")"
_TIME = "(?:(?:[01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)"
_DURING = fields(
    ["zone"],
    days=one_or_more(described("Write days like mon or mon-fri.", {**TEXT, "pattern": f"^{_DAY}(?:-{_DAY})?$"})),
    hours=described("Write hours like 09:00-18:00.", {**TEXT, "pattern": f"^{_TIME} ?- ?{_TIME}$"}),
    zone=described("A zone such as Europe/Paris or UTC.", TEXT),
)
_ON_TEXT, _ON_NUMBER, _ON_LIST = ("string",), ("integer",), ("array",)

MATCHERS = {
    name: MatcherKind(compiler, applies_to, described(description, schema))
    for name, compiler, applies_to, schema, description in [
        ("in", _compile_in, ("string", "integer", "boolean"), _or_named_list(one_or_more(SCALAR)), "One of these."),
        ("glob", _compile_glob, _ON_TEXT, _TEXTS, "A glob: `*` stops at `/`, and `**` does not."),
        ("matches", _regex(whole=True), _ON_TEXT, _TEXTS, "An RE2 pattern for the whole value."),
        ("contains", _regex(whole=False), _ON_TEXT, _TEXTS, "An RE2 pattern for any part of the value."),
        ("gt", _comparison(operator.gt), _ON_NUMBER, _NUMBER, "More than this number."),
        ("gte", _comparison(operator.ge), _ON_NUMBER, _NUMBER, "This number or more."),
        ("lt", _comparison(operator.lt), _ON_NUMBER, _NUMBER, "Less than this number."),
        ("lte", _comparison(operator.le), _ON_NUMBER, _NUMBER, "This number or less."),
        ("under", _containment(or_ancestor=False), _ON_TEXT, _TEXTS, "This folder, or a path inside it."),
        ("overlaps", _containment(or_ancestor=True), _ON_TEXT, _TEXTS, "As `under`, or a folder that holds this one."),
        ("cidr", _compile_cidr, _ON_TEXT, _TEXTS, "An IP address in a network such as 10.0.0.0/8."),
        ("during", _compile_during, _ON_TEXT, _DURING, "A time within these `days` and `hours` in this `zone`."),
        ("present", _compile_present, (), {"type": "boolean"}, "Whether there is a value other than null."),
        ("length", _compile_length, ("string", "array", "object"), _NESTED, "The length matches this."),
        ("any", _compile_any, _ON_LIST, _NESTED, "Some member matches this."),
        ("all", _compile_all, _ON_LIST, _NESTED, "There are members, and all match this."),
        ("not", _compile_not, (), _NESTED, "The value does not match this."),
    ]
}

MATCHER_SCHEMA: Schema = {
    "if": {"type": "object"},
    "then": fields(
        **{name: kind.schema for name, kind in MATCHERS.items()},
        ignore_case=described("Compare text without regard to case.", {"type": "boolean"}),
        optional=described("A missing value makes this false, not unknown.", {"type": "boolean"}),
    ),
    "else": described("Write one value, or a matcher such as {in: [a, b]} or {present: false}.", SCALAR),
}
