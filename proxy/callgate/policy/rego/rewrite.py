"""Rewrites ordered rules into the plain part of Rego, where the embedded engine agrees with OPA.

Operators become calls. Every loop becomes `some key, value in ...`, and pays for its turns. Patterns are taken apart,
as the engine matches them loosely and mistakes which of their variables have a value already.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count

from callgate.policy.rego.builtins.exact import is_holdable
from callgate.policy.rego.builtins.overrides import OPERATORS, WRAPPED
from callgate.policy.rego.tree import Node, Rule, pattern_variables, reference

_fresh_numbers = count()


def rewrite(rules: Iterable[Rule]) -> Iterator[Rule]:
    for rule in rules:
        arguments = tuple(map(_fresh, rule.arguments))
        branches = []
        for value, statements in rule.branches:
            body = _Body(set())
            for pattern, argument in zip(rule.arguments, arguments, strict=True):
                body.match(pattern, argument)
            *keys, value, statements = body.finish([*rule.keys, value], statements, name_head=len(rule.branches) > 1)
            branches.append((value, statements))
        rewritten = replace(rule, keys=tuple(keys), arguments=arguments, branches=tuple(branches))
        yield rule if rule.default else rewritten


class _Body:
    """Collects the statements of one new body."""

    def __init__(self, bound: set[str]) -> None:
        self._bound = set(bound)
        self._statements: list[Node] = []

    def finish(self, head: Sequence[Node], body: Node, name_head: bool = False) -> list[Node]:
        for statement in body.children:
            self._statement(statement)
        # An undefined value must fail the body, or the engine would not go on to `else`.
        terms = list(map(self._term, head))
        if name_head:
            terms[-1] = self._named(terms[-1])
        return [*terms, body.having(self._statements)]

    def match(self, pattern: Node, value: Node) -> None:
        if not self._is_open(pattern):
            self._statements.append(_infix(self._term(pattern), "==", value))
        elif pattern.kind == "var":
            self._bound |= {pattern.value} - {"_"}
            self._named(value, pattern if pattern.value != "_" else None)
        else:
            whole, parts = self._named(value), pattern.children
            members = parts if pattern.kind == "array" else parts[1::2]
            keys = [_number(pattern, n) for n in range(len(parts))] if pattern.kind == "array" else parts[::2]
            self._statements.append(_call(f"is_{pattern.kind}", whole))
            self._statements.append(_infix(_call("count", whole), "==", _number(pattern, len(members))))
            for key, member in zip(keys, members, strict=True):
                self.match(member, reference(whole, [self._index(key)]))

    def _is_open(self, pattern: Node, soon_bound: Collection[str] = ()) -> bool:
        return any(var.value not in self._bound and var.value not in soon_bound for var in pattern_variables(pattern))

    def _named(self, value: Node, variable: Node | None = None) -> Node:
        self._statements.append(_infix(variable := variable or _fresh(value), ":=", value))
        return variable

    def _statement(self, node: Node) -> None:
        parts = node.children
        if node.kind == "with":
            mocks = [self._term(part) if place % 2 else part for place, part in enumerate(parts[1:])]
            start = len(self._statements)
            self._statement(parts[0])
            self._statements[start:] = [node.having([inner, *mocks]) for inner in self._statements[start:]]
        elif node.kind == "some_in":
            self.match(parts[1], self._loop(parts[0], self._term(parts[2])))
        elif node.kind == "every":
            collection = _call("opa_every", self._term(parts[2]))
            inner = _Body(self._bound | ({parts[0].value, parts[1].value} - {"_"}))
            self._statements.append(node.having([*parts[:2], collection, *inner.finish([], parts[3])]))
        elif node.kind == "infix" and node.value in ("=", ":="):
            indexes = [index for ref in node.walk() if ref.kind == "ref" for index in ref.children[1:]]
            looping = {var.value for index in indexes for var in pattern_variables(index)} - {"_"}
            pattern, value = parts[::-1] if node.value == "=" and self._is_open(parts[1], looping) else parts
            self.match(pattern, self._term(value))
        elif node.kind == "call" and node.value:
            result = _fresh(node)
            call = self._term(node.having(parts[:-1]))
            if parts[0].value == "walk":
                self._statements.append(call.having([*call.children, result]))
            else:
                self._named(call, result)
            self.match(parts[-1], result)
        else:
            term = node.having([self._negated(parts[0])]) if node.kind == "not" else self._term(node)
            self._statements.append(term)

    def _negated(self, node: Node) -> Node:
        """OPA evaluates the operands outside the `not`, so an undefined one stops the rule. The engine would go on."""

        def outside(term: Node) -> Node:
            return term if term.kind in ("string", "constant", "var") else self._hoisted(term)

        def inside(term: Node) -> Node:
            if term.kind != "ref":
                return term if term.kind in ("rule", "root") else outside(term)
            return term.having([inside(term.children[0]), *map(outside, term.children[1:])])

        if node.kind == "call":
            node = node.having([node.children[0], *map(outside, node.children[1:])])
        elif node.kind == "infix" and node.value in ("=", "=="):
            node = replace(node, value="==").having(map(inside, node.children))
        else:
            node = node.having(map(outside, node.children)) if node.kind == "infix" else inside(node)
        return self._term(node)

    def _hoisted(self, term: Node) -> Node:
        variable = self._named(self._term(term))
        self._bound.add(variable.value)
        return variable

    def _term(self, node: Node) -> Node:
        match node.kind:
            case "root":
                return replace(node, value=WRAPPED.get(node.value, node.value))
            case "constant" if node.value not in ("true", "false", "null"):
                return _holdable(node)
            case "comprehension":
                return node.having(_Body(self._bound).finish(node.children[:-1], node.children[-1]))
            case "infix" if node.value in OPERATORS:
                return _call(OPERATORS[node.value] + "_at" * (len(node.children) == 3), *map(self._term, node.children))
            case "ref":
                found = self._term(node.children[0])
                for index in node.children[1:]:
                    found = self._loop(index, found) if self._is_open(index) else reference(found, [self._index(index)])
                return found
        return node.having(map(self._term, node.children))

    def _index(self, node: Node) -> Node:
        """The engine would take a variable in an index for a new one, so it is written `[x][0]`."""
        index = self._term(node)
        if any(pattern_variables(index)):
            return reference(Node("array", node.at, None, (index,)), [_number(node, 0)])
        return index

    def _loop(self, key_pattern: Node, collection: Node) -> Node:
        key, value = _fresh(key_pattern), _fresh(key_pattern)
        self._statements.append(Node("some_in", key.at, None, (key, value, _call("opa_some_in", collection))))
        if key_pattern.value != "_" or key_pattern.kind != "var":
            self.match(key_pattern, key)
        return value


def _call(name: str, *arguments: Node) -> Node:
    return Node("call", arguments[0].at, False, (Node("root", arguments[0].at, name), *arguments))


def _infix(left: Node, operator: str, right: Node) -> Node:
    return Node("infix", left.at, operator, (left, right))


def _fresh(like: Node) -> Node:
    return Node("var", like.at, f"term___{next(_fresh_numbers)}")


def _number(like: Node, value: int) -> Node:
    return Node("constant", like.at, str(value))


def _holdable(literal: Node) -> Node:
    if not is_holdable(number := Decimal(literal.value)):
        return _call("to_number", Node("string", literal.at, literal.value))
    return _number(literal, int(number)) if number == int(number) and abs(number) < 2**64 else literal
