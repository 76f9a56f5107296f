"""Rewrites the constructs that the embedded engine would evaluate differently from OPA."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import count

from callgate.policy.rego.numbers import is_holdable
from callgate.policy.rego.overrides import OPERATORS, WRAPPED
from callgate.policy.rego.tree import Node, Rule

_fresh_numbers = count()


def rewrite(rules: Iterable[Rule]) -> Iterator[Rule]:
    for rule in rules:
        branches = tuple((_term(value), _term(body)) for value, body in rule.branches)
        yield replace(rule, keys=tuple(map(_term, rule.keys)), branches=branches)


def _call(name: str, like: Node, *arguments: Node) -> Node:
    return Node("call", like.at, None, (Node("root", like.at, name), *arguments))


def _term(node: Node) -> Node:
    if node.kind == "body":
        node = node.having(part for statement in node.children for part in _statement(statement))
    elif node.kind == "root" and node.value in WRAPPED:
        return replace(node, value=WRAPPED[node.value])
    elif node.kind == "constant" and node.value not in ("true", "false", "null"):
        if not is_holdable(number := Decimal(node.value)):
            return _call("to_number", node, Node("string", node.at, node.value))
        return replace(node, value=str(int(number))) if number == int(number) and abs(number) < 2**64 else node
    children = tuple(map(_term, node.children))
    if node.kind == "infix" and node.value in OPERATORS:
        return _call(OPERATORS[node.value], node, *children)
    return node.having(children) if children else node


def _statement(node: Node) -> Sequence[Node]:
    if node.kind == "with":
        return [node.having([part, *node.children[1:]]) for part in _statement(node.children[0])]
    return _negation(node) if node.kind == "not" else [node]


def _negation(node: Node) -> list[Node]:
    """OPA evaluates the operands outside the `not`, so an undefined one stops the rule. The engine would go on."""
    before: list[Node] = []

    def outside(term: Node) -> Node:
        if term.kind in ("string", "constant", "var"):
            return term
        if term.kind in ("array", "object"):  # it may be a pattern
            return term.having(map(outside, term.children))
        variable = Node("var", term.at, f"operand___{next(_fresh_numbers)}")
        before.append(Node("infix", term.at, ":=", (variable, term)))
        return variable

    def inside(term: Node) -> Node:
        if term.kind != "ref":
            return term if term.kind in ("rule", "root") else outside(term)
        return term.having([inside(term.children[0]), *map(outside, term.children[1:])])

    (negated,) = node.children
    if negated.kind == "call":
        negated = negated.having([negated.children[0], *map(outside, negated.children[1:])])
    elif negated.kind == "infix":
        negated = negated.having(map(inside if negated.value in ("=", "==") else outside, negated.children))
    else:
        negated = inside(negated)
    return [*before, node.having([negated])]
